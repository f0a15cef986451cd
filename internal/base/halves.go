package base

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/gdsembed/gdsembed/internal/half"
	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/internal/view"
	"github.com/x448/float16"
)

// FirstNonFinite returns the position of the first NaN or infinity, or -1.
func FirstNonFinite(values []float16.Float16) int {
	// Four values to a word: adding one to an exponent of all ones carries into the sign bit.
	const exponents, ones, signs = 0x7c007c007c007c00, 0x0400040004000400, 0x8000800080008000
	carries := func(word []byte) uint64 { return binary.LittleEndian.Uint64(word)&exponents + ones }
	data, finite := view.Bytes(values), 0
	for ; finite+32 <= len(data); finite += 32 {
		words := (*[32]byte)(data[finite:])
		if (carries(words[:])|carries(words[8:])|carries(words[16:])|carries(words[24:]))&signs != 0 {
			break
		}
	}
	for i := finite / half.Bytes; i < len(values); i++ {
		if !values[i].IsFinite() {
			return i
		}
	}
	return -1
}

// Halves appends src to dst as fp16, rounding to nearest even as NumPy does. At a NaN, an infinity or a
// value beyond fp16 it returns ErrInvalid, and has appended only the earlier values.
func Halves[F float32 | float64](dst []float16.Float16, src []F) ([]float16.Float16, error) {
	if singles, ok := any(src).([]float32); ok {
		start := len(dst)
		dst = slices.Grow(dst, len(src))[:start+len(src)]
		half.Narrow(dst[start:], singles)
		if i := FirstNonFinite(dst[start:]); i >= 0 {
			return dst[:start+i], errBeyondHalf(i, src[i])
		}
		return dst, nil
	}
	for i, value := range src {
		single := float32(value)
		if F(single) != value {
			single = roundToOdd(float64(value))
		}
		rounded := float16.Fromfloat32(single)
		if !rounded.IsFinite() {
			return dst, errBeyondHalf(i, value)
		}
		dst = append(dst, rounded)
	}
	return dst, nil
}

func errBeyondHalf[F float32 | float64](i int, value F) error {
	return invalid.Errorf("value %d is %v, expected a finite number within fp16's range of ±65504", i, value)
}

// roundToOdd narrows a value that float32 cannot hold. It truncates and sets the last bit, so that
// the result never looks like an exact tie to the rounding that follows.
func roundToOdd(value float64) float32 {
	single := float32(value)
	bits := math.Float32bits(single)
	if math.Abs(float64(single)) > math.Abs(value) {
		bits--
	}
	return math.Float32frombits(bits | 1)
}
