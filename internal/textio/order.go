package textio

import (
	"cmp"
	"errors"
	"math"
	"slices"
)

// Best says whether a run's best candidates have its highest numbers or its lowest. With the empty value,
// the direction is detected from the file.
type Best string

// Scores are best when highest. Ranks and distances are best when lowest.
const (
	Highest Best = "highest"
	Lowest  Best = "lowest"
)

type ordering func(a, b hit) int

func byRank(a, b hit) int     { return cmp.Compare(a.rank, b.rank) }
func byScore(a, b hit) int    { return cmp.Or(cmp.Compare(b.score, a.score), byRank(a, b)) }
func byDistance(a, b hit) int { return cmp.Or(cmp.Compare(a.score, b.score), byRank(a, b)) }

// byLoneScore is for lines whose only number was read as a rank, and is a score after all.
func byLoneScore(a, b hit) int { return byRank(b, a) }

var (
	errRanksOrScores = errors.New("its numbers could be ranks or scores; give --best lowest for ranks, or --best highest for scores")
	errRisingScores  = errors.New("it has no ranks, and its numbers rise from line to line; give --best lowest if they are distances, or --best highest if they are scores")
)

// order chooses one ordering for the whole run.
func (r *runReader) order(best Best) (ordering, error) {
	lone := r.layout.score < 0 && r.layout.rank >= 0
	switch best = cmp.Or(best, r.layout.best); {
	case lone && best == Highest:
		return byLoneScore, nil
	case lone && (best == Lowest || r.layout.named):
		return byRank, nil
	case lone:
		return r.orderByLoneNumber()
	case best == Highest:
		return byScore, nil
	case best == Lowest:
		return byDistance, nil
	}
	return r.orderByScores()
}

// orderByScores tells scores from distances. Distances never fall as the rank, or else the line, goes up.
func (r *runReader) orderByScores() (ordering, error) {
	ranked, rises := true, 0
	for _, hits := range r.hits {
		sorted := slices.Clone(*hits)
		slices.SortStableFunc(sorted, byRank)
		for i := 1; i < len(sorted); i++ {
			if sorted[i].score < sorted[i-1].score {
				return byScore, nil
			}
			if sorted[i].score > sorted[i-1].score {
				rises++
			}
			ranked = ranked && sorted[i].rank != sorted[i-1].rank
		}
	}
	switch {
	case ranked:
		return byRank, nil
	case rises > 1: // two scores in any order rise half of the time
		return nil, errRisingScores
	}
	return byScore, nil
}

// orderByLoneNumber tells ranks from scores. Ranks count from 0 or 1, and runs are mostly written best first.
func (r *runReader) orderByLoneNumber() (ordering, error) {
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
	case !whole && rising && !falling:
		return nil, errRisingScores
	case !whole, falling && !counting:
		return byLoneScore, nil
	case rising && (counting || falling || !r.ranks.decimals), counting && !falling:
		return byRank, nil
	}
	return nil, errRanksOrScores
}
