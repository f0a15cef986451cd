package sketch

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gdsembed/gdsembed/internal/sketch/internal/kernels"
)

func TestProbesAreTheCentroidsAboveTheBestThatIsLeftOut(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 30 {
		count, spread := 1+random.IntN(40), 1+random.IntN(256)
		p := queryPanel{tokens: Lanes, scores: make([][Lanes]uint8, count+1+random.IntN(3000))}
		for row := range p.scores {
			for lane := range Lanes {
				p.scores[row][lane] = uint8(255 - random.IntN(spread))
			}
		}
		p.peaks = make([][Lanes]uint8, chunkRows)
		for chunk := range slices.Chunk(p.scores, chunkRows) {
			p.byChunk = append(p.byChunk, kernels.Best.Peaks(p.peaks, chunk))
		}
		q := Query{panels: []queryPanel{p}}
		q.Probe(0, count)

		var floors [Lanes]uint8
		for lane := range floors {
			var sorted []uint8
			for _, row := range p.scores {
				sorted = append(sorted, row[lane])
			}
			slices.Sort(sorted)
			floors[lane] = max(sorted[len(sorted)-1-count], kernels.ScoreOffset)
		}
		var probes []uint32
		for centroid, row := range p.scores {
			if !slices.EqualFunc(row[:], floors[:], func(score, floor uint8) bool { return score <= floor }) {
				probes = append(probes, uint32(centroid))
			}
		}
		if got := &q.panels[0]; got.floors != floors || !slices.Equal(got.probes, probes) {
			t.Fatalf("probes %v above %v; want %v above %v", got.probes, got.floors, probes, floors)
		}
	}
}

func TestLeastOfBestKeepsTheBestAndTheirTies(t *testing.T) {
	sums := append(make([]uint32, BlockDocuments-5), 7, 5000, 7, 3, 9)
	for count, want := range map[int]uint32{2: 9, 3: 7, 4: 7, 5: 3, 6: 0, BlockDocuments: 0} {
		if got := leastOfBest(sums, count); got != want {
			t.Errorf("the best %d reach %d; want %d", count, got, want)
		}
	}
}

func TestLowerFloorsRaiseRoughScoresAndGatherTheSameDocuments(t *testing.T) {
	const count = 3000
	book, documents, data := sketchOf(t, 200, count)
	file, err := ParseFile(data, testSalt, count, damagedFor)
	check(t, err)
	q := queryOf(book, documents[0], 0)
	roughScores := func() map[int]float32 {
		scores := map[int]float32{}
		check(t, q.Gather(&file.Blocks[0], new(Tally), count, 0, func(doc int, rough float32) float32 {
			scores[doc] = rough
			return 0
		}))
		return scores
	}
	before := roughScores()
	q.LowerFloors(0)
	after := roughScores()
	if len(before) == 0 || len(after) != len(before) {
		t.Fatalf("%d documents became %d", len(before), len(after))
	}
	for doc, rough := range before {
		if after[doc] <= rough {
			t.Fatalf("document %d went from %v to %v", doc, rough, after[doc])
		}
	}
}
