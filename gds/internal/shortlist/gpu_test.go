package shortlist

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gdsembed/gdsembed/gds/internal/gpusketch"
	"github.com/gdsembed/gdsembed/internal/collector"
)

func TestBandsKeepWhatOfferingEverythingDoes(t *testing.T) {
	for range 300 {
		count, allowedEvery, levels := 1+rand.IntN(200), 1+rand.IntN(3)*rand.IntN(100), 1+rand.IntN(3)*rand.IntN(5000)
		got, want, ordinal := collector.New(count), collector.New(count), 0
		for range 3 {
			estimates, offered := make([]float32, 1+rand.IntN(20_000)), map[int]bool{}
			offerTo := func(into *collector.Best, i int) {
				if (ordinal+i)%allowedEvery == 0 {
					into.Add(estimates[i], int64(ordinal+i))
				}
			}
			for i := range estimates {
				estimates[i] = float32(rand.IntN(levels)-levels*9/10) / 7
				offerTo(want, i)
			}
			var peaks []float32
			for group := range slices.Chunk(estimates, gpusketch.GroupDocuments) {
				peaks = append(peaks, slices.Max(group))
			}
			_ = offerBest(got, count, estimates, peaks, func(i int) error {
				if offered[i] {
					t.Fatalf("%d was offered twice", i)
				}
				offered[i] = true
				offerTo(got, i)
				return nil
			})
			ordinal += len(estimates)
		}
		if !slices.Equal(ordinalsOf(got), ordinalsOf(want)) {
			t.Fatalf("the best %d of every %dth, at %d levels: %v, want %v", count, allowedEvery, levels, ordinalsOf(got), ordinalsOf(want))
		}
	}
}
