package main

import (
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
	cmd := storeCommand("sketch STORE", "Build or rebuild the sketch that makes search fast, and measure its recall", func(cmd *cobra.Command, dir string) error {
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
	cmd.Flags().IntVar(&options.Workers, "workers", 0, "processors to train on (default: all, up to 16, or 8 beside a GPU)")
	deviceFlag(cmd, &device)
	waitFlag(cmd, &options.Wait)
	return cmd
}

func buildSketch(cmd *cobra.Command, dir, device string, options gds.SketchOptions) error {
	var warning error
	options.Warn = func(err error) { warning = err }
	err := withEngine(dir, gds.Options{Device: device}, func(engine *gds.Engine) error {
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

func warnOfSketch(cmd *cobra.Command, sketch index.SketchInfo) {
	if sketch.Outgrown >= 1 {
		warn(cmd, fmt.Errorf("the store has outgrown its sketch, or drifted from it (by %.0f%%); run gdsbench sketch", 100*sketch.Drift))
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
	declined := cmd.Flags().Bool("no-retrain", false, "do not rebuild the sketch, even if the new documents outgrow it")
	return func(cmd *cobra.Command, dir string) error {
		store, err := index.Open(dir)
		if err != nil {
			return err
		}
		sketch := store.Info().Sketch
		if err := store.Close(); err != nil || sketch.Outgrown < 1 {
			return err
		}
		if *declined {
			warnOfSketch(cmd, sketch)
		} else if err := buildSketch(cmd, dir, "", gds.SketchOptions{}); err != nil {
			warn(cmd, fmt.Errorf("the documents are stored, but the sketch that they outgrew was not built again: %w", err))
		}
		return nil
	}
}

func describeSketch(t *report.Table, info index.Info) {
	k := info.Sketch
	if k == (index.SketchInfo{}) {
		return
	}
	t.Add("sketch", "%s centroids, and %s: %.1f bytes a %s", humanize.Comma(int64(k.Centroids)), report.Bytes(k.Bytes),
		float64(k.Bytes)/float64(max(info.Tokens, info.Documents, 1)), map[bool]string{true: "token", false: "document"}[info.Tokens >= info.Documents])
	if k.Queries == 0 {
		t.Add("search", "reads every document, as they were too few to measure a shortlist")
	} else {
		t.Add("search", "reads %s documents; recall of the top 10 was %.3f, with %d %s", humanize.Comma(int64(k.Shortlist)), k.Recall, k.Queries,
			map[bool]string{true: "given queries", false: "held-out documents as queries"}[k.GivenQueries])
	}
	if k.Outgrown > 0 {
		t.Add("since then", "drift %.0f%%, outgrown %.0f%%%s", 100*k.Drift, 100*k.Outgrown, map[bool]string{true: ": run gdsbench sketch"}[k.Outgrown >= 1])
	}
}
