package importer

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"github.com/x448/float16"

	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/index/importer/internal/tensor"
	"github.com/gdsembed/gdsembed/internal/view"
)

// converter turns little-endian floats into halves, in buffers that it reuses.
type converter struct {
	halves  []float16.Float16
	singles []float32
	doubles []float64
}

// convert returns ok false if some value is not finite in fp16.
func (c *converter) convert(t tensor.Type, raw []byte) (halves []float16.Float16, ok bool) {
	n := len(raw) / t.Size
	var err error
	switch {
	case t.Kind == tensor.BFloat:
		c.singles = resize(c.singles, n)
		for i := range c.singles {
			c.singles[i] = math.Float32frombits(uint32(binary.LittleEndian.Uint16(raw[2*i:])) << 16)
		}
		c.halves, err = index.Halves(c.halves[:0], c.singles)
	case t.Size == 2:
		c.halves = resize(c.halves, n)
		copy(view.Bytes(c.halves), raw)
		return c.halves, allFinite(raw)
	case t.Size == 4:
		c.singles = resize(c.singles, n)
		copy(view.Bytes(c.singles), raw)
		c.halves, err = index.Halves(c.halves[:0], c.singles)
	default:
		c.doubles = resize(c.doubles, n)
		copy(view.Bytes(c.doubles), raw)
		c.halves, err = index.Halves(c.halves[:0], c.doubles)
	}
	return c.halves, err == nil
}

// culprit finds the value for which convert failed, in vectors of that width.
func (c *converter) culprit(t tensor.Type, raw []byte, width int) (vector int, err error) {
	i := 0
	for ; (i+1)*t.Size < len(raw); i++ {
		if _, ok := c.convert(t, raw[i*t.Size:][:t.Size]); !ok {
			break
		}
	}
	return i / width, fmt.Errorf("component %d is %g; expected a finite number within fp16's ±65504", i%width, t.Float(raw[i*t.Size:]))
}

// allFinite tests four halves at once: adding one to an exponent carries into
// the sign bit only if the exponent is all ones.
func allFinite(raw []byte) bool {
	const exponents, ones, signs = 0x7c007c007c007c00, 0x0400040004000400, 0x8000800080008000
	var carries uint64
	for ; len(raw) >= 8; raw = raw[8:] {
		carries |= binary.LittleEndian.Uint64(raw)&exponents + ones
	}
	var tail [8]byte
	copy(tail[:], raw)
	carries |= binary.LittleEndian.Uint64(tail[:])&exponents + ones
	return carries&signs == 0
}

func resize[T any](s []T, n int) []T { return slices.Grow(s[:0], n)[:n] }
