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

func TestFavouredHasTheBestAndTheirTies(t *testing.T) {
	random, tally := rand.New(rand.NewPCG(1, 2)), new(Tally)
	for name, sumOf := range map[string]func(doc int) uint32{
		"random":                   func(int) uint32 { return random.Uint32N(900) },
		"past the last bin":        func(int) uint32 { return random.Uint32() },
		"all equal":                func(int) uint32 { return 7 },
		"nearly all 0":             func(doc int) uint32 { return uint32(max(doc-BlockDocuments+6, 0)) },
		"high only in the sample":  func(doc int) uint32 { return 1 + random.Uint32N(900)>>(doc%8*10) },
		"never high in the sample": func(doc int) uint32 { return uint32(doc%8) * random.Uint32N(100) },
	} {
		sums := make([]uint32, BlockDocuments)
		for doc := range sums {
			sums[doc] = sumOf(doc)
		}
		sorted := slices.Sorted(slices.Values(sums))
		for _, count := range []int{1, 3, 2000, BlockDocuments} {
			least, docs := max(sorted[len(sums)-count], 1), tally.favoured(sums, count)
			for doc, sum := range sums {
				if _, listed := slices.BinarySearch(docs, uint16(doc)); sum >= least && !listed || sum == 0 && listed {
					t.Fatalf("%s: the best %d reach %d, but document %d with %d is listed: %t", name, count, least, doc, sum, listed)
				}
			}
			if name == "random" && len(docs) > count+count/2+200 {
				t.Errorf("%d documents are listed for the best %d", len(docs), count)
			}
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
