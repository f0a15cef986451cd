package main

// #include "private.h"
import "C"

import (
	"cmp"
	"errors"
	"slices"

	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/invalid"
)

//export gds_cache_resize
func gds_cache_resize(out *C.gds_call, handle C.gds_handle, bytes C.int64_t) C.gds_status {
	return onEngine(out, handle, func(_ *call, e *engine) error { return e.Cache().Resize(int64(bytes)) })
}

//export gds_cache_clear
func gds_cache_clear(out *C.gds_call, handle C.gds_handle) C.gds_status {
	return onEngine(out, handle, func(_ *call, e *engine) error { return e.Cache().Clear() })
}

//export gds_cache_set_auto_bypass
func gds_cache_set_auto_bypass(out *C.gds_call, handle C.gds_handle, on C.int32_t) C.gds_status {
	return onEngine(out, handle, func(_ *call, e *engine) error { return e.Cache().SetAutoBypass(on != 0) })
}

//export gds_cache_reset_bypass
func gds_cache_reset_bypass(out *C.gds_call, handle C.gds_handle) C.gds_status {
	return onEngine(out, handle, func(_ *call, e *engine) error { return e.Cache().ResetBypass() })
}

// flagEach starts a call that gives a flag for each id, known or not.
func flagEach(out *C.gds_call, handle C.gds_handle, given *C.ids_in, flags func(*gds.Cache, []int64) ([]bool, error)) C.gds_status {
	return onIDs(out, handle, given, func(c *call, e *engine, keys base.Keys) error {
		numbers, err := e.Numbers(keys)
		if err != nil {
			return err
		}
		c.flags, err = flags(e.Cache(), numbers)
		return err
	})
}

//export gds_cache_contains
func gds_cache_contains(out *C.gds_call, handle C.gds_handle, given *C.ids_in) C.gds_status {
	return flagEach(out, handle, given, (*gds.Cache).Contains)
}

//export gds_cache_invalidate
func gds_cache_invalidate(out *C.gds_call, handle C.gds_handle, given *C.ids_in) C.gds_status {
	return flagEach(out, handle, given, (*gds.Cache).Invalidate)
}

// values returns documents with the engine's own numbers, which is how the cache knows them.
func (e *engine) values(numbers []int64, given *C.vectors_in) (docs []index.Document, err error) {
	puts := base.Mutation{Puts: base.Keys{Numbers: numbers}, Documents: vectorsOf(given)}
	err = puts.EachDocument(base.Schema{Shape: e.Schema().Shape}, func(_ int, doc index.Document) error {
		docs = append(docs, doc)
		return nil
	})
	return docs, err
}

//export gds_cache_prefill
func gds_cache_prefill(out *C.gds_call, handle C.gds_handle, given *C.ids_in, values *C.vectors_in, noEvict C.int32_t) C.gds_status {
	return onKnown(out, handle, given, func(c *call, e *engine, ids []int64) (err error) {
		options := gds.PrefillOptions{NoEvict: noEvict != 0}
		if values == nil {
			c.flags, err = e.Cache().Prefill(c.ctx, ids, options)
			return err
		}
		docs, err := e.values(ids, values)
		if err != nil {
			return err
		}
		c.flags, err = e.Cache().PrefillValues(docs, options)
		return err
	})
}

//export gds_cache_replace
func gds_cache_replace(out *C.gds_call, handle C.gds_handle, given *C.ids_in, values *C.vectors_in) C.gds_status {
	return onKnown(out, handle, given, func(_ *call, e *engine, ids []int64) error {
		docs, err := e.values(ids, values)
		if err != nil {
			return err
		}
		return e.Cache().Replace(docs)
	})
}

//export gds_cache_apply_gradient
func gds_cache_apply_gradient(out *C.gds_call, handle C.gds_handle, given *C.ids_in, clsTensor, bowTensor *C.tensor_in, rate C.float, skipMissing C.int32_t) C.gds_status {
	return onKnown(out, handle, given, func(c *call, e *engine, ids []int64) (err error) {
		cls, clsErr := borrowRows(clsTensor, "cls", e.Schema().Shape.CLS, fp32)
		bow, bowErr := borrowRows(bowTensor, "bow", e.Schema().Shape.BOW, fp32)
		if err := cmp.Or(clsErr, bowErr); err != nil {
			return err
		}
		if len(bow.Shape) == 3 {
			return invalid.Errorf("the gradient for bow must be packed, and has shape %v", bow.Shape)
		}
		gradient := gds.Gradient{CLS: cls.Data, BOW: bow.Data}
		if skipMissing == 0 {
			c.flags = slices.Repeat([]bool{true}, len(ids))
			return e.Cache().ApplyGradient(ids, gradient, float32(rate))
		}
		c.flags, err = e.Cache().TryGradient(ids, gradient, float32(rate))
		return errors.Join(err, e.Cache().Sync()) // the caller's tensors last no longer than the call
	})
}
