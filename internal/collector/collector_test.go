package collector

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestPiecesKeepTheBestAndTiesGoToTheLower(t *testing.T) {
	for _, count := range []int{0, 1, 7, 100, 5000} {
		all := make([]Entry, 3000)
		for i := range all {
			all[i] = Entry{float32(rand.IntN(400)-300) / 8, int64(i)}
		}
		shared, alone := Shared{Best: New(count)}, New(count)
		for piece := range slices.Chunk(rand.Perm(len(all)), 256) {
			_ = shared.Fill(func(own *Best) error {
				for _, i := range piece {
					alone.Add(all[i].Score, all[i].Tie)
					if all[i].Score >= own.Floor() {
						own.Add(all[i].Score, all[i].Tie)
					}
				}
				return nil
			})
		}
		slices.SortFunc(all, Compare)
		want := all[:min(count, len(all))]
		if !slices.Equal(shared.Sorted(), want) || !slices.Equal(alone.Sorted(), want) {
			t.Errorf("the best %d are %v, not %v in pieces or %v alone", count, want, shared.Sorted(), alone.Sorted())
		}
	}
}
