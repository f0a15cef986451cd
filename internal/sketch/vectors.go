package sketch

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/gdsembed/gdsembed/internal/half"
	"github.com/gdsembed/gdsembed/internal/sketch/internal/kernels"
	"github.com/gdsembed/gdsembed/internal/view"
	"github.com/x448/float16"
)

const (
	// Lanes is the number of query tokens that are scored at once.
	Lanes = kernels.Lanes
	// chunkRows is how many rows are multiplied at a time, so that their products stay in the L1 cache.
	chunkRows = 64
	// negligible is a magnitude far below fp16's least, whose inverse float32 can still hold.
	negligible = 1e-12
)

func roundUp(n, multiple int) int { return (n + multiple - 1) / multiple * multiple }

// vectors are rows of 7-bit integers, each with a scale. Their rounding is about 1% of a vector's
// length, which is nothing beside its distance from a centroid.
type vectors struct {
	width  int // padded to a multiple of kernels.Step
	values []int8
	terms  []kernels.Term
}

// Term is what goes with a row.
type Term = kernels.Term

// Rows are vectors as a GPU is given them. They must not be changed.
type Rows struct {
	Width  int // a multiple of 8
	Values []int8
	Terms  []Term
}

func (v *vectors) rows() Rows { return Rows{v.width, v.values, v.terms} }

func (v *vectors) count() int { return len(v.terms) }

func (v *vectors) row(i int) []int8 { return v.values[i*v.width:][:v.width] }

func (v *vectors) reset(width int) { *v = vectors{width, v.values[:0], v.terms[:0]} }

// grow adds a row to fill. It keeps room for a tile beyond it, which the kernels may read.
func (v *vectors) grow() []int8 {
	v.values = slices.Grow(v.values, kernels.Tile*v.width)[:len(v.values)+v.width]
	return v.values[len(v.values)-v.width:]
}

// add appends the difference of a vector from a centre, and leaves that difference in the vector.
func (v *vectors) add(vector, centre []float32) {
	v.addRounded(vector, max(kernels.Best.Subtract(vector, centre), negligible))
}

// addRounded appends a vector on a scale where the greatest integer stands for largest.
func (v *vectors) addRounded(vector []float32, largest float32) {
	sum, squares := kernels.Best.Round(v.grow(), vector, kernels.PanelMax/largest)
	scale := largest / kernels.PanelMax
	v.terms = append(v.terms, kernels.Term{Offset: sum * kernels.PanelOffset, Scale: scale, Squares: float32(squares) * scale * scale})
}

// addTokens appends fp16 tokens of a width. buffer has the padded width.
func (v *vectors) addTokens(tokens []float16.Float16, width int, centre, buffer []float32) {
	clear(buffer)
	for ; len(tokens) > 0; tokens = tokens[width:] {
		half.Widen(buffer[:width], view.Bytes(tokens))
		v.add(buffer, centre)
	}
}

// addWithin appends a vector so coarsely rounded that its integers have at most the given length.
func (v *vectors) addWithin(vector []float32, longest float32) {
	_, largest := kernels.Best.Magnitudes(vector)
	v.addRounded(vector, max(largest, length(vector)*kernels.PanelMax/(longest-v.mostRounding()), negligible))
}

// mostRounding is the most that rounding can add to the length of a row's integers.
func (v *vectors) mostRounding() float32 { return root(float32(v.width)) / 2 }

// copyRow appends a row of other.
func (v *vectors) copyRow(other *vectors, i int) {
	copy(v.grow(), other.row(i))
	v.terms = append(v.terms, other.terms[i])
}

// addTo adds a row to a sum.
func (v *vectors) addTo(sum []float32, i int) {
	kernels.Best.AddScaled(sum[:v.width], v.row(i), v.terms[i].Scale)
}

// longest returns the greatest length among the rows.
func (v *vectors) longest() float32 {
	var squares float32
	for _, term := range v.terms {
		squares = max(squares, term.Squares)
	}
	return root(squares)
}

// longestIntegers returns a bound on the length of the rows' integers, without their scales.
func (v *vectors) longestIntegers() float32 {
	const rounding = 1.001
	var longest float32
	for _, term := range v.terms {
		longest = max(longest, root(term.Squares)/term.Scale)
	}
	return rounding * longest
}

func root(squares float32) float32 { return float32(math.Sqrt(float64(squares))) }

// length takes a padded vector.
func length(vector []float32) float32 { return root(kernels.Best.Dot(vector, vector)) }

// panel is up to Lanes vectors, laid out to be multiplied by rows. A lane that was not set gives
// results that mean nothing.
type panel struct {
	words []uint32 // four components each
	terms kernels.LaneTerms
}

func (p *panel) reset(width int) {
	p.words = slices.Grow(p.words[:0], width/4*Lanes)[:width/4*Lanes]
	p.terms = kernels.LaneTerms{}
}

// set puts one of some vectors in a lane.
func (p *panel) set(lane int, from *vectors, i int) {
	// Flipping the top bit of a 7-bit two's complement number adds 64 to it.
	const sevenBits, topBits = 0x7f7f7f7f, 0x40404040
	row, words := view.Bytes(from.row(i)), p.words[lane:]
	for k := 0; len(row) >= 4; k, row = k+Lanes, row[4:] {
		words[k] = binary.LittleEndian.Uint32(row)&sevenBits ^ topBits
	}
	p.terms.Factors[lane], p.terms.Squares[lane] = 2*from.terms[i].Scale, from.terms[i].Squares
}

// products is room for the dot products of a panel with a chunk of rows.
type products [chunkRows][Lanes]int32

// multiply returns the panel's dot products with rows from first up to end, or a chunk if that is fewer.
func (p *panel) multiply(rows *vectors, first, end int, room *products) [][Lanes]int32 {
	count := min(end-first, chunkRows)
	tiled := roundUp(count, kernels.Tile)
	kernels.Best.Dots(room[:tiled], view.Bytes(p.words), rows.values[first*rows.width:(first+tiled)*rows.width])
	return room[:count]
}
