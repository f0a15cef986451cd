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
	options := gds.SketchOptions{CLSWeight: new(float32)}
	cmd := storeCommand("sketch STORE", "Build or rebuild the sketch that makes search fast, and measure its recall", func(cmd *cobra.Command, dir string) error {
		if queriesDir != "" {
			queries, err := export.ReadQueries(queriesDir, warner(cmd))
			if err != nil {
				return err
			}
			options.Queries = queries.Vectors[:min(len(queries.Vectors), gds.MaxSketchQueries)]
		}
		if err := buildSketch(cmd, dir, device, options); err != nil {
			return err
		}
		return inspect(cmd, dir)
	})
	queriesFlag(cmd, &queriesDir)
	clsWeightFlag(cmd, options.CLSWeight)
	cmd.Flags().IntVar(&options.Centroids, "centroids", 0, "the most to train (default: 32 times the square root of the tokens)")
	cmd.Flags().IntVar(&options.Workers, "workers", 0, "processors to train on (default: all, up to 16, or 8 beside a GPU)")
	deviceFlag(cmd, &device)
	waitFlag(cmd, &options.Wait)
	return cmd
}

func buildSketch(cmd *cobra.Command, dir, device string, options gds.SketchOptions) error {
	engine, err := gds.Open(dir, gds.Options{Device: device})
	if err != nil {
		return err
	}
	var warning error
	options.Warn = func(err error) { warning = err }
	err = withProgress(cmd, "sketching", func(progress func(done, total int64)) error {
		options.Progress = progress
		return engine.BuildSketch(cmd.Context(), options)
	})
	if warning != nil {
		warn(cmd, warning)
	}
	return errors.Join(err, engine.Close())
}

// sketchFlag declares --sketch for a command that makes a store, and returns the step that follows that.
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

// retrainFlag declares --no-retrain for a command that adds documents, and returns the step that follows that.
func retrainFlag(cmd *cobra.Command) afterWrite {
	declined := cmd.Flags().Bool("no-retrain", false, "leave a sketch that this outgrows as it is")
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
