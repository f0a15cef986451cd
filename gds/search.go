package gds

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/gdsembed/gdsembed/gds/internal/shortlist"
	"github.com/gdsembed/gdsembed/gds/internal/workers"
	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/internal/score"
)

const (
	// measuredTop is the number of hits that a sketch's recall is measured for, and the default.
	measuredTop = 10
	// partCandidates is how many candidates of a batch are read together.
	partCandidates = 1 << 16
)

// SearchOptions configures [Engine.Search]. The zero value finds the top 10.
type SearchOptions struct {
	// TopK is the most hits to return: 10 by default.
	TopK int
	// CLSWeight is that of [RerankOptions].
	CLSWeight *float32
	// Shortlist is how many documents to read and score. The default is the sketch's, which was
	// measured for the top 10 (see [index.SketchInfo]), and it grows in step with a greater TopK.
	Shortlist int
	// Exact reads and scores every document, as a store without a sketch always does.
	Exact bool
	// Only, unless nil, has the documents that may be found, and Except those that may not. They apply
	// before the shortlist is cut, so there are TopK hits wherever that many are allowed.
	Only, Except *IDSet
}

// Search returns the store's best documents for a query, best first, and ties by ascending id. The
// sketch only chooses which to read: every score comes from the records, and equals Rerank's.
func (e *Engine) Search(ctx context.Context, query Query, options SearchOptions) ([]Hit, error) {
	return only(e.SearchBatch(ctx, []Query{query}, options))
}

// SearchBatch is Search for several queries. A document that they share is read once, so an exact
// search of many costs the disk no more than one.
func (e *Engine) SearchBatch(ctx context.Context, queries []Query, options SearchOptions) ([][]Hit, error) {
	return search(ctx, e, queries, options, func(_ *request, hits [][]Hit) ([][]Hit, error) { return hits, nil })
}

// SearchNames is Search with each hit's string id, from the commit that was searched. In a store of
// numeric ids, a name is the id in decimal.
func (e *Engine) SearchNames(ctx context.Context, query Query, options SearchOptions) ([]NamedHit, error) {
	return only(e.SearchBatchNames(ctx, []Query{query}, options))
}

// SearchBatchNames is SearchBatch with each hit's string id.
func (e *Engine) SearchBatchNames(ctx context.Context, queries []Query, options SearchOptions) ([][]NamedHit, error) {
	return search(ctx, e, queries, options, (*request).nameHits)
}

func search[H any](ctx context.Context, e *Engine, queries []Query, options SearchOptions, finish func(*request, [][]Hit) ([][]H, error)) (_ [][]H, err error) {
	top := cmp.Or(options.TopK, measuredTop)
	switch {
	case top < 0 || options.Shortlist < 0 || options.Shortlist > MaxIDs:
		return nil, invalid.Errorf("TopK is %d and Shortlist is %d: neither can be negative, nor Shortlist over %d", top, options.Shortlist, MaxIDs)
	case options.Exact && options.Shortlist > 0:
		return nil, invalid.Errorf("an exact search has no shortlist: give one or the other")
	}
	job, err := newScoring(ctx, e.shape, queries, RerankOptions{TopK: top, CLSWeight: options.CLSWeight})
	if err != nil {
		return nil, err
	}
	r, err := e.begin(ctx)
	if err != nil {
		return nil, err
	}
	defer r.end(&err)
	hits, err := r.search(job, options)
	if err != nil {
		return nil, err
	}
	return finish(r, hits)
}

