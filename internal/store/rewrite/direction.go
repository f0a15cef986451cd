package rewrite

import (
	"math"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/half"
	"github.com/gdsembed/gdsembed/internal/store/segment"
	"github.com/gdsembed/gdsembed/internal/store/stack"
	"github.com/gdsembed/gdsembed/internal/view"
)

const directionWidth = 128

// direction is a record with the way that its document points: values times scale is a unit vector.
// Directions are moved about whole, so that clustering sweeps their file in order.
type direction struct {
	stack.Record
	scale  float32
	values [directionWidth]int8
}

type vector [directionWidth]float32

// projector folds a wider vector onto directionWidth values with fixed random signs, which preserves
// dot products on average. A narrower vector loses only precision.
type projector struct {
	shape        base.Shape
	signs        []float32
	row, columns []float32 // room for one vector, and for the sum of a document's
}

func newProjector(shape base.Shape) projector {
	width := shape.CLS
	if width == 0 {
		width = shape.BOW
	}
	signs := make([]float32, width)
	for i := range signs {
		signs[i] = float32(segment.Mix(segment.Mix(uint64(i)+1))>>32&2) - 1
	}
	return projector{shape, signs, make([]float32, width), make([]float32, width)}
}

func (k projector) direction(rec stack.Record, doc base.Document) direction {
	rows := doc.CLS
	if k.shape.CLS == 0 {
		rows = doc.BOW
	}
	row, columns := k.row, k.columns[:len(k.row)]
	clear(columns)
	for ; len(rows) > 0; rows = rows[len(row):] {
		half.Widen(row, view.Bytes(rows))
		for i, value := range row {
			columns[i] += value
		}
	}
	var sum vector
	for i, sign := range k.signs {
		sum[i%directionWidth] += sign * columns[i]
	}
	var largest float32
	for _, value := range sum {
		largest = max(largest, value, -value)
	}
	s := direction{Record: rec}
	if largest == 0 {
		return s
	}
	var squares float64
	for i, value := range sum {
		rounded := math.RoundToEven(float64(value / largest * math.MaxInt8))
		s.values[i] = int8(rounded)
		squares += rounded * rounded
	}
	s.scale = float32(1 / math.Sqrt(squares))
	return s
}

func (s *direction) dot(v *vector) float32 {
	var a, b, c, d float32 // separate sums do not wait for each other
	for i := 0; i < directionWidth-3; i += 4 {
		a += float32(s.values[i]) * v[i]
		b += float32(s.values[i+1]) * v[i+1]
		c += float32(s.values[i+2]) * v[i+2]
		d += float32(s.values[i+3]) * v[i+3]
	}
	return (a + b + c + d) * s.scale
}

func (v *vector) add(s *direction, weight float32) {
	weight *= s.scale
	for i, value := range &s.values {
		v[i] += weight * float32(value)
	}
}
