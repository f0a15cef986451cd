package main

import (
	"errors"
	"fmt"

	"github.com/dustin/go-humanize"
	"github.com/gdsembed/gdsembed/cmd/gdsbench/internal/export"
	"github.com/gdsembed/gdsembed/cmd/gdsbench/internal/report"
	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/index"
	"github.com/spf13/cobra"
)

func sketchCommand() *cobra.Command {
	var device, queriesDir string
	var options gds.SketchOptions
	cmd := storeCommand("sketch STORE", "Build or rebuild the sketch that makes search fast; with --queries, also measure its recall", func(cmd *cobra.Command, dir string) error {
		if queriesDir != "" {
			queries, err := export.ReadQueries(queriesDir, warner(cmd))
			if err != nil {
				return err
			}
			if options.Queries, err = gds.QueriesOf(queries.Select(queries.IDs[:min(len(queries.IDs), gds.MaxSketchQueries)])); err != nil {
				return err
			}
		}
		if err := buildSketch(cmd, dir, device, options); err != nil {
			return err
		}
		return inspect(cmd, dir)
	})
	queriesFlag(cmd, &queriesDir)
	cmd.Flags().Var(optionOf(&options.CLSWeight), "cls-weight", "the CLS vectors' share of the score, from 0 to 1 (default 0.5)")
	cmd.Flags().IntVar(&options.Centroids, "centroids", 0, "the most centroids to train (default: 32 times the square root of the tokens)")
	cmd.Flags().BoolVar(&options.NoResiduals, "no-residuals", false, "save 20 bytes of memory a token at width 128, and read many more records for each search")
	cmd.Flags().IntVar(&options.Workers, "workers", 0, "processors to train on (default: all, up to 16, or 8 beside a GPU)")
	deviceFlag(cmd, &device)
	waitFlag(cmd, &options.Wait)
	return cmd
}

func buildSketch(cmd *cobra.Command, dir, device string, options gds.SketchOptions) error {
	var warning error
	options.Warn = func(err error) { warning = err }
	err := withEngine(dir, gds.Options{Device: device, ManualRetraining: true}, func(engine *gds.Engine) error {
		return withProgress(cmd, "sketching", func(progress func(done, total int64)) error {
			options.Progress = progress
			return engine.BuildSketch(cmd.Context(), options)
		})
	})
	if warning != nil { // printed only now, when the progress bar is gone
		warn(cmd, warning)
	}
	return err
}

func warnOfSketch(cmd *cobra.Command, info index.Info) {
	if info.SketchDue && info.HasSketch() {
		warn(cmd, errors.New("the store has outgrown its sketch, so searches read more than they need to; run gdsbench sketch"))
	}
}

// sketchFlag declares --sketch for a command that makes a store, and returns the step to run after the write.
func sketchFlag(cmd *cobra.Command) afterWrite {
	wanted := cmd.Flags().Bool("sketch", false, "also build the sketch that makes search fast")
	return func(cmd *cobra.Command, dir string) error {
		if !*wanted {
			return nil
		}
		if err := buildSketch(cmd, dir, "", gds.SketchOptions{}); err != nil {
			return fmt.Errorf("%s is whole but has no sketch, which gdsbench sketch adds: %w", dir, err)
		}
		return nil
	}
}

// retrainFlag declares --no-retrain for a command that adds documents, and returns the step to run after the write.
func retrainFlag(cmd *cobra.Command) afterWrite {
	declined := cmd.Flags().Bool("no-retrain", false, "do not build the sketch, even if the new documents call for a new sketch")
	return func(cmd *cobra.Command, dir string) error {
		store, err := index.Open(dir)
		if err != nil {
			return err
		}
		info := store.Info()
		if err := store.Close(); err != nil || !info.SketchDue {
			return err
		}
		if *declined {
			warnOfSketch(cmd, info)
		} else if err := buildSketch(cmd, dir, "", gds.SketchOptions{IfDue: true}); err != nil {
			warn(cmd, fmt.Errorf("the documents are stored, but the sketch that they need was not built: %w", err))
		}
		return nil
	}
}

func describeSketch(t *report.Table, info index.Info) {
	k, advice := info.Sketch, map[bool]string{true: "; a new sketch is due: run gdsbench sketch"}[info.SketchDue]
	if !info.HasSketch() {
		t.Add("sketch", "none, so a search reads every document%s", advice)
		return
	}
	residuals := map[bool]string{true: report.Bytes(k.ResidualBytes) + " of it residuals", false: "without residuals"}[k.ResidualBytes > 0]
	t.Add("sketch", "%s centroids, and %s (%s): %.1f bytes a %s", humanize.Comma(int64(k.Centroids)), report.Bytes(k.Bytes), residuals,
		float64(k.Bytes)/float64(max(info.Tokens, info.Documents, 1)), map[bool]string{true: "token", false: "document"}[info.Tokens >= info.Documents])
	if k.Queries == 0 {
		t.Add("recall", "not measured; gdsbench recall measures it with your queries")
	} else {
		t.Add("recall", "%.3f of the top 10 when the sketch was built, from %s records a query, with %d %s", k.Recall, humanize.Comma(int64(k.Shortlist)), k.Queries,
			map[bool]string{true: "given queries", false: "stored documents as queries"}[k.GivenQueries])
	}
	if k.Outgrown > 0 || info.SketchDue {
		t.Add("since then", "drift %.0f%%, outgrown %.0f%%%s", 100*k.Drift, 100*k.Outgrown, advice)
	}
}
