package gds

import (
	"github.com/bits-and-blooms/bitset"
	"github.com/gdsembed/gdsembed/gds/internal/fetch"
	"github.com/gdsembed/gdsembed/gds/internal/refine"
	"github.com/gdsembed/gdsembed/gds/internal/search"
)

func (r *call) refiner(job *search.Job) *refine.Refiner {
	return refine.New(r.Ctx, r.Snapshot.Store.Catalog(), &job.Options, job.Top)
}

// search runs a search, with its filter, groups and least score.
func (r *call) search(job *search.Job) (*Result, error) {
	if !refine.Needed(&job.Options) {
		return r.searcher().Search(job, nil)
	}
	return r.refiner(job).Search(len(job.Queries), func(queries []int, allowed []*bitset.BitSet, top int) (*Result, error) {
		part := withTop(job, top)
		part.Queries = nil
		for _, query := range queries {
			part.Queries = append(part.Queries, job.Queries[query])
		}
		return r.searcher().Search(part, allowed)
	})
}

// rerank is search for a re-rank. earlier may be nil.
func (r *call) rerank(job *search.Job, candidates []Keys, earlier search.EarlierScore) (*Result, error) {
	if !refine.Needed(&job.Options) {
		return r.searcher().Rerank(job, candidates, earlier)
	}
	return r.refiner(job).Rerank(candidates, r.Snapshot.Resolve, func(kept []Keys, top int) (*Result, error) {
		return r.searcher().Rerank(withTop(job, top), kept, earlier)
	})
}

// rerankMatrices is rerank for documents that were read already.
func (r *call) rerankMatrices(job *search.Job, ids []int64, matrices *fetch.Matrices) (*Result, error) {
	if !refine.Needed(&job.Options) {
		return r.searcher().RerankMatrices(job, ids, matrices)
	}
	return r.refiner(job).RerankBatch(ids, func(kept []Keys, top int) (*Result, error) {
		return r.searcher().RerankMatrices(withTop(job, top), kept[0].Numbers, matrices)
	})
}

func withTop(job *search.Job, top int) *search.Job {
	changed := *job
	changed.Top = top
	return &changed
}
