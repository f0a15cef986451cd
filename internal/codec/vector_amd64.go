package codec

import "golang.org/x/sys/cpu"

const vectorFloats = 8

var hasVectors = cpu.X86.HasAVX2

// unpackTables are the constants of unpackAssembly.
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
