package shortlist

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestPiecesKeepTheBestAndTiesGoToTheEarlier(t *testing.T) {
	for _, count := range []int{1, 7, 100, 5000} {
		scores, want := make([]float32, 3000), make([]int, 3000)
		for i := range scores {
			scores[i], want[i] = float32(rand.IntN(400)-300)/8, i
		}
		chosen := sharedBest{best: best{count: count}}
		for piece := range slices.Chunk(rand.Perm(len(scores)), 256) {
			_ = chosen.fill(func(own *best) error {
				for _, ordinal := range piece {
					if scores[ordinal] >= lowestScore(own.floor) {
						own.add(keyOf(scores[ordinal], ordinal))
					}
				}
				return nil
			})
		}
		slices.SortStableFunc(want, func(a, b int) int { return cmp.Compare(scores[b], scores[a]) })
		want = slices.Sorted(slices.Values(want[:min(count, len(want))]))
		if got := chosen.ordinals(); !slices.Equal(got, want) {
			t.Errorf("the best %d are %v, not %v", count, want, got)
		}
	}
}
