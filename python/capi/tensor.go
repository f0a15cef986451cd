package main

// #include "private.h"
import "C"

import (
	"errors"
	"fmt"
	"slices"
	"unsafe"

	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/parse"
)

// DLPack's numbers for kinds of memory.
const (
	onHost       = 1
	onGPU        = 2
	onPinnedHost = 3
)

// valueType is DLPack's description of an element.
type valueType struct{ code, bits uint8 }

const floatCode = 2

var fp16, fp32 = valueType{floatCode, 16}, valueType{floatCode, 32}

// export makes a tensor that owns a buffer.
func export(dev *device.Device, buffer device.Buffer, values valueType, shape ...int64) (*C.gds_tensor, error) {
	owner := register(&memory{dev, buffer})
	t := C.new_tensor(owner, (*C.int64_t)(&shape[0]), C.int32_t(len(shape)))
	if t == nil {
		objects.Delete(owner)
		return nil, errors.Join(device.ErrOutOfMemory, buffer.Free())
	}
	*(*uintptr)(unsafe.Pointer(&t.data)) = buffer.Ptr() // a GPU's address is no pointer to Go
	t.type_code, t.type_bits, t.device_type = C.uint8_t(values.code), C.uint8_t(values.bits), onHost
	if dev.IsGPU() {
		t.device_type, t.device_id = onGPU, C.int32_t(dev.Ordinal())
	}
	return t, nil
}

//export gds_private_release
func gds_private_release(owner C.gds_handle) {
	if object, found := objects.LoadAndDelete(owner); found {
		object.(*memory).release()
	}
}

// borrowed is the caller's tensor.
type borrowed struct {
	parse.Tensor
	values valueType
	home   *home
}

// borrow describes the caller's tensor, once the work that was queued on it has finished.
func borrow(t *C.tensor_in, name string) (b borrowed, err error) {
	if t == nil || t.ndim < 2 || t.ndim > C.MOST_DIMENSIONS || t.type_lanes != 1 {
		return b, invalid.Errorf("%s must be a tensor of 2 or 3 dimensions", name)
	}
	b.values, b.ElemSize = valueType{uint8(t.type_code), uint8(t.type_bits)}, int(t.type_bits)/8
	b.Shape = slices.Clone(unsafe.Slice((*int64)(t.shape), t.ndim))
	b.Strides = denseStrides(b.Shape)
	if t.strides != nil {
		copy(b.Strides, unsafe.Slice((*int64)(t.strides), t.ndim))
	}
	size, ok := b.span()
	if !ok || size > 0 && t.data == nil {
		return b, invalid.Errorf("%s has shape %v and strides %v: it must have memory, and no negative stride", name, b.Shape, b.Strides)
	}
	start := unsafe.Add(t.data, t.byte_offset)
	switch t.device_type {
	case onHost, onPinnedHost:
		b.Data = device.HostBuffer(unsafe.Slice((*byte)(start), size))
		b.home, err = homeOn("cpu")
		return b, err
	case onGPU:
		if b.home, err = homeOn(fmt.Sprint("cuda:", t.device_id)); err != nil {
			return b, err
		}
		b.Data, err = b.home.Wrap(uintptr(start), size)
		return b, errors.Join(err, b.home.Wait())
	}
	return b, invalid.Errorf("%s is neither on the host nor on a CUDA GPU", name)
}

func denseStrides(shape []int64) []int64 {
	strides := slices.Repeat([]int64{1}, len(shape))
	for i := len(shape) - 2; i >= 0; i-- {
		strides[i] = strides[i+1] * shape[i+1]
	}
	return strides
}

// span is the number of bytes from the first element to the end of the last.
func (b borrowed) span() (bytes int64, ok bool) {
	if slices.Contains(b.Shape, 0) {
		return 0, true
	}
	last := int64(0)
	for i, size := range b.Shape {
		if size < 0 || size > 1 && b.Strides[i] < 0 {
			return 0, false
		}
		last += (size - 1) * b.Strides[i]
	}
	return (last + 1) * int64(b.ElemSize), true
}

func (b borrowed) dense() bool {
	for i, stride := range denseStrides(b.Shape) {
		if b.Shape[i] > 1 && b.Strides[i] != stride {
			return b.Data.Size() == 0
		}
	}
	return true
}

// borrowRows is borrow for dense rows of a width and a type. With a width of 0, there must be no tensor.
func borrowRows(t *C.tensor_in, name string, width int, values valueType) (borrowed, error) {
	if width == 0 {
		if t != nil {
			return borrowed{}, invalid.Errorf("the store has no %s", name)
		}
		return borrowed{}, nil
	}
	b, err := borrow(t, name)
	if err == nil && (b.values != values || !b.dense() || b.Shape[len(b.Shape)-1] != int64(width)) {
		err = invalid.Errorf("%s must be contiguous float%d of width %d; it has %d-bit values, shape %v and strides %v", name, values.bits, width, b.values.bits, b.Shape, b.Strides)
	}
	return b, err
}

//export gds_download
func gds_download(out *C.gds_call, t *C.tensor_in, destination unsafe.Pointer, bytes C.int64_t) C.gds_status {
	return start(out, func(*call) error {
		b, err := borrow(t, "the tensor")
		if err != nil {
			return err
		}
		if !b.dense() {
			return invalid.Errorf("the tensor is not contiguous")
		}
		return b.Data.Download(unsafe.Slice((*byte)(destination), bytes))
	})
}
