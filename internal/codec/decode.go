package codec

import (
	"encoding/binary"
	"slices"

	"github.com/gdsembed/gdsembed/internal/half"
	"github.com/gdsembed/gdsembed/internal/view"
	"github.com/x448/float16"
)

// Decode fills tokens from their stored bytes. Values stop at fp16's largest. Every processor, and
// the GPU's kernel, gives the same bits.
func (c *Codec) Decode(tokens []float16.Float16, stored []byte, s *Scratch) {
	if !c.Lossy() {
		copy(view.Bytes(tokens), stored)
		return
	}
	s.reserve(c.Width)
	s.levels = slices.Grow(s.levels[:0], c.PaddedWidth())[:c.PaddedWidth()]
	codes, scales := c.Split(stored)
	for i := range len(scales) / half.Bytes {
		c.Unpack(s.levels, codes[i*c.CodeBytes:][:c.CodeBytes])
		for j := range s.values {
			s.values[j] = float32(s.levels[j])
		}
		c.Rotation.undo(s.values)
		scale := binary.LittleEndian.Uint16(scales[i*half.Bytes:])
		centre := c.zeros
		if scale&centredBit != 0 {
			centre = c.Centre
		}
		scaleAndShift(s.values, centre, float16.Frombits(scale&^centredBit).Float32()*c.Unit)
		half.Narrow(tokens[i*c.Width:], s.values)
	}
}

func scaleAndShiftPortable(values, shifts []float32, scale float32) {
	for i, shift := range shifts {
		// The conversion keeps the compiler from fusing the two operations, which would round differently.
		values[i] = min(max(float32(values[i]*scale)+shift, -half.Max), half.Max)
	}
}

// PaddedWidth is the number of codes in a row. It is even, and the codes beyond Width mean nothing.
func (c *Codec) PaddedWidth() int { return c.CodeBytes * 8 / c.Bits }

// Unpack decodes each row of codes into levels.
func (c *Codec) Unpack(levels []int16, codes []byte) {
	levels = levels[:len(codes)*8/c.Bits]
	c.unpackPortable(levels, codes, c.unpackVectors(levels, codes))
}

func (c *Codec) unpackPortable(levels []int16, codes []byte, from int) {
	mask := byte(1<<c.Bits - 1)
	for i := from; i < len(levels); i++ {
		bit := i * c.Bits
		levels[i] = int16(c.Levels[codes[bit/8]>>(bit%8)&mask])
	}
}
