package main

// #include "private.h"
import "C"

import (
	"encoding/json"
	"strings"
	"time"
	"unsafe"

	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/flat"
	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/internal/view"
)

// bytesOf returns the caller's memory itself.
func bytesOf(b *C.buffer_in) []byte {
	if b == nil || b.data == nil || b.bytes <= 0 {
		return nil
	}
	return unsafe.Slice((*byte)(b.data), b.bytes)
}

// copyIn copies numbers that the engine relies on after checking them, since another of the caller's
// threads could change them in between.
func copyIn[T any](b *C.buffer_in) []T {
	values := make([]T, len(bytesOf(b))/view.Size[T]())
	copy(view.Bytes(values), bytesOf(b))
	return values
}

func idsOf(given *C.ids_in) (ids flat.IDs, err error) {
	switch {
	case given == nil:
	case given.strings != 0:
		ids.Names, err = flat.SplitNames(string(bytesOf(&given.buffer)))
	case int(given.buffer.bytes) > gds.MaxIDs*view.Size[int64]():
		err = invalid.Errorf("%d ids in one call, and the limit is %d", int(given.buffer.bytes)/view.Size[int64](), gds.MaxIDs)
	default:
		ids.Numbers = copyIn[int64](&given.buffer)
	}
	return ids, err
}

func vectorsOf(v *C.vectors_in) flat.Vectors {
	if v == nil {
		return flat.Vectors{}
	}
	matrix := func(m *C.gds_matrix) flat.Matrix {
		return flat.Matrix{Values: bytesOf(&m.values), Width: int(m.width), Half: m.half != 0}
	}
	return flat.Vectors{CLS: matrix(&v.cls), BOW: matrix(&v.bow), Lengths: copyIn[int32](&v.lengths)}
}

func rerankOptions(s *C.scoring_in) gds.RerankOptions {
	return gds.RerankOptions{
		TopK: int(s.top_k), CLSWeight: new(float32(s.cls_weight)), Depth: int(s.depth),
		SkipMissing: s.skip_missing != 0, Shortlist: int(s.shortlist),
	}
}

func parseOptions(text *C.text_in, options any) error {
	decoder := json.NewDecoder(strings.NewReader(C.GoString(text)))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(options); err != nil {
		return invalid.Errorf("options: %w", err)
	}
	return nil
}

// writeWait converts the option write_wait, where null is no limit and 0 is no waiting.
func writeWait(limit *seconds) time.Duration {
	switch {
	case limit == nil:
		return 0
	case limit.duration() <= 0:
		return index.NoWait
	}
	return limit.duration()
}

// seconds is a time in JSON.
type seconds float64

func (s seconds) duration() time.Duration {
	const century = 100 * 365 * 24 * 60 * 60 // a longer time could overflow
	return time.Duration(float64(min(s, century)) * float64(time.Second))
}
