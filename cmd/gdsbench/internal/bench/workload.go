// Package bench measures an engine under a workload, and checks what it returned.
package bench

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/textio"
	"github.com/x448/float16"
)

// The operations, and the ways of drawing ids.
const (
	Read     = "read"
	Rerank   = "rerank"
	Prefetch = "prefetch"
	Search   = "search"

	Uniform = "uniform"
	Zipf    = "zipf"
)

const (
	maxDrawnIDs    = 1 << 27 // a gigabyte, as they are all drawn before the clock starts
	maxConcurrency = 4096
)

// Workload is what to measure.
type Workload struct {
	Op          string
	K           int
	Queries     int // 0 is 200 for each caller, or each of Candidates once
	Warmup      int
	Concurrency int
	Draw        string
	Candidates  []textio.Candidates // replayed in place of drawn ids
	Seed        uint64
	Padded      bool
	QueryTokens int
	Given       []gds.Query    // used in place of made-up queries
	GivenRows   map[string]int // the position in Given of each query id

	// A re-rank takes these options too, but TopK only with a Shortlist.
	gds.SearchOptions
	Truths Truths

	// A simulated first stage lasts FirstStage. After PrefetchAt × FirstStage, it hands over a guess.
	// Overlap is the share of the final candidates that the guess contains.
	FirstStage          time.Duration
	PrefetchAt, Overlap float64

	Floor   bool // also measure the disk alone
	Compact bool // compact the store meanwhile
}

func (w *Workload) check() error {
	if w.Queries == 0 {
		w.Queries = cmp.Or(len(w.Candidates), 200*w.Concurrency)
	}
	switch {
	case !slices.Contains([]string{Read, Rerank, Prefetch, Search}, w.Op):
		return fmt.Errorf("unknown --op %q: use read, rerank, search or prefetch", w.Op)
	case w.Op != Search && (w.Exact || w.Only != nil || w.Except != nil || w.Shortlist != 0 && w.Op != Rerank):
		return errors.New("--exact, --only and --except are for --op search, and --shortlist and --recall for search and rerank")
	case w.GroupBy != "" || w.Where.IsList() || w.Op != Search && (w.Where != nil || w.MinScore != nil):
		return errors.New("--where takes one filter; it and --min-score are for --op search, and --group-by cannot be measured")
	case w.Op == Search && (len(w.Candidates) > 0 || w.Floor):
		return errors.New("a search finds its own candidates, so it takes neither --candidates nor --floor")
	case w.hasRecall() && w.TopK < 1:
		return fmt.Errorf("--top is %d, and must be at least 1", w.TopK)
	case w.Draw != Uniform && w.Draw != Zipf:
		return fmt.Errorf("unknown --draw %q: use uniform or zipf", w.Draw)
	case w.Concurrency < 1 || w.Concurrency > maxConcurrency:
		return fmt.Errorf("--concurrency is %d: use 1 to %d", w.Concurrency, maxConcurrency)
	case w.K < 1 || w.K > gds.MaxIDs:
		return fmt.Errorf("--k is %d: use 1 to %d", w.K, gds.MaxIDs)
	case w.Queries < 1 || w.Warmup < 0 || (float64(w.Queries)+float64(w.Warmup))*float64(w.K) > maxDrawnIDs:
		return fmt.Errorf("--queries %d and --warmup %d must be positive, and with --k %d make at most %d ids", w.Queries, w.Warmup, w.K, maxDrawnIDs)
	case w.QueryTokens < 0 || w.QueryTokens > gds.MaxQueryTokens:
		return fmt.Errorf("--query-tokens is %d: use 0 to %d", w.QueryTokens, gds.MaxQueryTokens)
	case !(w.PrefetchAt >= 0 && w.PrefetchAt <= 1 && w.Overlap >= 0 && w.Overlap <= 1) || w.FirstStage < 0:
		return fmt.Errorf("--prefetch-at %v and --overlap %v must be from 0 to 1, and --first-stage not negative", w.PrefetchAt, w.Overlap)
	}
	return nil
}

// request is one query of a workload.
type request struct {
	query      gds.Query
	ids, guess []int64
	itself     int64 // the document that the query was made of, or -1
}

// hasRecall reports whether the workload may miss some of the best hits.
func (w *Workload) hasRecall() bool { return w.Op == Search || w.Shortlist != 0 }

// requests returns the requests of the warm-up followed by the requests to measure. distinct has each of them once.
func (w *Workload) requests(engine *gds.Engine, store *index.Store, r *rand.Rand) (requests, distinct []request, err error) {
	all, err := newPopulation(store)
	if err != nil {
		return nil, nil, err
	}
	if w.Op != Search {
		requests, err = w.lists(engine, all, randomQuery(r, store.Info().Shape, w.QueryTokens), r)
		return requests, requests[:min(len(requests), cmp.Or(len(w.Candidates), w.Queries))], err
	}
	distinct, err = w.searches(store, all)
	for i := 0; i < w.Warmup+w.Queries && err == nil; i++ {
		requests = append(requests, distinct[i%len(distinct)])
	}
	return requests, distinct, err
}

