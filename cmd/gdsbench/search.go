package main

import (
	"bufio"
	"errors"
	"fmt"
	"slices"

	"github.com/gdsembed/gdsembed/cmd/gdsbench/internal/export"
	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/internal/docname"
	"github.com/gdsembed/gdsembed/internal/textio"
	"github.com/spf13/cobra"
)

// searchBatch is the number of queries in one request. An exact search scans the store once for all of them.
const searchBatch = 256

// querying is what search, rerank and recall share: the queries, and the options of every request.
type querying struct {
	dir     string
	options gds.SearchOptions
}

// batch is the queries of one request, by id, and for a re-rank their candidates.
type batch struct {
	queries    []string
	candidates []gds.Keys
}

// command is a command that takes queries and the options of a call.
func (q *querying) command(use, short, call string, run func(*cobra.Command, *gds.Engine, *export.Queries) error) *cobra.Command {
	cmd := engineCommand(use, short, func(cmd *cobra.Command, _ string, engine *gds.Engine) error {
		if err := q.check(cmd, call); err != nil {
			return err
		}
		queries, err := export.ReadQueries(q.dir, warner(cmd))
		if err != nil {
			return err
		}
		if err := warnOfUnknownIDs(cmd, engine, &q.options); err != nil {
			return err
		}
		if call == inSearch && !q.options.Exact {
			warnOfSketch(cmd, engine.Info().Store)
		}
		return run(cmd, engine, queries)
	})
	queriesFlag(cmd, &q.dir)
	optionFlags(cmd, &q.options, call)
	require(cmd, "queries")
	return cmd
}

// check refuses the options that the engine would take, but that mean something else here.
func (q *querying) check(cmd *cobra.Command, call string) error {
	switch {
	case call == inSearch && cmd.Flags().Changed("top") && q.options.TopK == 0: // the engine would take 0 for its default
		return errors.New("--top is 0, and must be at least 1")
	case cmd.Flags().Changed("recall") && q.options.Recall == 0:
		return errors.New("--recall is 0, and must be from 0.9 to 1")
	case q.options.Metadata.Wanted() && !wantsJSON(cmd):
		return errors.New("a TREC run cannot hold metadata; add --json")
	case q.options.Where.IsList():
		return errors.New("--where takes one filter for all the queries; join a list's parts with $and or $or")
	}
	return nil
}

func (q *querying) answer(cmd *cobra.Command, c gds.Collection, queries *export.Queries, batches []batch) error {
	out := bufio.NewWriter(cmd.OutOrStdout())
	return errors.Join(withProgress(cmd, "ranking", func(progress func(done, total int64)) error {
		for i, b := range batches {
			result, err := c.Query(cmd.Context(), &gds.Request{Queries: queries.Select(b.queries), Candidates: b.candidates, Options: q.options})
			if err == nil {
				err = printHits(out, wantsJSON(cmd), b.queries, result)
			}
			if err != nil {
				return fmt.Errorf("%s, from the query %.100q on: %w", q.dir, b.queries[0], err)
			}
			progress(int64(i+1), int64(len(batches)))
		}
		return nil
	}), out.Flush())
}

func searchCommand() *cobra.Command {
	var q querying
	return q.command("search STORE --queries DIR", "Find each query's best documents, and print a TREC run", inSearch,
		func(cmd *cobra.Command, engine *gds.Engine, queries *export.Queries) error {
			var batches []batch
			for ids := range slices.Chunk(queries.IDs, searchBatch) {
				batches = append(batches, batch{queries: ids})
			}
			return q.answer(cmd, engine, queries, batches)
		})
}

func rerankCommand() *cobra.Command {
	var (
		q    querying
		file runFile
	)
	cmd := q.command("rerank STORE --queries DIR --candidates RUN", "Re-rank a TREC run, and print the new run", inRerank,
		func(cmd *cobra.Command, engine *gds.Engine, queries *export.Queries) error {
			run, err := file.read()
			if err != nil {
				return err
			}
			if len(run) == 0 {
				warn(cmd, fmt.Errorf("%s has no candidates", file.path))
			}
			var batches []batch
			for _, c := range run {
				if err := q.checkCandidates(cmd, engine, queries, c); err != nil {
					return fmt.Errorf("%s, query %.100q: %w", file.path, c.Query, err)
				}
				batches = append(batches, batch{[]string{c.Query}, []gds.Keys{{Names: c.Docs}}})
			}
			return q.answer(cmd, engine, queries, batches)
		})
	file.declare(cmd, "the first stage's TREC run")
	require(cmd, "candidates")
	return cmd
}

// checkCandidates runs before any query is answered, so that a wrong id does not leave half a run.
func (q *querying) checkCandidates(cmd *cobra.Command, collection gds.Collection, queries *export.Queries, c textio.Candidates) error {
	if _, known := queries.Rows[c.Query]; !known {
		return fmt.Errorf("%s has no embedding with that id", q.dir)
	}
	if spaced := slices.IndexFunc(c.Docs, docname.HasSpace); spaced >= 0 && !wantsJSON(cmd) {
		return errSpace(c.Docs[spaced])
	}
	if q.options.SkipMissing {
		return nil
	}
	unknown, err := firstUnknown(cmd, collection, c.Docs)
	if unknown != "" {
		return fmt.Errorf("%w: %.100q; --skip-missing leaves out unknown documents", gds.ErrNotFound, unknown)
	}
	return err
}
