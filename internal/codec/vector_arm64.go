package codec

// Every arm64 processor has NEON.
const (
	vectorFloats = 4
	hasVectors   = true
)

// unpackTables are the constants of unpackAssembly.
type unpackTables struct {
	spread [vectorLevels]byte // which byte of the codes each level comes from
	shifts [vectorLevels]int8 // to the left, which bring its code to the top of the byte
	levels [16]int8
}

func newUnpackTables(e Encoding) (t unpackTables) {
	for i := range vectorLevels {
		bit := i * e.Bits
		t.spread[i], t.shifts[i] = byte(bit/8), int8(8-e.Bits-bit%8)
	}
	copy(t.levels[:], e.Levels)
	return t
}