// lists returns requests with drawn or replayed ids. Without given queries, they all use madeUp.
func (w *Workload) lists(engine *gds.Engine, all *population, madeUp gds.Query, r *rand.Rand) (_ []request, err error) {
	draw := all.uniform
	if w.Draw == Zipf {
		draw = all.zipf
	}
	replayed := make([][]int64, len(w.Candidates))
	for i, c := range w.Candidates {
		if replayed[i], err = engine.KnownNumbers(withoutFillers(c.Docs[:min(w.K, len(c.Docs))])); err != nil {
			return nil, fmt.Errorf("query %s: %w", c.Query, err)
		}
	}
	requests := make([]request, w.Warmup+w.Queries)
	for i := range requests {
		q := &requests[i]
		q.itself = -1
		if q.query, err = w.queryOf(i, madeUp); err != nil {
			return nil, err
		}
		if len(replayed) > 0 {
			q.ids = replayed[i%len(replayed)]
		} else {
			q.ids = make([]int64, w.K)
			for j := range q.ids {
				q.ids[j] = draw(r)
			}
		}
		if w.Op == Prefetch {
			q.guess = slices.Clone(q.ids)
			for _, j := range r.Perm(len(q.ids))[int(math.Round(w.Overlap*float64(len(q.ids)))):] {
				q.guess[j] = draw(r)
			}
		}
	}
	return requests, nil
}

func (w *Workload) queryOf(request int, madeUp gds.Query) (gds.Query, error) {
	switch {
	case len(w.Given) == 0:
		return madeUp, nil
	case len(w.Candidates) == 0:
		return w.Given[request%len(w.Given)], nil
	}
	id := w.Candidates[request%len(w.Candidates)].Query
	row, ok := w.GivenRows[id]
	if !ok {
		return gds.Query{}, fmt.Errorf("--candidates has query %.100q, and --query-dir does not", id)
	}
	return w.Given[row], nil
}

// withoutFillers leaves out the -1 with which FAISS pads a list of candidates.
func withoutFillers(ids []string) gds.Keys {
	return gds.Keys{Names: slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return base.Name(id).IsFiller() })}
}

// population is a store's ids, as runs of consecutive ids.
type population struct {
	firsts, positions []int64
	size              int64
	stride            int64 // coprime to size: spreads popular documents over the disk
}

func newPopulation(store *index.Store) (*population, error) {
	p, previous := &population{}, int64(-2)
	for id, err := range store.IDs() {
		if err != nil {
			return nil, err
		}
		if id != previous+1 {
			p.firsts, p.positions = append(p.firsts, id), append(p.positions, p.size)
		}
		previous = id
		p.size++
	}
	if p.size == 0 {
		return nil, errors.New("the store has no documents to read")
	}
	p.stride = int64(float64(p.size)/math.Phi) + 1
	for new(big.Int).GCD(nil, nil, big.NewInt(p.stride), big.NewInt(p.size)).Int64() != 1 {
		p.stride++
	}
	return p, nil
}

func (p *population) at(position int64) int64 {
	run, exact := slices.BinarySearch(p.positions, position)
	if !exact {
		run--
	}
	return p.firsts[run] + position - p.positions[run]
}

func (p *population) uniform(r *rand.Rand) int64 { return p.at(r.Int64N(p.size)) }

// zipf draws rank n with a chance proportional to 1/n, which rand.Zipf cannot (it needs s > 1).
// A log-uniform draw gives ln(1 + 1/n), and rejection corrects that.
func (p *population) zipf(r *rand.Rand) int64 {
	for {
		rank := math.Floor(math.Pow(float64(p.size+1), r.Float64()))
		if r.Float64()*rank*math.Log1p(1/rank) <= math.Ln2 {
			return p.at(int64(uint64(rank) * uint64(p.stride) % uint64(p.size)))
		}
	}
}

// randomQuery has vectors of about unit length, with values that fp16 holds exactly.
func randomQuery(r *rand.Rand, shape index.Shape, tokens int) gds.Query {
	vector := func(width int) []float32 {
		values := make([]float32, width)
		for i := range values {
			values[i] = float16.Fromfloat32(float32(r.NormFloat64() / math.Sqrt(float64(width)))).Float32()
		}
		return values
	}
	q := gds.Query{CLS: vector(shape.CLS)}
	for range tokens {
		q.BOW = append(q.BOW, vector(shape.BOW))
	}
	return q
}
