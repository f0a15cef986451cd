package main

import (
	"bufio"
	"errors"
	"fmt"
	"slices"

	"github.com/gdsembed/gdsembed/cmd/gdsbench/internal/export"
	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/textio"
	"github.com/spf13/cobra"
)

// searchBatch is how many queries are searched in one call, and so share one exact scan.
const searchBatch = 256

func searchCommand() *cobra.Command {
	var queriesDir, onlyFile, exceptFile string
	options := gds.SearchOptions{CLSWeight: new(float32)}
	cmd := engineCommand("search STORE --queries DIR", "Find each query's best documents, and print a TREC run", func(cmd *cobra.Command, _ string, engine *gds.Engine) error {
		queries, err := export.ReadQueries(queriesDir, warner(cmd))
		if err != nil {
			return err
		}
		if options.Only, err = readIDSet(cmd, engine, onlyFile); err != nil {
			return err
		}
		if options.Except, err = readIDSet(cmd, engine, exceptFile); err != nil {
			return err
		}
		options.Shortlist = max(options.Shortlist, 0) // auto is a search's default
		if options.TopK < 1 {
			return fmt.Errorf("--top is %d, and must be at least 1", options.TopK)
		}
		if !options.Exact {
			warnOfSketch(cmd, engine.Info().Store.Sketch)
		}
		out := bufio.NewWriter(cmd.OutOrStdout())
		return errors.Join(withProgress(cmd, "searching", func(progress func(done, total int64)) error {
			done := 0
			for batch := range slices.Chunk(queries.Vectors, searchBatch) {
				lists, err := engine.SearchBatchNames(cmd.Context(), batch, options)
				if err != nil {
					return fmt.Errorf("searching with %s, from row %d on: %w", queriesDir, done, err)
				}
				for _, hits := range lists {
					if err := printHits(out, wantsJSON(cmd), queries.IDs[done], hits); err != nil {
						return err
					}
					done++
				}
				progress(int64(done), int64(len(queries.IDs)))
			}
			return nil
		}), out.Flush())
	})
	queriesFlag(cmd, &queriesDir)
	clsWeightFlag(cmd, options.CLSWeight)
	f := cmd.Flags()
	f.IntVar(&options.TopK, "top", 10, "print so many hits for each query")
	f.Var((*shortlist)(&options.Shortlist), "shortlist", "read and score so many documents for each query, or auto: as the sketch was measured")
	f.BoolVar(&options.Exact, "exact", false, "read and score the whole store")
	f.StringVar(&onlyFile, "only", "", "find only these ids, one a line")
	f.StringVar(&exceptFile, "except", "", "never find these ids")
	require(cmd, "queries")
	return cmd
}

// readIDSet returns nil for no file. Ids that the store lacks may be a sign of the wrong file, so it warns of them.
func readIDSet(cmd *cobra.Command, engine *gds.Engine, path string) (*gds.IDSet, error) {
	if path == "" {
		return nil, nil
	}
	names, err := textio.ReadIDs(path)
	if err != nil {
		return nil, err
	}
	ids, err := engine.Resolve(names)
	if unknown := slices.Index(ids, -1); unknown >= 0 {
		warn(cmd, fmt.Errorf("%s has ids that the store lacks, such as %.100q", path, names[unknown]))
	}
	return &gds.IDSet{IDs: ids}, err
}

func warnOfSketch(cmd *cobra.Command, sketch index.SketchInfo) {
	if sketch.Outgrown >= 1 {
		warn(cmd, fmt.Errorf("the store has outgrown its sketch, or drifted from it (by %.0f%%); run gdsbench sketch", 100*sketch.Drift))
	}
}
