// Package half converts runs of values between fp16 and float32, eight at a time where the
// processor can.
package half

import (
	"encoding/binary"

	"github.com/x448/float16"
)

// Bytes is the size of an fp16 value.
const Bytes = 2

// Max is the largest finite fp16 value.
const Max = 65504

// Widen converts the first len(dst) values of src, which is little-endian fp16 at any alignment.
func Widen(dst []float32, src []byte) {
	done := widenVectors(dst, src[:len(dst)*Bytes])
	for i := done; i < len(dst); i++ {
		dst[i] = At(src, i)
	}
}

// At returns one value of little-endian fp16.
func At(values []byte, i int) float32 {
	return float16.Frombits(binary.LittleEndian.Uint16(values[i*Bytes:])).Float32()
}

// Narrow converts src to the start of dst, rounding to nearest even.
func Narrow(dst []float16.Float16, src []float32) {
	done := narrowVectors(dst[:len(src)], src)
	for i := done; i < len(src); i++ {
		dst[i] = float16.Fromfloat32(src[i])
	}
}
