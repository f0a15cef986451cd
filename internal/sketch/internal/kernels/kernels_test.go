package kernels

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
)

func fill[T any](n int, value func() T) []T {
	values := make([]T, n)
	for i := range values {
		values[i] = value()
	}
	return values
}

// results runs every loop of a set on the random data of a seed, with poisoned outputs.
func results(set *Set, seed uint64) map[string]any {
	r := rand.New(rand.NewPCG(seed, 1))
	normal := func() float32 { return float32(r.NormFloat64()) }
	width, count := Step*(1+r.IntN(40)), Tile*(1+r.IntN(9))
	values, bytes := fill(width, normal), slices.Repeat([]int8{-128}, width+1)
	largest := set.Subtract(values, fill(width, normal))
	sum, squares := set.Round(bytes[:width], values, math.MaxInt8/largest)
	added := fill(width+1, normal)
	set.AddScaled(added, bytes[:width], normal())

	// Every other seed has only the extremes, which would overflow a narrow sum.
	panel := fill(width*Lanes, func() uint8 { return max(uint8(1+r.IntN(127)), uint8(seed%2*127)) })
	rows := fill(width*count, func() int8 { return max(int8(r.IntN(255)-127), int8(int(seed%2)*254-127)) })
	products := slices.Repeat([][Lanes]int32{{-1, -2, -3}}, count+1)
	set.Dots(products[:count], panel, rows)

	used := 1 + r.IntN(count)
	terms := fill(used, func() Term { return Term{int32(r.IntN(1e5) - 5e4), r.Float32() / 1e3, 100 * r.Float32()} })
	lanes := LaneTerms{[Lanes]float32(fill(Lanes, r.Float32)), [Lanes]float32(fill(Lanes, r.Float32))}
	table := slices.Repeat([][Lanes]uint8{{7, 7}}, used+1)
	set.Scores(table[:used], products, terms, &lanes.Factors)
	var keys [Kept][Lanes]uint32
	for rank := range keys {
		copy(keys[rank][:], slices.Repeat([]uint32{math.MaxUint32}, Lanes))
	}
	set.Nearest(&keys, products[:used], terms, &lanes, r.IntN(4000))

	floors := [Lanes]uint8(fill(Lanes, func() uint8 { return uint8(255 - r.IntN(32)/31*r.IntN(200)) }))
	row, above := set.NextAbove(table[:r.IntN(used+1)], &floors)
	raised := slices.Repeat([][Lanes]uint8{{255, 130, 100}}, used+1)
	greatest := set.Peaks(raised, table[:used])
	var sums []any
	for _, codeBytes := range []int{2, 3} {
		codes := make([]byte, r.IntN(20)*codeBytes)
		for i := 0; i < len(codes); i += codeBytes {
			codes[i], codes[i+codeBytes-1] = byte(r.IntN(used)), byte(r.IntN(20)/19) // some are past the end
		}
		sum, saturated := set.MaxSum(table[:used], codes, codeBytes)
		sums = append(sums, sum, saturated)
	}
	magnitudes, peak := set.Magnitudes(values)
	rounded := slices.Repeat([]int8{-128}, width+1)
	roundedMagnitudes := set.RoundMagnitudes(rounded[:width], values, math.MaxInt8/largest)
	bits, signs := slices.Repeat([]byte{0xA5}, width/8+1), fill(width+1, normal)
	set.Signs(bits, signs[:width], values, added, normal())
	return map[string]any{
		"Dot": set.Dot(values, added), "Signs": []any{bits, signs},
		"Subtract": []any{values, largest}, "Round": []any{bytes, sum, squares}, "Dots": products, "Scores": table,
		"AddScaled": added, "Nearest": keys, "Peaks": []any{raised, greatest}, "NextAbove": []any{row, above}, "MaxSum": sums,
		"Magnitudes": []any{magnitudes, peak}, "RoundMagnitudes": []any{rounded, roundedMagnitudes}, "Refine": refined(set, r),
		"Raise and Drain": raisedAndDrained(set, r),
	}
}

func raisedAndDrained(set *Set, r *rand.Rand) []any {
	const used = 4 * Tile
	randomRow := func() *[Lanes]uint8 { return (*[Lanes]uint8)(fill(Lanes, func() uint8 { return uint8(r.Uint32()) })) }
	lists := fill(r.IntN(10), func() List {
		docs := fill(r.IntN(used), func() int { return r.IntN(8)*Stretch + (r.IntN(used+1)+Stretch-1)%Stretch }) // some name the last row
		slices.Sort(docs)
		var entries []byte
		for _, doc := range docs {
			entries = binary.LittleEndian.AppendUint16(entries, uint16(doc))
		}
		set.Prefetch(entries)
		return List{Entries: append(entries, make([]byte, r.IntN(2))...), Scores: *randomRow()} // half an entry is left out
	})
	rows, sums := new(Gains), fill(used, r.Uint32)
	for stretch := range 1 + r.IntN(8) {
		set.Raise(rows, lists, randomRow(), (stretch+1)*Stretch)
		set.Drain(sums[:Tile*(1+r.IntN(3))], rows)
	}
	return []any{sums, lists, rows[:used], rows[len(rows)-1]}
}

