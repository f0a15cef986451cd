package sketch

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gdsembed/gdsembed/internal/sketch/internal/kernels"
)

func TestProbesAreTheCentroidsAboveTheBestThatIsLeftOut(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 100 {
		count, spread := 1+random.IntN(40), 1+random.IntN(256)
		p := queryPanel{tokens: Lanes, scores: make([][Lanes]uint8, count+1+random.IntN(3000))}
		for row := range p.scores {
			for lane := range Lanes {
				p.scores[row][lane] = uint8(255 - random.IntN(spread))
			}
		}
		for chunk := range slices.Chunk(p.scores, chunkRows) {
			p.peaks = append(p.peaks, [Lanes]uint8{})
			kernels.Best.Peaks(&p.peaks[len(p.peaks)-1], chunk)
		}
		q := Query{panels: []queryPanel{p}}
		q.Probe(0, count)

		lane := random.IntN(Lanes)
		var sorted []uint8
		for _, row := range p.scores {
			sorted = append(sorted, row[lane])
		}
		slices.Sort(sorted)
		slices.Reverse(sorted)
		floor, probes := max(sorted[count], kernels.ScoreOffset), q.panels[0].probes[lane]
		if want := len(slices.DeleteFunc(slices.Clone(sorted), func(score uint8) bool { return score <= floor })); len(probes) != want {
			t.Fatalf("%d probes; want %d", len(probes), want)
		}
		for i, got := range probes {
			if p.scores[got.centroid][lane] != sorted[i] || got.gain != sorted[i]-floor {
				t.Fatalf("probe %d is %v; want a score of %d above %d", i, got, sorted[i], floor)
			}
		}
	}
}
