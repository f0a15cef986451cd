package main

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime/pprof"
	"slices"
	"time"

	"github.com/gdsembed/gdsembed/cmd/gdsbench/internal/bench"
	"github.com/gdsembed/gdsembed/cmd/gdsbench/internal/export"
	"github.com/gdsembed/gdsembed/cmd/gdsbench/internal/owned"
	"github.com/gdsembed/gdsembed/cmd/gdsbench/internal/report"
	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/synth"
	"github.com/spf13/cobra"
)

const (
	defaultK           = 1000
	defaultWarmup      = 10
	defaultQueryTokens = 32
)

// demoDocuments is a variable so that a short test can shrink it.
var demoDocuments int64 = 100_000

// sweep is every combination of some stores, transports, ks and concurrencies.
type sweep struct {
	options            gds.Options
	workload           bench.Workload
	transports         []string
	ks, concurrencies  []int
	shortlists         []string
	recalls            []float64
	candidates         runFile
	queryDir           string
	force              bool
	chart, profilePath string
}

func runCommand() *cobra.Command {
	var s sweep
	cmd := &cobra.Command{
		Use: "run STORE...", Short: "Measure reading, re-ranking or searching", Args: cobra.MinimumNArgs(1), RunE: s.run,
		Long: "Measure reading, re-ranking or searching. Several stores, or lists for --io, --k, --recall, --shortlist or --concurrency, sweep every combination.",
	}
	engineFlags(cmd, &s.options)
	f, w := cmd.Flags(), &s.workload
	f.StringSliceVar(&s.transports, "io", []string{"auto"}, "auto, cufile, uring, pread")
	f.IntSliceVar(&s.ks, "k", []int{defaultK}, "documents in a query")
	f.IntSliceVar(&s.concurrencies, "concurrency", []int{1}, "callers at once")
	f.StringVar(&w.Op, "op", bench.Read, "read, rerank, search, or prefetch: re-rank behind a simulated first stage")
	f.IntVar(&w.Queries, "queries", 0, "queries to measure (default: 200 for each caller, or each query of --candidates once)")
	f.StringVar(&s.queryDir, "query-dir", "", "a folder of real queries (default: a random query, or for search, stored documents)")
	f.IntVar(&w.TopK, "top", 10, "hits of a search, or of a re-rank with a shortlist")
	f.StringSliceVar(&s.shortlists, "shortlist", nil, "documents to read for a search or a re-rank: counts, or auto")
	f.Float64SliceVar(&s.recalls, "recall", nil, "the share of the exact hits to ask for, from 0.9 to 1 (default 0.995)")
	optionFlags(cmd, &w.SearchOptions, inSearch)
	f.IntVar(&w.Warmup, "warmup", defaultWarmup, "queries to run before measuring")
	f.StringVar(&w.Draw, "draw", bench.Uniform, "how ids are drawn: uniform, or zipf (s = 1)")
	s.candidates.declare(cmd, "replay the first --k documents of each query of a TREC run")
	f.Uint64Var(&w.Seed, "seed", 0, "draw the same ids each time (default: new ids for each run)")
	f.BoolVar(&w.Padded, "padded", false, "read padded matrices")
	f.IntVar(&w.QueryTokens, "query-tokens", defaultQueryTokens, "tokens in the query")
	f.DurationVar(&w.FirstStage, "first-stage", 25*time.Millisecond, "how long the simulated first stage lasts")
	f.Float64Var(&w.PrefetchAt, "prefetch-at", 0.1, "the share of --first-stage after which the first stage hands over a guess")
	f.Float64Var(&w.Overlap, "overlap", 0.9, "the share of the final candidates that the guess contains")
	f.BoolVar(&w.Compact, "compacting", false, "compact the store over and over meanwhile, which rewrites its files")
	f.BoolVar(&s.options.SkipChecksums, "no-checksums", false, "do not verify records")
	f.BoolVar(&w.Floor, "floor", false, "also measure the disk alone, at one read a document")
	f.StringVar(&s.chart, "chart", "", "draw latency against throughput, with the floor, or recall against latency, in this .svg or .png file")
	f.StringVar(&s.profilePath, "cpu-profile", "", "write a pprof profile to this file")
	forceFlag(cmd, &s.force)
	complete(cmd, "io", transports...)
	complete(cmd, "op", bench.Read, bench.Rerank, bench.Search, bench.Prefetch)
	complete(cmd, "draw", bench.Uniform, bench.Zipf)
	return cmd
}

