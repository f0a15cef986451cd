package main

// #include "private.h"
import "C"

import (
	"cmp"
	"slices"

	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/parse"
)

// newLike allocates the call's result, with the type, device and width of a source.
func (c *call) newLike(source borrowed, leading ...int64) (parse.Tensor, error) {
	const largest = 1 << 46 // so that the size cannot overflow
	t := parse.Tensor{ElemSize: source.ElemSize, Shape: append(leading, source.Shape[len(source.Shape)-1])}
	bytes := int64(t.ElemSize)
	for _, size := range t.Shape {
		if size < 0 {
			return t, invalid.Errorf("the result would have shape %v", t.Shape)
		}
		if size > 0 && bytes > largest/size {
			return t, device.ErrOutOfMemory
		}
		bytes *= size
	}
	var err error
	if t.Data, err = source.home.pool.Alloc(bytes); err != nil {
		return t, err
	}
	c.bow, err = export(source.home.Device, t.Data, source.values, t.Shape...)
	return t, err
}

//export gds_pack
func gds_pack(out *C.gds_call, tensor *C.tensor_in, given *C.buffer_in) C.gds_status {
	return start(out, func(c *call) error {
		padded, err := borrow(tensor, "padded")
		if err != nil {
			return err
		}
		lengths, rows := copyIn[int32](given), int64(0)
		for _, length := range lengths {
			rows += min(int64(length), padded.Shape[1]) // Pack refuses a longer one
		}
		packed, err := c.newLike(padded, rows)
		if err != nil {
			return err
		}
		return padded.home.reshape(func(r *parse.Reshaper) error { return r.Pack(packed, padded.Tensor, lengths) })
	})
}

//export gds_pad
func gds_pad(out *C.gds_call, tensor *C.tensor_in, given *C.buffer_in, padTo C.int64_t) C.gds_status {
	return start(out, func(c *call) error {
		packed, err := borrow(tensor, "packed")
		if err != nil {
			return err
		}
		lengths := copyIn[int32](given)
		longest := min(int64(slices.Max(append(lengths, 0))), packed.Shape[0]) // Pad refuses a longer one
		padded, err := c.newLike(packed, int64(len(lengths)), cmp.Or(int64(padTo), longest))
		if err != nil {
			return err
		}
		return packed.home.reshape(func(r *parse.Reshaper) error { return r.Pad(padded, packed.Tensor, lengths) })
	})
}

//export gds_update
func gds_update(out *C.gds_call, residentTensor, rowsTensor *C.tensor_in, first C.int64_t, indices *C.buffer_in) C.gds_status {
	return start(out, func(*call) error {
		resident, residentErr := borrow(residentTensor, "resident")
		rows, rowsErr := borrow(rowsTensor, "rows")
		if err := cmp.Or(residentErr, rowsErr); err != nil {
			return err
		}
		if resident.values != rows.values {
			return invalid.Errorf("resident and rows have values of different types")
		}
		return resident.home.reshape(func(r *parse.Reshaper) error {
			if indices == nil {
				return r.Update(resident.Tensor, rows.Tensor, int64(first))
			}
			return r.UpdateAt(resident.Tensor, rows.Tensor, copyIn[int64](indices))
		})
	})
}