// search chooses each query's candidates, fetches them into scores, and ranks.
func (r *request) search(job *scoring, options SearchOptions) (hits [][]Hit, err error) {
	var filter shortlist.Filter
	if filter.Only, err = r.bitmap(options.Only); err != nil {
		return nil, err
	}
	if filter.Except, err = r.bitmap(options.Except); err != nil {
		return nil, err
	}
	allowed := filter.AtMost(r.Snapshot.Info.Documents)
	job.TopK, job.SkipMissing = min(job.TopK, index.MaxDocuments), true
	if most := min(int64(job.TopK), allowed) * int64(len(job.queries)); most > MaxIDs {
		return nil, invalid.Errorf("%d hits in one call, and the limit is %d", most, MaxIDs)
	}
	var source *shortlist.Source
	count := partCandidates // without a sketch, so few allowed ids are quicker to look up than to scan for
	if !options.Exact && r.Snapshot.Info.Sketch.Shortlist > 0 {
		if source, err = r.source(r.Snapshot.Store); err != nil {
			return nil, err
		}
		count = job.shortlistLength(source, options.Shortlist)
	}
	if ids, few := filter.Few(count); few {
		return r.rerankInParts(job, len(ids), func(score.Query) ([]int64, error) { return ids, nil })
	}
	if source == nil || int64(count) >= allowed {
		return r.searchExactly(job, filter)
	}
	if err := r.useGPU(source); err != nil {
		return nil, err
	}
	defer func() { err = cmp.Or(err, source.Close()) }()
	return r.rerankInParts(job, count, func(query score.Query) ([]int64, error) {
		return r.choose(source, query, job.clsWeight, filter, func(c *shortlist.Chooser) ([]int64, error) { return c.Search(count) })
	})
}

func (r *request) searchExactly(job *scoring, filter shortlist.Filter) ([][]Hit, error) {
	if len(job.queries) == 0 {
		return [][]Hit{}, nil
	}
	hits, err := r.scan(job.queries, []float32{job.clsWeight}, job.TopK, filter, func(int) {})
	if err != nil {
		return nil, err
	}
	return hits[0], nil
}

// rerankInParts re-ranks up to count candidates for each query, a few queries at a time.
func (r *request) rerankInParts(job *scoring, count int, candidates func(score.Query) ([]int64, error)) ([][]Hit, error) {
	all, part := make([][]Hit, 0, len(job.queries)), *job
	for part.queries = range slices.Chunk(job.queries, max(partCandidates/max(count, 1), 1)) {
		lists := make([][]int64, len(part.queries))
		for i, query := range part.queries {
			var err error
			if lists[i], err = candidates(query); err != nil {
				return nil, err
			}
		}
		hits, err := rerank(r, &part, lists, nil, hitsOf(lists))
		if err != nil {
			return nil, err
		}
		all = append(all, hits...)
	}
	return all, nil
}

// shortlistLength returns the length that is asked for, or for 0 or less the sketch's own.
func (s *scoring) shortlistLength(source *shortlist.Source, asked int) int {
	if asked <= 0 {
		measured := source.Shortlist
		if s.clsWeight == 1 {
			measured = source.CLSShortlist
		}
		asked = int(min(float64(measured)*max(float64(s.TopK)/measuredTop, 1), MaxIDs))
	}
	return max(asked, s.TopK)
}

// source returns a store's sketch, to be searched on the engine's workers.
func (r *request) source(store *index.Store) (*shortlist.Source, error) {
	source := &shortlist.Source{Store: store, Documents: store.Info().Documents}
	source.Each = func(pieces int, do func(piece int) error) error { return workers.Each(r.Ctx, r.Workers, pieces, do) }
	return source, source.Load()
}

// useGPU has a GPU engine search the sketch of the request's snapshot there. Close the source afterwards.
func (r *request) useGPU(source *shortlist.Source) error {
	if r.engine.gpuSketch == nil {
		return nil
	}
	return source.UseGPU(r.Ctx, r.engine.gpuSketch, r.Snapshot.Version)
}

// choose runs pick once it has a turn and the query's centroids are scored.
func (r *request) choose(source *shortlist.Source, query score.Query, clsWeight float32, filter shortlist.Filter, pick func(*shortlist.Chooser) ([]int64, error)) (_ []int64, err error) {
	if r.engine.chooserTurns.Acquire(r.Ctx, 1) != nil {
		return nil, context.Cause(r.Ctx)
	}
	defer r.engine.chooserTurns.Release(1)
	chooser := choosers.Get().(*shortlist.Chooser)
	defer choosers.Put(chooser)
	defer func() { err = cmp.Or(err, chooser.Finish()) }()
	if err := chooser.Start(source, query, clsWeight, filter); err != nil {
		return nil, err
	}
	return pick(chooser)
}

var choosers = sync.Pool{New: func() any { return new(shortlist.Chooser) }}
