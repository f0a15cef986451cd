package refine

import (
	"cmp"
	"context"
	"slices"

	"github.com/bits-and-blooms/bitset"
	"github.com/gdsembed/gdsembed/internal/base"
)

// Ranker is a plain re-rank, which returns up to top hits for each list of candidates.
type Ranker func(candidates []base.Keys, top int) (*base.Result, error)

// Resolver returns the numbers of string ids, and -1 for each that the store lacks.
type Resolver func(context.Context, []string) ([]int64, error)

// Rerank ranks the candidates that match.
func (r *Refiner) Rerank(candidates []base.Keys, resolve Resolver, rank Ranker) (_ *base.Result, err error) {
	candidates = slices.Clone(candidates)
	var matches *bitset.BitSet
	for query := range candidates {
		filter := r.options.Where.For(query)
		if filter == nil {
			continue
		}
		if matches == nil || r.options.Where.IsList() {
			if matches, err = r.catalog.Matching(r.ctx, filter); err != nil {
				return nil, err
			}
		}
		if candidates[query], err = r.keep(candidates[query], matches, resolve); err != nil {
			return nil, err
		}
	}
	ranked, err := rank(candidates, r.hitsToRank())
	if err != nil {
		return nil, err
	}
	lists, err := r.split(ranked)
	result := &base.Result{ByCentroids: ranked.ByCentroids, ByResiduals: ranked.ByResiduals, ByRecords: ranked.ByRecords}
	for _, hits := range lists {
		r.add(result, hits)
	}
	return result, err
}

// hitsToRank returns the number of hits that the groups are chosen from.
func (r *Refiner) hitsToRank() int {
	switch {
	case r.groups == nil:
		return r.top
	case r.options.Shortlist > 0: // a larger top would lengthen the shortlist
		return min(max(r.options.Shortlist, r.top*r.groupSize()), base.MaxIDs)
	}
	return base.MaxIDs
}

// keep removes the candidates that do not match. A numeric id is replaced by the filler, so that the other
// candidates keep their positions. Unknown keys stay, for the re-rank to refuse or to skip.
func (r *Refiner) keep(given base.Keys, matches *bitset.BitSet, resolve Resolver) (kept base.Keys, err error) {
	ids := given.Numbers
	if given.Names != nil {
		kept.Names = make([]string, 0, len(given.Names))
		if ids, err = resolve(r.ctx, given.Names); err != nil {
			return kept, err
		}
	}
	for i, id := range ids {
		ordinal, err := r.catalog.Ordinal(id)
		switch {
		case err != nil || r.ctx.Err() != nil:
			return kept, cmp.Or(err, context.Cause(r.ctx))
		case ordinal < 0 && !r.dropUnknown || ordinal >= 0 && matches.Test(uint(ordinal)):
			kept.Append(given.At(i))
		case given.Names == nil:
			kept.Append(base.Number(base.Filler))
		}
	}
	return kept, nil
}

// RerankBatch is Rerank for documents that were read earlier. Ranking them does not look at the store,
// so here a document that has been deleted since must be dropped: it matches no filter.
func (r *Refiner) RerankBatch(ids []int64, rank Ranker) (*base.Result, error) {
	r.dropUnknown = true
	return r.Rerank([]base.Keys{{Numbers: ids}}, nil, rank)
}
