package index

import (
	"math"

	"github.com/x448/float16"
)

const sketchWidth = 128

// sketch is a record with the direction of its document: values times scale is a unit vector.
// Sketches are moved about whole, so that clustering sweeps their file in order.
type sketch struct {
	record
	scale  float32
	values [sketchWidth]int8
}

type vector [sketchWidth]float32

// sketcher folds a wider vector onto sketchWidth values with fixed random signs, which preserves
// dot products on average. A narrower vector loses only precision.
type sketcher struct {
	shape Shape
	signs []float32
}

func newSketcher(shape Shape) sketcher {
	width := shape.CLS
	if width == 0 {
		width = shape.BOW
	}
	signs := make([]float32, width)
	for i := range signs {
		signs[i] = float32(mix(mix(uint64(i)+1))>>32&2) - 1
	}
	return sketcher{shape, signs}
}

func (k sketcher) sketch(rec record, doc Document) sketch {
	rows := doc.CLS
	if k.shape.CLS == 0 {
		rows = doc.BOW
	}
	var sum vector
	for ; len(rows) > 0; rows = rows[len(k.signs):] {
		for i, sign := range k.signs {
			sum[i%sketchWidth] += sign * widen(rows[i])
		}
	}
	var largest float32
	for _, value := range sum {
		largest = max(largest, value, -value)
	}
	s := sketch{record: rec}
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

func (s *sketch) dot(v *vector) float32 {
	var a, b, c, d float32 // separate sums do not wait for each other
	for i := 0; i < sketchWidth-3; i += 4 {
		a += float32(s.values[i]) * v[i]
		b += float32(s.values[i+1]) * v[i+1]
		c += float32(s.values[i+2]) * v[i+2]
		d += float32(s.values[i+3]) * v[i+3]
	}
	return (a + b + c + d) * s.scale
}

func (v *vector) add(s *sketch, weight float32) {
	weight *= s.scale
	for i, value := range &s.values {
		v[i] += weight * float32(value)
	}
}
