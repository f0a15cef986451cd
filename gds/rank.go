package gds

import (
	"cmp"
	"math"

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
		return r.searcher().Search(job)
	}
	return r.refiner(job).Search(len(job.Queries), func(queries []int, allowed []*bitset.BitSet, top int) (*Result, error) {
		all := new(Result)
		for i, query := range queries {
			part := withTop(job, top)
			part.Queries = job.Queries[query : query+1]
			if err := r.allowOnly(&part.Options, allowed[i]); err != nil {
				return nil, err
			}
			found, err := r.searcher().Search(part)
			if err != nil {
				return nil, err
			}
			all.Counts, all.Keys.Numbers = append(all.Counts, found.Counts...), append(all.Keys.Numbers, found.Keys.Numbers...)
			all.Scores, all.Scored = append(all.Scores, found.Scores...), append(all.Scored, found.Scored...)
		}
		return all, nil
	})
}

// allowOnly adds the documents outside a set of ordinals to those that a search may not find.
func (r *call) allowOnly(options *SearchOptions, allowed *bitset.BitSet) error {
	if allowed == nil {
		return nil
	}
	if given := options.Only; given != nil {
		ids, err := r.Snapshot.Resolve(r.Ctx, given.Names)
		both := bitset.New(allowed.Len())
		if err = cmp.Or(err, r.Snapshot.Store.Mark(r.Ctx, both, append(ids, (&IDSet{IDs: given.IDs, Bitmap: given.Bitmap}).Keys().Numbers...))); err != nil {
			return err
		}
		allowed = both.Intersection(allowed)
	}
	ids, err := r.Snapshot.Store.Catalog().IDs(allowed, 0, math.MaxInt)
	options.Only = &IDSet{IDs: ids}
	return err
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
