package search

import (
	"slices"
	"sync"

	"github.com/bits-and-blooms/bitset"
	"github.com/gdsembed/gdsembed/gds/internal/fetch"
	"github.com/gdsembed/gdsembed/gds/internal/ranking"
	"github.com/gdsembed/gdsembed/internal/collector"
	"github.com/gdsembed/gdsembed/internal/score"
)

// exactQuery is one query of a scan.
type exactQuery struct {
	score.Query
	clsWeight float32
	top       int
	allowed   *bitset.BitSet // nil if every ordinal is
}

func (q *exactQuery) allows(ordinal int) bool {
	return q.allowed == nil || q.allowed.Test(uint(ordinal))
}

// scan reads the store once, and returns each query's top hits, whose Tie is the id.
func (r Searcher) scan(exact []exactQuery, progress func(documents int)) ([][]collector.Entry, error) {
	if len(exact) == 0 {
		return nil, nil
	}
	queries, best := make([]score.Query, len(exact)), make([]collector.Best, len(exact))
	for i, q := range exact {
		queries[i] = q.Query
		best[i].Reset(q.top)
	}
	differing := slices.CompactFunc(slices.Clone(exact), func(a, b exactQuery) bool { return a.allowed == b.allowed })
	var bestMu sync.Mutex
	err := r.Scan(fetch.Scan{
		Queries: queries, Background: r.Background, Progress: progress,
		Allows: func(ordinal int) bool {
			return slices.ContainsFunc(differing, func(q exactQuery) bool { return q.allows(ordinal) })
		},
		Found: func(pairs []score.Pair, ids []int64, ordinals []int) {
			bestMu.Lock()
			defer bestMu.Unlock()
			for i := range pairs {
				if pair, q := &pairs[i], &exact[pairs[i].Query]; q.allows(ordinals[pair.Tag]) {
					best[pair.Query].Add(ranking.Combine(q.clsWeight, pair.Dot, pair.MaxSim), ids[pair.Tag])
				}
			}
		},
	})
	hits := make([][]collector.Entry, len(exact))
	for i := range best {
		hits[i] = best[i].Sorted()
	}
	return hits, err
}
