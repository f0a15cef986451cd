// Package kernels has the sketch's inner loops, in plain Go and in vector instructions. Every
// processor gives the same bits, so a store gets the same sketch wherever it is built.
package kernels

import (
	"encoding/binary"
	"math"
	"slices"
)

const (
	// Lanes is how many vectors a panel holds. They are multiplied by one row at a time, so no dot
	// product needs a sum across a register.
	Lanes = 32
	// Step divides the width of every vector, which is padded with zeros.
	Step = 8
	// Tile is how many rows Dots takes at a time.
	Tile = 8
	// PanelMax is the largest magnitude in a panel. It has seven bits, because with eight AVX2's sums
	// of two products would overflow.
	PanelMax = 63
	// PanelOffset is added to a panel's values, since processors multiply unsigned bytes by signed ones.
	PanelOffset = 64
	// Kept is how many rows Nearest keeps for each lane.
	Kept = 4
	// IndexBits is how many low bits of a distance Nearest replaces by the row's number.
	IndexBits = 12
	// ScoreOffset is the byte that stands for a score of 0.
	ScoreOffset = 128
	// Saturated is the byte that stands for any score from 127 up.
	Saturated = 255
)

// Term is what goes with a vector of bytes.
type Term struct {
	Offset  int32   // PanelOffset times the sum of the bytes: what Dots gives too much
	Scale   float32 // what 1 is worth
	Squares float32 // the vector's squared length
}

// LaneTerms go with a panel whose distances are wanted.
type LaneTerms struct {
	Factors [Lanes]float32 // twice each vector's scale
	Squares [Lanes]float32
}

// Set is the loops for one instruction set.
type Set struct {
	Name string
	// Subtract takes centre from values, and returns the largest magnitude that is left.
	Subtract func(values, centre []float32) float32
	// Round sets bytes to values times factor, and returns their sum and the sum of their squares.
	Round func(bytes []int8, values []float32, factor float32) (sum, squares int32)
	// AddScaled adds bytes, times scale, to as many sums.
	AddScaled func(sums []float32, bytes []int8, scale float32)
	// Dots sets out[i] to the dot products of row i with a panel, which is [width/4][Lanes][4]. The
	// number of rows is a positive multiple of Tile.
	Dots func(out [][Lanes]int32, panel []uint8, rows []int8)
	// Scores turns the dot products of at least one row into bytes, times each lane's factor.
	Scores func(out [][Lanes]uint8, dots [][Lanes]int32, terms []Term, factors *[Lanes]float32)
	// SmallScores is Dots and then Scores, for whole tiles of rows whose dot products all fit 16 bits.
	// It is nil in a set that gains nothing from that.
	SmallScores func(out [][Lanes]uint8, panel []uint8, rows []int8, terms []Term, factors *[Lanes]float32)
	// Nearest merges the keys of one or more rows into each lane's least keys, which ascend. A key is the bits of
	// a squared distance, which sort as it does, and then the row's number, counted from first.
	Nearest func(keys *[Kept][Lanes]uint32, dots [][Lanes]int32, terms []Term, lanes *LaneTerms, first int)
	// Peaks takes at least one row of scores, and raises as many rows of peaks to them, lane by lane. It returns each
	// lane's greatest score.
	Peaks func(peaks, scores [][Lanes]uint8) (greatest [Lanes]uint8)
	// NextAbove returns the first row with a score above its lane's floor, and a bit for each such lane.
	// With none, it returns the number of rows.
	NextAbove func(scores [][Lanes]uint8, floors *[Lanes]uint8) (row int, lanes uint32)
	// Raise takes each list's next documents, up to the end of a stretch. It raises their rows, lane by lane,
	// to how far the list's scores exceed floors.
	Raise func(rows *Gains, lists []List, floors *[Lanes]uint8, end int)
	// Drain adds each row's lanes to its sum, and zeroes the row. The number of sums is a positive multiple of Tile.
	Drain func(sums []uint32, rows *Gains)
	// Prefetch starts to bring bytes into the processor's cache, without waiting for them.
	Prefetch func(bytes []byte)
	// MaxSum returns the sum of each lane's greatest score among the rows that codes name. A code has
	// 2 or 3 bytes, and one past the end names the last row. It also reports whether any of those is Saturated.
	MaxSum func(scores [][Lanes]uint8, codes []byte, codeBytes int) (sum int, saturated bool)
	// Magnitudes returns the sum of the values' magnitudes, and the largest.
	Magnitudes func(values []float32) (sum, largest float32)
	// RoundMagnitudes is Round that returns the sum of the bytes' magnitudes.
	RoundMagnitudes func(bytes []int8, values []float32, factor float32) int32
	// Dot returns the dot product of two vectors.
	Dot func(a, b []float32) float32
	// Signs takes the signs of token − along × near, both as 1 or −1, and as a bit that is set for 1.
	Signs func(bits []byte, signs, token, near []float32, along float32)
	// Refine returns each lane's greatest similarity with the residuals of at least one token, in
	// any order of the lanes. It reports whether any token's centroid has a Saturated score.
	Refine func(scores [][Lanes]uint8, panel *SignPanel, tokens []byte) (best [Lanes]int32, saturated bool)
}

