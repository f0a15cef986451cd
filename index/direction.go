package index

import (
	"math"

	"github.com/x448/float16"
)

const directionWidth = 128

// direction is a record with the way that its document points: values times scale is a unit vector.
// Directions are moved about whole, so that clustering sweeps their file in order.
type direction struct {
	record
	scale  float32
	values [directionWidth]int8
}

type vector [directionWidth]float32

// projector folds a wider vector onto directionWidth values with fixed random signs, which preserves
// dot products on average. A narrower vector loses only precision.
type projector struct {
	shape Shape
	signs []float32
}

func newProjector(shape Shape) projector {
	width := shape.CLS
	if width == 0 {
		width = shape.BOW
	}
	signs := make([]float32, width)
	for i := range signs {
		signs[i] = float32(mix(mix(uint64(i)+1))>>32&2) - 1
	}
	return projector{shape, signs}
}

func (k projector) direction(rec record, doc Document) direction {
	rows := doc.CLS
	if k.shape.CLS == 0 {
		rows = doc.BOW
	}
	var sum vector
	for ; len(rows) > 0; rows = rows[len(k.signs):] {
		for i, sign := range k.signs {
			sum[i%directionWidth] += sign * widen(rows[i])
		}
	}
	var largest float32
	for _, value := range sum {
		largest = max(largest, value, -value)
	}
	s := direction{record: rec}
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

// widen is Float32 for finite values, without its branches: the bits move into place, and the
// multiplication corrects the exponent's bias.
func widen(h float16.Float16) float32 {
	return math.Float32frombits(uint32(h&0x8000)<<16|uint32(h&0x7fff)<<13) * 0x1p112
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
