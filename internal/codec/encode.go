package codec

import (
	"encoding/binary"
	"math"

	"github.com/gdsembed/gdsembed/internal/half"
	"github.com/gdsembed/gdsembed/internal/view"
	"github.com/x448/float16"
)

// centredBit is the sign bit of a scale.
const centredBit = 0x8000

// Encode fills stored, which has TokenBytes for each of the finite tokens.
func (c *Codec) Encode(stored []byte, tokens []float16.Float16, s *Scratch) {
	if !c.Lossy() {
		copy(stored, view.Bytes(tokens))
		return
	}
	s.reserve(c.Width)
	codes, scales := c.Split(stored)
	for i := range len(tokens) / c.Width {
		half.Widen(s.values, view.Bytes(tokens[i*c.Width:][:c.Width]))
		scale := c.encodeToken(codes[i*c.CodeBytes:][:c.CodeBytes], s)
		binary.LittleEndian.PutUint16(scales[i*half.Bytes:], scale)
	}
}

// encodeToken encodes s.values, and returns the bits of its scale.
func (c *Codec) encodeToken(codes []byte, s *Scratch) (scale uint16) {
	var plainSquares, centredSquares float32
	vector, centred, centre := s.values, s.centred[:len(s.values)], c.Centre[:len(s.values)]
	for i, value := range vector {
		centred[i] = value - centre[i]
		plainSquares += value * value
		centredSquares += centred[i] * centred[i]
	}
	if centredSquares < plainSquares {
		vector, scale = centred, centredBit
	}
	c.Rotation.Apply(vector)
	clear(codes)
	squares := min(plainSquares, centredSquares)
	switch {
	case squares == 0:
		return scale
	case c.Bits == 8:
		return scale | c.quantiseEvenly(codes, vector)
	}
	return scale | c.quantiseToLevels(codes, vector, squares)
}

// quantiseEvenly spreads the integers over the vector's range. The scale is rounded first, and
// upwards, so that its rounding costs nothing and no value is clipped.
func (c *Codec) quantiseEvenly(codes []byte, vector []float32) (scale uint16) {
	exact := min(Largest(vector)/(math.MaxInt8*c.Unit), half.Max)
	rounded := float16.Fromfloat32(exact)
	if rounded.Float32() < exact {
		rounded++
	}
	perStep := 1 / (rounded.Float32() * c.Unit)
	for i, value := range vector {
		const bias = 1 << 10 // makes the value positive, so that truncating rounds it
		nearest := int32(value*perStep+(bias+0.5)) - bias
		codes[i] = byte(min(max(nearest, -math.MaxInt8), math.MaxInt8))
	}
	return rounded.Bits()
}

// Largest returns the largest magnitude among finite values.
func Largest(values []float32) float32 {
	var largest uint32
	for _, bits := range view.As[uint32](view.Bytes(values)) {
		largest = max(largest, bits&math.MaxInt32) // the bits of magnitudes are in their order
	}
	return math.Float32frombits(largest)
}

// gridSteps is how finely quantiseToLevels measures a magnitude: in halves of a level, which is
// where the boundaries between levels lie.
const gridSteps = 2

// quantiseToLevels takes the nearest level to each component, for a Gaussian of the vector's own
// spread. The scale then gives the decoded vector the same length.
func (c *Codec) quantiseToLevels(codes []byte, vector []float32, squares float32) (scale uint16) {
	spread := float32(math.Sqrt(float64(squares) / float64(c.Width)))
	perStep := gridSteps / (spread * c.gaussianStep)
	bits, signShift := uint(c.Bits), uint(c.Bits-1)
	var levelSquares int32
	for first, perByte := 0, 8/c.Bits; first < len(vector); first += perByte {
		var packed uint32
		for i, value := range vector[first:min(first+perByte, len(vector))] {
			word := math.Float32bits(value)
			steps := uint32(math.Float32frombits(word&math.MaxInt32) * perStep)
			nearest := c.nearest[min(steps, uint32(len(c.nearest)-1))]
			levelSquares += int32(nearest.square)
			packed |= (uint32(nearest.code) | word>>31<<(signShift&7)) << (uint(i) * bits & 7)
		}
		codes[uint(first)*bits/8] = byte(packed)
	}
	exact := math.Sqrt(float64(squares)/float64(levelSquares)) / float64(c.Unit)
	return float16.Fromfloat32(float32(min(exact, half.Max))).Bits()
}

// nearestTable has the nearest magnitude to each step of the grid.
type nearestTable [64]struct{ code, square int16 }

func newNearestTable(levels []int8) (table nearestTable) {
	magnitudes, code := levels[:len(levels)/2], 0
	for step := range table {
		if code+1 < len(magnitudes) && step >= int(magnitudes[code]+magnitudes[code+1])*gridSteps/2 {
			code++
		}
		table[step].code, table[step].square = int16(code), int16(magnitudes[code])*int16(magnitudes[code])
	}
	return table
}
