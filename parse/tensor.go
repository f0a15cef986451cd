package parse

import (
	"fmt"
	"math/bits"
	"slices"

	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/internal/invalid"
)

// maxRowBytes bounds a tensor's last dimension, so that a kernel counts within a row in 32 bits.
const maxRowBytes = 1 << 30

// Tensor is a matrix, or a stack of matrices, in a buffer.
type Tensor struct {
	Data     device.Buffer
	ElemSize int // bytes: 2, 4 or 8
	Shape    []int64
	// Strides are the distances between neighbours in each dimension, in elements, as PyTorch
	// gives them. Nil means dense, with the last dimension contiguous.
	Strides []int64
}

// stack is a checked Tensor, as matrices of rows of elements. Its strides are in bytes.
type stack struct {
	data                            device.Buffer
	matrices, rows, width           int64
	matrixStride, rowStride, stride int64
	elemSize                        int64
	span                            int64 // bytes from the first element to the end of the last
}

func (t Tensor) asStack(dev *device.Device, rank int) (stack, error) {
	switch {
	case t.ElemSize != 2 && t.ElemSize != 4 && t.ElemSize != 8:
		return stack{}, invalid.Errorf("element size %d is not 2, 4 or 8", t.ElemSize)
	case len(t.Shape) != rank || t.Strides != nil && len(t.Strides) != rank:
		return stack{}, invalid.Errorf("shape %v with strides %v does not have %d dimensions", t.Shape, t.Strides, rank)
	case slices.Min(slices.Concat(t.Shape, t.Strides)) < 0:
		return stack{}, invalid.Errorf("shape %v or strides %v are negative", t.Shape, t.Strides)
	case t.Shape[rank-1] > maxRowBytes/int64(t.ElemSize):
		return stack{}, invalid.Errorf("shape %v has rows of more than 1 GiB", t.Shape)
	case t.Data.Ptr()%uintptr(t.ElemSize) != 0:
		return stack{}, invalid.Errorf("the data is not aligned to its %d-byte elements", t.ElemSize)
	}
	elemSize := int64(t.ElemSize)
	shape, strides := [3]int64{1}, [3]int64{}
	copy(shape[3-rank:], t.Shape)
	span, dense := elemSize, elemSize
	for d := 2; d >= 3-rank; d-- {
		strides[d] = dense
		if t.Strides != nil && shape[d] > 1 {
			strides[d] = product(t.Strides[d-3+rank], elemSize)
		}
		span += product(max(shape[d]-1, 0), strides[d])
		dense = product(dense, shape[d])
	}
	if slices.Contains(t.Shape, 0) {
		span = 0
	}
	if span > t.Data.Size() {
		return stack{}, invalid.Errorf("shape %v with strides %v needs %d bytes, and the buffer has %d", t.Shape, t.Strides, span, t.Data.Size())
	}
	return stack{t.Data, shape[0], shape[1], shape[2], strides[0], strides[1], strides[2], elemSize, span}, dev.Check(t.Data)
}

// checkPair checks a destination and a source of the given ranks against each other.
func checkPair(dev *device.Device, dst Tensor, dstRank int, src Tensor, srcRank int) (to, from stack, err error) {
	if to, err = dst.asStack(dev, dstRank); err != nil {
		return to, from, fmt.Errorf("destination: %w", err)
	}
	if from, err = src.asStack(dev, srcRank); err != nil {
		return to, from, fmt.Errorf("source: %w", err)
	}
	toStart, fromStart := int64(to.data.Ptr()), int64(from.data.Ptr())
	switch {
	case to.elemSize != from.elemSize:
		err = invalid.Errorf("the destination has %d-byte elements and the source %d-byte ones", to.elemSize, from.elemSize)
	case to.width != from.width || dstRank == srcRank && to.matrices != from.matrices:
		err = invalid.Errorf("the destination's shape %v does not match the source's %v", dst.Shape, src.Shape)
	case to.span > 0 && (to.stride != to.elemSize || to.rowStride != to.rowBytes() || to.matrices > 1 && to.matrixStride < to.rows*to.rowBytes()):
		err = invalid.Errorf("the destination's matrices must each be dense, but its strides are %v", dst.Strides)
	case min(to.span, from.span) > 0 && toStart < fromStart+from.span && fromStart < toStart+to.span:
		err = invalid.Errorf("the destination %v overlaps the source", dst.Shape)
	}
	return to, from, err
}

func (s *stack) rowBytes() int64 { return s.width * s.elemSize }

func (s *stack) offset(matrix, row int64) int64 { return matrix*s.matrixStride + row*s.rowStride }

// product multiplies sizes. It caps the result at a size that no buffer has, and that is small enough for
// a few results to be added without overflow.
func product(a, b int64) int64 {
	const huge = 1 << 60
	if high, low := bits.Mul64(uint64(a), uint64(b)); high == 0 && low < huge {
		return int64(low)
	}
	return huge
}