func (s *sweep) run(cmd *cobra.Command, stores []string) (err error) {
	switch {
	case s.chart != "" && !slices.Contains([]string{".svg", ".png"}, filepath.Ext(s.chart)):
		return fmt.Errorf("--chart %s must end in .svg or .png", s.chart)
	case len(s.transports) == 0:
		return errors.New("--io names no transport")
	}
	if err := cmp.Or(owned.CheckFree(s.chart), owned.CheckFree(s.profilePath)); err != nil && !s.force {
		return err
	}
	efforts, err := s.readSearchFlags(warner(cmd))
	if err != nil {
		return err
	}
	s.workload.Floor = s.workload.Floor || s.chart != "" && s.workload.Op != bench.Search
	if s.candidates.path != "" {
		if s.workload.Candidates, err = s.candidates.read(); err != nil {
			return err
		}
		if len(s.workload.Candidates) == 0 {
			return fmt.Errorf("%s has no candidates to replay", s.candidates.path)
		}
	}
	if s.profilePath != "" {
		file, createErr := os.Create(s.profilePath)
		if createErr != nil {
			return createErr
		}
		defer func() {
			pprof.StopCPUProfile()
			err = errors.Join(err, file.Close())
			owned.Mark(s.profilePath)
		}()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
	}
	var results []*bench.Result
	for _, dir := range stores {
		for _, s.workload.K = range s.ks {
			for _, s.options.IO = range s.transports {
				for _, s.workload.Concurrency = range s.concurrencies {
					for _, e := range efforts {
						s.workload.Shortlist, s.workload.Recall = e.shortlist, e.recall
						result, err := measure(cmd, dir, s.options, s.workload)
						if err != nil {
							return err
						}
						results = append(results, result)
					}
				}
			}
		}
	}
	if err := printResults(cmd, results); err != nil || s.chart == "" {
		return err
	}
	if err := bench.Chart(s.chart, results); err != nil {
		return err
	}
	owned.Mark(s.chart)
	return nil
}

// effort says how much a search or a re-rank reads.
type effort struct {
	shortlist int
	recall    float64
}

// readSearchFlags reads the queries, and returns the shortlists and the recalls to sweep.
func (s *sweep) readSearchFlags(warn func(error)) (efforts []effort, _ error) {
	s.workload.Truths = bench.Truths{}
	if s.queryDir != "" {
		queries, err := export.ReadQueries(s.queryDir, warn)
		if err != nil {
			return nil, err
		}
		if s.workload.Given, err = gds.QueriesOf(queries.Select(queries.IDs)); err != nil {
			return nil, err
		}
		s.workload.GivenRows = queries.Rows
	}
	for _, text := range s.shortlists {
		length, err := parseCountOrAuto(text)
		if err != nil {
			return nil, fmt.Errorf("--shortlist: %w", err)
		}
		if length != gds.AutoShortlist || len(s.recalls) == 0 {
			efforts = append(efforts, effort{shortlist: length})
		}
	}
	for _, recall := range s.recalls {
		efforts = append(efforts, effort{gds.AutoShortlist, recall})
	}
	if len(efforts) == 0 {
		return []effort{{}}, nil
	}
	return efforts, nil
}

func measure(cmd *cobra.Command, dir string, options gds.Options, w bench.Workload) (result *bench.Result, err error) {
	if !cmd.Flags().Changed("seed") {
		w.Seed = rand.Uint64()
	}
	err = withProgress(cmd, "measuring", func(progress func(done, total int64)) (err error) {
		result, err = bench.Run(cmd.Context(), dir, options, w, progress)
		return err
	})
	return result, err
}

// printResults prints one result as a JSON object, and several as an array.
func printResults(cmd *cobra.Command, results []*bench.Result) error {
	if len(results) == 1 {
		return printResult(cmd, results[0], results[0].Table())
	}
	var t report.Table
	for _, result := range results {
		t = append(append(t, result.Table()...), "")
	}
	return printResult(cmd, results, t[:len(t)-1])
}

// demoCommand is the root: gdsbench with no command.
func demoCommand() *cobra.Command {
	var options gds.Options
	cmd := &cobra.Command{
		Use:   "gdsbench",
		Short: "Make, check and measure stores of multi-vector embeddings",
		Long:  "Make, check and measure stores of multi-vector embeddings.\nWith no command, make a small store in a temporary folder, measure it and remove it.",
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			temporary, err := os.MkdirTemp("", "gdsbench")
			if err != nil {
				return err
			}
			defer func() { err = errors.Join(err, os.RemoveAll(temporary)) }()
			profile, err := synth.Lookup("colberter")
			must(err)
			dir := filepath.Join(temporary, profile.Name)
			err = withProgress(cmd, "generating", func(progress func(done, total int64)) error {
				return profile.Store(cmd.Context(), dir, 1, demoDocuments, index.WriteOptions{}, progress)
			})
			if err != nil {
				return err
			}
			result, err := measure(cmd, dir, options, bench.Workload{Op: bench.Read, Draw: bench.Uniform, K: defaultK, Warmup: defaultWarmup, Concurrency: 1})
			if err != nil {
				return err
			}
			return printResults(cmd, []*bench.Result{result})
		},
	}
	deviceFlag(cmd, &options.Device)
	ioFlag(cmd, &options.IO)
	return cmd
}
