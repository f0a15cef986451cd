package search

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/gdsembed/gdsembed/gds/internal/fetch"
	"github.com/gdsembed/gdsembed/gds/internal/gpusketch"
	"github.com/gdsembed/gdsembed/gds/internal/shortlist"
	"github.com/gdsembed/gdsembed/gds/internal/workers"
	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/internal/score"
	"golang.org/x/sync/semaphore"
)

// partCandidates is how many candidates of a batch are read together.
const partCandidates = 1 << 16

// Searcher runs jobs on the snapshot that one call has pinned. Numbers in its input and in its results
// are the store's own numbers, also in a store of string ids.
type Searcher struct {
	*fetch.Request
	GPU   *gpusketch.Keeper   // nil on the host
	Turns *semaphore.Weighted // bounds the queries that hold a score for every centroid
}

// Search finds each query's best documents in the whole store.
func (r Searcher) Search(job *Job) (_ *base.Result, err error) {
	filter, err := r.filter(&job.Options)
	if err != nil {
		return nil, err
	}
	allowed := filter.AtMost(r.Snapshot.Info.Documents)
	if most := min(int64(job.Top), allowed) * int64(len(job.Queries)); most > base.MaxIDs {
		return nil, invalid.Errorf("%d hits in one call, and the limit is %d", most, base.MaxIDs)
	}
	var source *shortlist.Source
	count := partCandidates // without a sketch, up to this many allowed ids are quicker to look up than to scan for
	if !job.Options.Exact && r.Snapshot.Info.Sketch.Shortlist > 0 {
		if source, err = r.source(r.Snapshot.Store); err != nil {
			return nil, err
		}
		count = job.shortlistLength(source)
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
		return r.choose(source, query, job.CLSWeight, filter, func(c *shortlist.Chooser) ([]int64, error) { return c.Search(count) })
	})
}

// rerankInParts re-ranks up to count candidates for each query, a few queries at a time.
func (r Searcher) rerankInParts(job *Job, count int, candidates func(score.Query) ([]int64, error)) (*base.Result, error) {
	result, part := new(base.Result), Job{Options: base.Options{SkipMissing: true}, CLSWeight: job.CLSWeight, Top: job.Top}
	for part.Queries = range slices.Chunk(job.Queries, max(partCandidates/max(count, 1), 1)) {
		lists := make([][]int64, len(part.Queries))
		for i, query := range part.Queries {
			var err error
			if lists[i], err = candidates(query); err != nil {
				return nil, err
			}
		}
		if err := r.rerank(result, &part, lists, nil, nil); err != nil {
			return nil, err
		}
	}
	return result, nil
}

// shortlistLength returns the length that the job asks for, or else the sketch's measured length.
func (j *Job) shortlistLength(source *shortlist.Source) int {
	asked := j.Options.Shortlist
	if asked <= 0 {
		measured := source.Shortlist
		if j.CLSWeight == 1 {
			measured = source.CLSShortlist
		}
		asked = int(min(float64(measured)*max(float64(j.Top)/base.DefaultTopK, 1), base.MaxIDs))
	}
	return max(asked, j.Top)
}

// source returns a store's sketch, to be searched on the engine's workers.
func (r Searcher) source(store *index.Store) (*shortlist.Source, error) {
	source := &shortlist.Source{Store: store, Documents: store.Info().Documents}
	source.Each = func(pieces int, do func(piece int) error) error { return workers.Each(r.Ctx, r.Workers, pieces, do) }
	return source, source.Load()
}

// useGPU has a GPU engine search the snapshot's sketch on the GPU. Close the source afterwards.
func (r Searcher) useGPU(source *shortlist.Source) error {
	if r.GPU == nil {
		return nil
	}
	return source.UseGPU(r.Ctx, r.GPU, r.Snapshot.Version)
}

// choose runs pick once it has a turn and the query's centroids are scored.
func (r Searcher) choose(source *shortlist.Source, query score.Query, clsWeight float32, filter shortlist.Filter, pick func(*shortlist.Chooser) ([]int64, error)) (_ []int64, err error) {
	if r.Turns.Acquire(r.Ctx, 1) != nil {
		return nil, context.Cause(r.Ctx)
	}
	defer r.Turns.Release(1)
	chooser := choosers.Get().(*shortlist.Chooser)
	defer choosers.Put(chooser)
	defer func() { err = cmp.Or(err, chooser.Finish()) }()
	if err := chooser.Start(source, query, clsWeight, filter); err != nil {
		return nil, err
	}
	return pick(chooser)
}

var choosers = sync.Pool{New: func() any { return new(shortlist.Chooser) }}
