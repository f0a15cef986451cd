package textio

import (
	"cmp"
	"math"
	"slices"
)

type ordering func(a, b hit) int

func byRank(a, b hit) int  { return cmp.Compare(a.rank, b.rank) }
func byScore(a, b hit) int { return cmp.Or(cmp.Compare(b.score, a.score), byRank(a, b)) }

// byLoneScore is for lines whose only number was read as a rank, and is a score after all.
func byLoneScore(a, b hit) int { return byRank(b, a) }

// order chooses one ordering for the whole run. If it is not sure, doubt says what it has gone by.
func (r *runReader) order() (_ ordering, doubt string) {
	if r.layout.score < 0 && r.layout.rank >= 0 {
		return r.orderByLoneNumber()
	}
	for _, hits := range r.hits {
		ranked := slices.SortedFunc(slices.Values(*hits), byRank)
		for i := 1; i < len(ranked); i++ {
			if ranked[i].rank == ranked[i-1].rank || ranked[i].score < ranked[i-1].score {
				return byScore, ""
			}
		}
	}
	return byRank, ""
}

// orderByLoneNumber tells ranks from scores. Ranks count from 0 or 1, and runs are mostly written best first.
func (r *runReader) orderByLoneNumber() (_ ordering, doubt string) {
	whole, counting, rising, falling := true, true, true, true
	for _, hits := range r.hits {
		ranked := slices.SortedFunc(slices.Values(*hits), byRank)
		for i, h := range ranked {
			whole = whole && h.rank == math.Trunc(h.rank)
			counting = counting && (ranked[0].rank == 0 || ranked[0].rank == 1) && h.rank == ranked[0].rank+float64(i)
		}
		rising, falling = rising && slices.IsSortedFunc(*hits, byRank), falling && slices.IsSortedFunc(*hits, byLoneScore)
	}
	switch {
	case !whole:
		return byLoneScore, ""
	case r.layout.named, rising && (counting || falling || !r.decimals), counting && !falling:
		return byRank, ""
	case falling && !counting:
		return byLoneScore, ""
	case r.decimals && !rising:
		return byLoneScore, "scores"
	}
	return byRank, "ranks"
}
