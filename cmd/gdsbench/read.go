package main

import (
	"bufio"
	"errors"
	"fmt"
	"slices"

	"github.com/gdsembed/gdsembed/cmd/gdsbench/internal/bench"
	"github.com/gdsembed/gdsembed/cmd/gdsbench/internal/export"
	"github.com/gdsembed/gdsembed/cmd/gdsbench/internal/report"
	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/internal/docname"
	"github.com/spf13/cobra"
)

// engineCommand is a command that reads a store through an engine.
func engineCommand(use, short string, run func(cmd *cobra.Command, dir string, engine *gds.Engine) error) *cobra.Command {
	var options gds.Options
	cmd := storeCommand(use, short, func(cmd *cobra.Command, dir string) error {
		engine, err := gds.Open(dir, options)
		if err != nil {
			return err
		}
		return errors.Join(run(cmd, dir, engine), engine.Close())
	})
	engineFlags(cmd, &options)
	ioFlag(cmd, &options.IO)
	return cmd
}

func getCommand() *cobra.Command {
	var (
		list, out string
		options   export.Options
	)
	cmd := engineCommand("get STORE --out DIR", "Write documents as cls.npy, bow.npy, lengths.npy and ids.txt", func(cmd *cobra.Command, dir string, engine *gds.Engine) error {
		ids, err := listIDs(dir, list)
		if err != nil {
			return err
		}
		err = withProgress(cmd, "reading", func(progress func(done, total int64)) error {
			options.Progress, options.Warn = progress, warner(cmd)
			return export.Write(cmd.Context(), engine, ids, out, options)
		})
		if err != nil {
			return err
		}
		info := engine.Info()
		return printResult(cmd, map[string]any{"documents": len(ids), "out": out, "device": info.Device, "io": info.IO},
			report.Table{fmt.Sprintf("wrote %d documents to %s, through %s on %s", len(ids), out, info.IO, info.Device)})
	})
	cmd.Flags().StringVar(&list, "ids", "", "the ids to read, one a line (default: the whole store)")
	cmd.Flags().StringVar(&out, "out", "", "the folder to write to")
	forceFlag(cmd, &options.Force)
	cmd.Flags().BoolVar(&options.Padded, "padded", false, "write BOW as [documents, longest, width]")
	require(cmd, "out")
	return cmd
}

func rerankCommand() *cobra.Command {
	var queriesDir string
	var candidates runFile
	options := gds.RerankOptions{CLSWeight: new(float32)}
	cmd := engineCommand("rerank STORE --queries DIR --candidates RUN", "Re-rank a TREC run, and print the new one", func(cmd *cobra.Command, _ string, engine *gds.Engine) error {
		queries, err := export.ReadQueries(queriesDir, warner(cmd))
		if err != nil {
			return err
		}
		run, err := candidates.read()
		if err != nil {
			return err
		}
		if len(run) == 0 {
			warner(cmd)(fmt.Errorf("%s has no candidates", candidates.path))
		}
		for _, c := range run { // all first, so that a wrong id does not leave half a run
			if _, known := queries.Find(c.Query); !known {
				return fmt.Errorf("%s has query %.100q, and %s has no embedding with that id", candidates.path, c.Query, queriesDir)
			}
			if spaced := slices.IndexFunc(c.Docs, docname.HasSpace); spaced >= 0 && !wantsJSON(cmd) {
				return errSpace(c.Docs[spaced])
			}
			if _, err := bench.Resolve(engine, c.Docs, options.SkipMissing); err != nil {
				return fmt.Errorf("%s, query %s: %w; --skip-missing leaves such out", candidates.path, c.Query, err)
			}
		}
		out := bufio.NewWriter(cmd.OutOrStdout())
		return errors.Join(withProgress(cmd, "re-ranking", func(progress func(done, total int64)) error {
			for i, c := range run {
				query, _ := queries.Find(c.Query)
				hits, err := engine.RerankNames(cmd.Context(), query, c.Docs, options)
				if err == nil {
					err = printHits(out, wantsJSON(cmd), c.Query, hits)
				}
				if err != nil {
					return fmt.Errorf("re-ranking %s of %s: %w", c.Query, queriesDir, err)
				}
				progress(int64(i+1), int64(len(run)))
			}
			return nil
		}), out.Flush())
	})
	f := cmd.Flags()
	queriesFlag(cmd, &queriesDir)
	candidates.declare(cmd, "the first stage's TREC run")
	clsWeightFlag(cmd, options.CLSWeight)
	f.IntVar(&options.TopK, "top", 0, "print so many hits for each query (default: all)")
	f.IntVar(&options.Depth, "depth", 0, "score so many candidates, and keep the rest below in their order (default: all)")
	f.Var((*shortlist)(&options.Shortlist), "shortlist", "with --top, read only so many candidates, those that the sketch ranks best")
	f.BoolVar(&options.SkipMissing, "skip-missing", false, "leave out candidates that the store lacks")
	require(cmd, "queries", "candidates")
	return cmd
}
