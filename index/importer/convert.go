package importer

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"github.com/x448/float16"

	"github.com/gdsembed/gdsembed/index/importer/internal/tensor"
	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/view"
)

// converter turns little-endian floats into halves, in buffers that it reuses.
type converter struct {
	halves  []float16.Float16
	singles []float32
	doubles []float64
}

// valueError is a value that fp16 cannot hold.
type valueError struct {
	vector, component int
	value             float64
}

func (e *valueError) Error() string {
	return fmt.Sprintf("component %d is %g; expected a finite number within fp16's ±65504", e.component, e.value)
}

// convert takes vectors of the given width. The halves are valid until the next call.
func (c *converter) convert(t tensor.Type, raw []byte, width int) ([]float16.Float16, *valueError) {
	n := len(raw) / t.Size
	// Each case stops at the first value that fp16 cannot hold, so c.halves is then too short.
	switch {
	case t.Kind == tensor.BFloat:
		c.singles = resize(c.singles, n)
		for i := range c.singles {
			c.singles[i] = math.Float32frombits(uint32(binary.LittleEndian.Uint16(raw[2*i:])) << 16)
		}
		c.halves, _ = base.Halves(c.halves[:0], c.singles)
	case t.Size == 2:
		c.halves = resize(c.halves, n)
		copy(view.Bytes(c.halves), raw)
		if i := base.FirstNonFinite(c.halves); i >= 0 {
			c.halves = c.halves[:i]
		}
	case t.Size == 4:
		c.singles = resize(c.singles, n)
		copy(view.Bytes(c.singles), raw)
		c.halves, _ = base.Halves(c.halves[:0], c.singles)
	default:
		c.doubles = resize(c.doubles, n)
		copy(view.Bytes(c.doubles), raw)
		c.halves, _ = base.Halves(c.halves[:0], c.doubles)
	}
	if i := len(c.halves); i < n {
		return nil, &valueError{i / width, i % width, t.Float(raw[i*t.Size:])}
	}
	return c.halves, nil
}

func resize[T any](s []T, n int) []T { return slices.Grow(s[:0], n)[:n] }
