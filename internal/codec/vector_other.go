//go:build !amd64 && !arm64

package codec

type unpackTables struct{}

func newUnpackTables(Encoding) (t unpackTables) { return t }

func (*Codec) unpackVectors([]int16, []byte) int { return 0 }

func hadamard(block []float32) { hadamardPortable(block) }

func multiply(values, factors []float32) { multiplyPortable(values, factors) }

func scaleAndShift(values, shifts []float32, scale float32) {
	scaleAndShiftPortable(values, shifts, scale)
}
