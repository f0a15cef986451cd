package refine

import (
	"slices"

	"github.com/bits-and-blooms/bitset"
	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/collector"
)

// Searcher runs a plain search for the request's queries at the given positions. It returns up to top hits for
// each query, chosen among that query's allowed ordinals. A nil set allows all. The search must not change the sets.
type Searcher func(queries []int, allowed []*bitset.BitSet, top int) (*base.Result, error)

// setBytes bounds the memory that the allowed sets take, and so the number of queries that are searched together.
const setBytes = 32 << 20

// hunt is the state of one query's search.
type hunt struct {
	query   int
	allowed *bitset.BitSet
	hits    []hit // best first
	// These count the documents that each stage has scored, in all rounds together.
	byCentroids, byResiduals, byRecords int64
}

// Search finds the best hits, or the best groups, for each of the request's queries.
func (r *Refiner) Search(queries int, search Searcher) (*base.Result, error) {
	result, together := new(base.Result), queries
	if r.groups != nil || r.options.Where.IsList() {
		together = max(setBytes/(r.catalog.Ordinals()/8+1), 1)
	}
	var allowed *bitset.BitSet
	for first := 0; first < queries; first += together {
		hunts := make([]*hunt, min(together, queries-first))
		for i := range hunts {
			query := first + i
			if query == 0 || r.options.Where.IsList() {
				var err error
				if allowed, err = r.allowedBy(r.options.Where.For(query)); err != nil {
					return nil, err
				}
			}
			hunts[i] = &hunt{query: query, allowed: allowed}
		}
		if err := r.searchInRounds(hunts, search); err != nil {
			return nil, err
		}
		for _, h := range hunts {
			r.add(result, h.hits)
			result.ByCentroids = append(result.ByCentroids, h.byCentroids)
			result.ByResiduals = append(result.ByResiduals, h.byResiduals)
			result.ByRecords = append(result.ByRecords, h.byRecords)
		}
	}
	return result, nil
}

func (r *Refiner) allowedBy(filter *base.Filter) (*bitset.BitSet, error) {
	if filter == nil {
		return nil, nil
	}
	return r.catalog.Matching(r.ctx, filter)
}

// searchInRounds searches once without GroupBy. With GroupBy, it searches again among the documents that
// can still change the best groups, until there are none. So a group with very many good documents costs
// one more round, however many it has.
func (r *Refiner) searchInRounds(hunts []*hunt, search Searcher) error {
	const mostGrowth = 16
	for growth := 2; len(hunts) > 0; growth = min(2*growth, mostGrowth) {
		top := r.top
		if r.groups != nil {
			top = min(growth*r.top*r.groupSize(), max(base.MaxIDs/len(hunts), 1))
		}
		queries, allowed := make([]int, len(hunts)), make([]*bitset.BitSet, len(hunts))
		for i, h := range hunts {
			queries[i], allowed[i] = h.query, h.allowed
		}
		found, err := search(queries, allowed, top)
		if err != nil {
			return err
		}
		lists, err := r.split(found)
		if err != nil {
			return err
		}
		var unfinished []*hunt
		for i, h := range hunts {
			h.byCentroids += found.ByCentroids[i]
			h.byResiduals += found.ByResiduals[i]
			h.byRecords += found.ByRecords[i]
			h.hits = append(h.hits, lists[i]...)
			slices.SortFunc(h.hits, func(a, b hit) int { return collector.Compare(a.Entry, b.Entry) })
			if r.groups == nil || len(lists[i]) < top {
				continue
			}
			if more, err := r.narrow(h); err != nil {
				return err
			} else if more {
				unfinished = append(unfinished, h)
			}
		}
		hunts = unfinished
	}
	return nil
}

// narrow allows a hunt only the documents that can still change its best groups, and reports whether there are any.
func (r *Refiner) narrow(h *hunt) (more bool, err error) {
	var full, open []int64
	best := r.bestGroups(h.hits)
	for _, group := range best {
		switch number := group[0].group; {
		case number < 0: // a single document
		case len(group) == r.groupSize():
			full = append(full, number)
		default:
			open = append(open, number)
		}
	}
	var wanted *bitset.BitSet
	switch {
	case len(best) < r.top:
		wanted, err = r.groups.Outside(r.ctx, full)
	case len(open) > 0:
		wanted, err = r.groups.Members(r.ctx, open)
	}
	if wanted == nil {
		return false, err
	}
	if h.allowed != nil {
		wanted.InPlaceIntersection(h.allowed)
	}
	for _, seen := range h.hits {
		wanted.Clear(uint(seen.ordinal))
	}
	h.allowed = wanted
	return wanted.Any(), nil
}
