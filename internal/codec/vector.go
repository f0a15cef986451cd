//go:build amd64 || arm64

package codec

import "github.com/gdsembed/gdsembed/internal/half"

// vectorLevels is how many levels the assembly unpacks at a time.
const vectorLevels = 16

// unpackVectors returns how many of the levels it has set.
func (c *Codec) unpackVectors(levels []int16, codes []byte) int {
	n := len(levels) &^ (vectorLevels - 1)
	switch {
	case !hasVectors || n == 0:
		return 0
	case c.Bits == 8:
		unpackBytesAssembly(levels[:n], codes)
	default:
		unpackAssembly(levels[:n], codes, c.Bits, &c.unpackTables)
	}
	return n
}

func hadamard(block []float32) {
	if !hasVectors || len(block) < vectorFloats {
		hadamardPortable(block)
		return
	}
	hadamardAssembly(block)
}

func multiply(values, factors []float32) {
	if !hasVectors || len(factors) < vectorFloats {
		multiplyPortable(values, factors)
		return
	}
	multiplyAssembly(values, factors)
}

func scaleAndShift(values, shifts []float32, scale float32) {
	n := 0
	if hasVectors && len(shifts) >= vectorFloats {
		n = len(shifts) &^ (vectorFloats - 1)
		scaleAndShiftAssembly(values, shifts[:n], scale, half.Max)
	}
	scaleAndShiftPortable(values[n:], shifts[n:], scale)
}

//go:noescape
func unpackBytesAssembly(levels []int16, codes []byte)

//go:noescape
func unpackAssembly(levels []int16, codes []byte, bits int, tables *unpackTables)

//go:noescape
func hadamardAssembly(block []float32)

//go:noescape
func multiplyAssembly(values, factors []float32)

//go:noescape
func scaleAndShiftAssembly(values, shifts []float32, scale, limit float32)
