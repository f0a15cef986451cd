package codec

import (
	"github.com/gdsembed/gdsembed/internal/half"
	"golang.org/x/sys/cpu"
)

const (
	vectorFloats = 8
	vectorLevels = 16
)

// unpackTables are the constants of unpackAVX2, which makes 16 levels at a time.
type unpackTables struct {
	spread      [vectorLevels][2]byte // which byte of the codes each level comes from, put in its high byte
	multipliers [vectorLevels]uint16  // that shift its code to the top
	levels      [2][16]int8
}

func newUnpackTables(e Encoding) (t unpackTables) {
	const zero = 0x80 // as a shuffle's index
	for i := range vectorLevels {
		bit := i * e.Bits
		t.spread[i] = [2]byte{zero, byte(bit / 8)}
		t.multipliers[i] = 1 << (8 - e.Bits - bit%8)
	}
	copy(t.levels[0][:], e.Levels)
	t.levels[1] = t.levels[0]
	return t
}

// unpackVectors returns how many of the levels it has set.
func (c *Codec) unpackVectors(levels []int16, codes []byte) int {
	n := len(levels) &^ (vectorLevels - 1)
	switch {
	case !cpu.X86.HasAVX2 || n == 0:
		return 0
	case c.Bits == 8:
		unpackBytesAVX2(levels[:n], codes)
	default:
		unpackAVX2(levels[:n], codes, c.Bits, &c.unpackTables)
	}
	return n
}

func hadamard(block []float32) {
	if !cpu.X86.HasAVX2 || len(block) < vectorFloats {
		hadamardPortable(block)
		return
	}
	hadamardAVX2(block)
}

func multiply(values, factors []float32) {
	if !cpu.X86.HasAVX2 || len(factors) < vectorFloats {
		multiplyPortable(values, factors)
		return
	}
	multiplyAVX2(values, factors)
}

func scaleAndShift(values, shifts []float32, scale float32) {
	n := 0
	if cpu.X86.HasAVX2 && len(shifts) >= vectorFloats {
		n = len(shifts) &^ (vectorFloats - 1)
		scaleAndShiftAVX2(values, shifts[:n], scale, half.Max)
	}
	scaleAndShiftPortable(values[n:], shifts[n:], scale)
}

//go:noescape
func unpackBytesAVX2(levels []int16, codes []byte)

//go:noescape
func unpackAVX2(levels []int16, codes []byte, bits int, tables *unpackTables)

//go:noescape
func hadamardAVX2(block []float32)

//go:noescape
func multiplyAVX2(values, factors []float32)

//go:noescape
func scaleAndShiftAVX2(values, shifts []float32, scale, limit float32)
