package main

// #include "private.h"
import "C"

import (
	"cmp"
	"context"
	"errors"

	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/half"
	"github.com/gdsembed/gdsembed/internal/invalid"
)

//export gds_read
func gds_read(out *C.gds_call, handle C.gds_handle, given *C.ids_in, how C.int32_t) C.gds_status {
	return onIDs(out, handle, given, func(c *call, e *engine, keys base.Keys) (err error) {
		var batch *gds.Batch
		switch how {
		case C.GDS_READ_PACKED, C.GDS_READ_PADDED:
			batch, err = e.ReadKeys(c.ctx, keys, how == C.GDS_READ_PADDED)
		case C.GDS_READ_NO_EVICT:
			batch, err = c.readKnown(e, keys, e.Cache().ReadNoEvict)
		case C.GDS_READ_CACHE_LOOKUP:
			batch, err = c.readKnown(e, keys, e.Cache().Lookup)
		case C.GDS_READ_CACHE_QUERY:
			batch, err = c.readCached(e, keys)
		default:
			err = invalid.Errorf("%d is not one of the GDS_READ constants", how)
		}
		if err != nil {
			return err
		}
		return c.setBatch(e, batch, how == C.GDS_READ_PADDED)
	})
}

func (c *call) readKnown(e *engine, keys base.Keys, read func(context.Context, []int64) (*gds.Batch, error)) (*gds.Batch, error) {
	numbers, err := e.KnownNumbers(keys)
	if err != nil {
		return nil, err
	}
	return read(c.ctx, numbers)
}

// readCached returns the documents that are cached, and flags their keys.
func (c *call) readCached(e *engine, keys base.Keys) (*gds.Batch, error) {
	numbers, err := e.Numbers(keys)
	if err != nil {
		return nil, err
	}
	batch, _, err := e.Cache().Query(c.ctx, numbers)
	if err != nil {
		return nil, err
	}
	cached := batch.IDs // in the order of numbers
	for _, number := range numbers {
		hit := len(cached) > 0 && cached[0] == number
		if hit {
			cached = cached[1:]
		}
		c.flags = append(c.flags, hit)
	}
	return batch, nil
}

// setBatch makes tensors that own the batch's memory.
func (r *result) setBatch(e *engine, batch *gds.Batch, padded bool) error {
	r.lengths = batch.Lengths
	documents, width := int64(len(batch.Lengths)), int64(e.Schema().Shape.BOW)
	var clsErr, bowErr error
	if e.Schema().Shape.CLS > 0 {
		r.cls, clsErr = export(e.Device(), batch.CLS, fp16, documents, int64(e.Schema().Shape.CLS))
	}
	if width > 0 && padded {
		r.bow, bowErr = export(e.Device(), batch.BOW, fp16, documents, int64(batch.PadTo), width)
	} else if width > 0 {
		r.bow, bowErr = export(e.Device(), batch.BOW, fp16, batch.BOW.Size()/half.Bytes/width, width)
	}
	return errors.Join(clsErr, bowErr)
}

//export gds_lengths
func gds_lengths(out *C.gds_call, handle C.gds_handle, given *C.ids_in) C.gds_status {
	return onIDs(out, handle, given, func(c *call, e *engine, keys base.Keys) error {
		found, err := e.Get(c.ctx, &base.Lookup{Keys: keys, LengthsOnly: true})
		c.lengths = found.Lengths
		return err
	})
}

//export gds_read_into
func gds_read_into(out *C.gds_call, handle C.gds_handle, given *C.ids_in, clsTensor, bowTensor *C.tensor_in) C.gds_status {
	return onKnown(out, handle, given, func(c *call, e *engine, ids []int64) error {
		cls, clsErr := borrowRows(clsTensor, "cls", e.Schema().Shape.CLS, fp16)
		bow, bowErr := borrowRows(bowTensor, "bow", e.Schema().Shape.BOW, fp16)
		if err := cmp.Or(clsErr, bowErr); err != nil {
			return err
		}
		into := gds.Matrices{CLS: cls.Data, BOW: bow.Data}
		if len(bow.Shape) == 3 {
			into.PadTo = int(bow.Shape[1])
		}
		err := e.ReadInto(c.ctx, ids, &into)
		c.lengths = into.Lengths
		return err
	})
}