// All lists the sets that this processor runs, fastest first.
var All = append(vectorSets(), &Set{
	"portable", subtract, round, addScaled, dots, scores, nil, nearest, peaks, nextAbove, raise, drain, func([]byte) {}, maxSum,
	magnitudes, roundMagnitudes, dot, takeSigns, refine,
})

// Best is the set in use.
var Best = All[0]

func subtract(values, centre []float32) (largest float32) {
	for i := range values {
		values[i] -= centre[i]
		largest = max(largest, values[i], -values[i])
	}
	return largest
}

func round(bytes []int8, values []float32, factor float32) (sum, squares int32) {
	for i, value := range values {
		rounded := int32(math.RoundToEven(float64(value * factor)))
		bytes[i] = int8(rounded)
		sum += rounded
		squares += rounded * rounded
	}
	return sum, squares
}

// laneSums adds in the order of a vector register's eight lanes, so that every set rounds alike.
type laneSums [Step]float32

func (s *laneSums) total() float32 {
	return ((s[0] + s[4]) + (s[2] + s[6])) + ((s[1] + s[5]) + (s[3] + s[7]))
}

func dot(a, b []float32) float32 {
	var s laneSums
	for i, value := range a {
		s[i%Step] += float32(value * b[i])
	}
	return s.total()
}

func magnitudes(values []float32) (sum, largest float32) {
	var s laneSums
	for i, value := range values {
		magnitude := max(value, -value)
		s[i%Step], largest = s[i%Step]+magnitude, max(largest, magnitude)
	}
	return s.total(), largest
}

func roundMagnitudes(bytes []int8, values []float32, factor float32) (sum int32) {
	round(bytes, values, factor)
	for _, value := range bytes[:len(values)] {
		sum += max(int32(value), -int32(value))
	}
	return sum
}

func addScaled(sums []float32, bytes []int8, scale float32) {
	for i, value := range bytes {
		sums[i] += float32(scale * float32(value))
	}
}

func dots(out [][Lanes]int32, panel []uint8, rows []int8) {
	width := len(panel) / Lanes
	for i := range out {
		var sums [Lanes]int32
		for k := 0; k < width; k += 4 {
			row, group := (*[4]int8)(rows[i*width+k:]), (*[4 * Lanes]uint8)(panel[k*Lanes:])
			a, b, c, d := int32(row[0]), int32(row[1]), int32(row[2]), int32(row[3])
			for lane := range sums {
				sums[lane] += a*int32(group[4*lane]) + b*int32(group[4*lane+1]) + c*int32(group[4*lane+2]) + d*int32(group[4*lane+3])
			}
		}
		out[i] = sums
	}
}

// product's conversions keep the compiler from fusing operations, which would round differently.
func product(dot int32, term Term, factor float32) float32 {
	return float32(float32(float32(dot-term.Offset)*term.Scale) * factor)
}

func scores(out [][Lanes]uint8, dots [][Lanes]int32, terms []Term, factors *[Lanes]float32) {
	for i := range out {
		for lane, factor := range factors {
			score := math.RoundToEven(float64(product(dots[i][lane], terms[i], factor)))
			out[i][lane] = uint8(min(max(score, math.MinInt8), math.MaxInt8) + ScoreOffset)
		}
	}
}

func nearest(keys *[Kept][Lanes]uint32, dots [][Lanes]int32, terms []Term, lanes *LaneTerms, first int) {
	for i := range dots {
		for lane, factor := range &lanes.Factors {
			distance := max(lanes.Squares[lane]+terms[i].Squares-product(dots[i][lane], terms[i], factor), 0)
			key := math.Float32bits(distance)>>IndexBits<<IndexBits | uint32(first+i)
			for rank := range keys {
				keys[rank][lane], key = min(keys[rank][lane], key), max(keys[rank][lane], key)
			}
		}
	}
}

func peaks(peaks, scores [][Lanes]uint8) (greatest [Lanes]uint8) {
	for row := range scores {
		for lane, score := range &scores[row] {
			peaks[row][lane], greatest[lane] = max(peaks[row][lane], score), max(greatest[lane], score)
		}
	}
	return greatest
}

func nextAbove(scores [][Lanes]uint8, floors *[Lanes]uint8) (row int, lanes uint32) {
	for row := range scores {
		for lane, floor := range floors {
			if scores[row][lane] > floor {
				lanes |= 1 << lane
			}
		}
		if lanes != 0 {
			return row, lanes
		}
	}
	return len(scores), 0
}

func maxSum(scores [][Lanes]uint8, codes []byte, codeBytes int) (sum int, saturated bool) {
	var best [Lanes]uint8
	for ; len(codes) >= codeBytes; codes = codes[codeBytes:] {
		for lane, score := range &scores[min(int(Code(codes, codeBytes)), len(scores)-1)] {
			best[lane] = max(best[lane], score)
		}
	}
	for _, score := range best {
		sum += int(score)
	}
	return sum, slices.Contains(best[:], Saturated)
}

// Code returns the first of some codes.
func Code(codes []byte, codeBytes int) uint32 {
	code := uint32(binary.LittleEndian.Uint16(codes))
	if codeBytes > 2 {
		code |= uint32(codes[2]) << 16
	}
	return code
}
