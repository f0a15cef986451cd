package shortlist

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gdsembed/gdsembed/gds/internal/gpusketch"
)

func TestBandsKeepWhatOfferingEverythingDoes(t *testing.T) {
	for range 300 {
		count, allowedEvery, levels := 1+rand.IntN(200), 1+rand.IntN(3)*rand.IntN(100), 1+rand.IntN(3)*rand.IntN(5000)
		got, want, ordinal := best{count: count}, best{count: count}, 0
		for range 3 {
			estimates, offered := make([]float32, 1+rand.IntN(20_000)), map[int]bool{}
			offerTo := func(into *best, i int) {
				if (ordinal+i)%allowedEvery == 0 {
					into.add(keyOf(estimates[i], ordinal+i))
				}
			}
			for i := range estimates {
				estimates[i] = float32(rand.IntN(levels)-levels*9/10) / 7
				offerTo(&want, i)
			}
			var peaks []float32
			for group := range slices.Chunk(estimates, gpusketch.GroupDocuments) {
				peaks = append(peaks, slices.Max(group))
			}
			_ = offerBest(&got, estimates, peaks, func(i int) error {
				if offered[i] {
					t.Fatalf("%d was offered twice", i)
				}
				offered[i] = true
				offerTo(&got, i)
				return nil
			})
			ordinal += len(estimates)
		}
		if !slices.Equal(got.ordinals(), want.ordinals()) {
			t.Fatalf("the best %d of every %dth, at %d levels: %v, want %v", count, allowedEvery, levels, got.ordinals(), want.ordinals())
		}
	}
}