func randomSigns(r *rand.Rand, words, tokenCount int) (panel SignPanel, scores [][Lanes]uint8, tokens []byte) {
	const greatestEntry = math.MaxUint8 / (2 * GroupBytes) // so that a group's sum fits a byte
	panel.Tables = fill(8*words, func() SignTable {
		return SignTable(fill(16, func() [Lanes]uint8 {
			return [Lanes]uint8(fill(Lanes, func() uint8 { return uint8(r.IntN(greatestEntry + 1)) }))
		}))
	})
	copy(panel.Magnitudes[:], fill(Lanes, func() int16 { return int16(r.IntN(64 * words)) }))
	copy(panel.Weights[:], fill(len(panel.Weights), func() int16 { return int16(r.IntN(math.MaxInt16)) }))
	scores = fill(20, func() [Lanes]uint8 {
		return [Lanes]uint8(fill(Lanes, func() uint8 { return uint8(r.IntN(1020)/4 + r.IntN(2)) }))
	})
	for range tokenCount {
		head := r.Uint32()<<CentroidBits | r.Uint32N(22) // some centroids are past the end
		tokens = append(binary.LittleEndian.AppendUint32(tokens, head), fill(4*words, func() byte { return byte(r.Uint32()) })...)
	}
	return panel, scores, tokens
}

func refined(set *Set, r *rand.Rand) []any {
	panel, scores, tokens := randomSigns(r, 1+r.IntN(10), 1+r.IntN(9))
	best, saturated := set.Refine(scores, &panel, tokens)
	slices.Sort(best[:])
	return []any{best, saturated}
}

func BenchmarkRefine(b *testing.B) {
	const tokenCount = 64
	panel, scores, tokens := randomSigns(rand.New(rand.NewPCG(1, 2)), 4, tokenCount)
	for _, set := range All {
		b.Run(set.Name, func(b *testing.B) {
			for b.Loop() {
				set.Refine(scores, &panel, tokens)
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*tokenCount), "ns/token")
		})
	}
}

func TestVectorLoopsGiveTheBitsOfThePlainOnes(t *testing.T) {
	if len(All) == 1 {
		t.Skip("this processor has no vector loops")
	}
	for seed := range uint64(300) {
		want := results(All[len(All)-1], seed)
		for _, set := range All[:len(All)-1] {
			for loop, got := range results(set, seed) {
				if !reflect.DeepEqual(got, want[loop]) {
					t.Fatalf("%s of %s, seed %d:\n got %v\nwant %v", loop, set.Name, seed, got, want[loop])
				}
			}
		}
	}
}

func BenchmarkDots(b *testing.B) {
	const width, count = 128, 64
	out, panel, rows := make([][Lanes]int32, count), make([]uint8, width*Lanes), make([]int8, width*count)
	for _, set := range All {
		b.Run(set.Name, func(b *testing.B) {
			for b.Loop() {
				set.Dots(out, panel, rows)
			}
			b.ReportMetric(float64(b.N)*width*count*Lanes/float64(b.Elapsed()), "products/ns")
		})
	}
}

func TestSmallScoresEqualThePlainScoresUpToTheLimitOf16Bits(t *testing.T) {
	sets := slices.DeleteFunc(slices.Clone(All), func(set *Set) bool { return set.SmallScores == nil })
	if len(sets) == 0 {
		t.Skip("no set of this processor has SmallScores")
	}
	r := rand.New(rand.NewPCG(1, 2))
	for round := range 300 {
		width, count := Step*(1+r.IntN(40)), Tile*(1+r.IntN(3))
		if round%3 == 0 { // the shapes that AMX takes
			width, count = 64*(1+r.IntN(5)), 32*(1+r.IntN(3))
		}
		// The first row and the first lane have only the extremes, so their product is near the limit.
		largest := min(math.MaxInt16/PanelMax/width, PanelMax)
		panel := fill(width*Lanes, func() uint8 { return uint8(PanelOffset - largest + r.IntN(2*largest+1)) })
		rows := fill(width*count, func() int8 { return int8(r.IntN(2*PanelMax+1) - PanelMax) })
		sign := 2*r.IntN(2) - 1
		for k := range width {
			rows[k], panel[k/4*4*Lanes+k%4] = PanelMax, uint8(PanelOffset+sign*largest)
		}
		terms := fill(count, func() Term { return Term{Scale: r.Float32() / 100} })
		for i, value := range rows {
			terms[i/width].Offset += PanelOffset * int32(value)
		}
		factors, products := [Lanes]float32(fill(Lanes, r.Float32)), make([][Lanes]int32, count)
		want := make([][Lanes]uint8, count+1)
		dots(products, panel, rows)
		scores(want[:count], products, terms, &factors)
		for _, set := range sets {
			got := make([][Lanes]uint8, count+1)
			if set.SmallScores(got[:count], panel, rows, terms, &factors); !slices.Equal(got, want) {
				t.Fatalf("%s, width %d:\n got %v\nwant %v", set.Name, width, got, want)
			}
		}
	}
}
