package search

import (
	"slices"

	"github.com/bits-and-blooms/bitset"
	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/view"
)

// filter returns the documents that each query may find. matches is as for Search.
func (r Searcher) filter(job *Job, matches []*bitset.BitSet) ([]allowedSet, error) {
	byID, err := r.filterByID(&job.Options)
	if err != nil {
		return nil, err
	}
	allowed := slices.Repeat([]allowedSet{byID}, len(job.Queries))
	for query, set := range matches {
		switch {
		case set == nil:
		case query > 0 && set == matches[query-1]:
			allowed[query] = allowed[query-1]
		default:
			if job.Options.Only != nil || job.Options.Except != nil {
				set = set.Intersection(byID.ordinals)
			}
			allowed[query] = allowedSet{set, int(set.Count())}
		}
	}
	return allowed, nil
}

// matches returns the documents that each query's Where matches.
func (r Searcher) matches(job *Job) (sets []*bitset.BitSet, err error) {
	sets = make([]*bitset.BitSet, len(job.Queries))
	for query := 0; query < len(sets) && err == nil; query++ {
		if filter := job.Options.Where.For(query); query > 0 && !job.Options.Where.IsList() {
			sets[query] = sets[0]
		} else if filter != nil {
			sets[query], err = r.Snapshot.Store.Matching(r.Ctx, filter)
		}
	}
	return sets, err
}

// filterByID returns the live documents that Only and Except allow.
func (r Searcher) filterByID(options *base.Options) (allowed allowedSet, err error) {
	var ordinals *bitset.BitSet
	if options.Only != nil {
		if ordinals, err = r.ordinalsOf(options.Only); err != nil {
			return allowed, err
		}
	}
	if options.Except != nil {
		excluded, err := r.ordinalsOf(options.Except)
		if err != nil {
			return allowed, err
		}
		if ordinals == nil {
			ordinals = bitset.New(excluded.Len()).SetAll()
		}
		ordinals.InPlaceDifference(excluded)
	}
	return r.liveAmong(ordinals)
}

// liveAmong returns the live documents among some ordinals, or among all for nil. It takes the set over.
func (r Searcher) liveAmong(ordinals *bitset.BitSet) (allowedSet, error) {
	live, err := r.Snapshot.Store.Live(r.Ctx)
	switch {
	case err != nil:
		return allowedSet{}, err
	case ordinals == nil && live == nil:
		return allowedSet{nil, r.Snapshot.Store.Ordinals()}, nil
	case ordinals == nil:
		ordinals = live
	case live != nil:
		ordinals.InPlaceIntersection(live)
	}
	return allowedSet{ordinals, int(ordinals.Count())}, nil
}

// ordinalsOf returns the ordinals of every entry, live or not, for a set's ids.
func (r Searcher) ordinalsOf(set *base.IDSet) (*bitset.BitSet, error) {
	store := r.Snapshot.Store
	ordinals := bitset.New(uint(store.Ordinals()))
	named, err := r.Snapshot.Resolve(r.Ctx, set.Names)
	for _, ids := range [][]int64{set.IDs, named} {
		if err == nil {
			err = store.Mark(r.Ctx, ordinals, ids)
		}
	}
	if set.Bitmap == nil {
		return ordinals, err
	}
	part := make([]uint64, 1<<12)
	for ids := set.Bitmap.ManyIterator(); err == nil; {
		count := ids.NextMany(part)
		if count == 0 {
			break
		}
		err = store.Mark(r.Ctx, ordinals, view.As[int64](view.Bytes(part[:count])))
	}
	return ordinals, err
}
