package main

// #include "private.h"
import "C"

import (
	"bytes"
	"encoding/json"
	"strings"
	"time"
	"unsafe"

	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/base"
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

// nameEnd follows each string id in a buffer. No id can contain it.
const nameEnd = "\x00"

func keysOf(given *C.ids_in) (base.Keys, error) {
	if given == nil {
		return base.Keys{}, nil
	}
	data := bytesOf(&given.buffer)
	if given.strings == 0 {
		if err := base.CheckCount(len(data) / view.Size[int64]()); err != nil {
			return base.Keys{}, err
		}
		return base.Keys{Numbers: copyIn[int64](&given.buffer)}, nil
	}
	count := bytes.Count(data, []byte(nameEnd))
	if err := base.CheckCount(count); err != nil {
		return base.Keys{}, err
	}
	names := strings.Split(string(data), nameEnd)
	if names[len(names)-1] != "" {
		return base.Keys{}, invalid.Errorf("the last string id does not end with a zero byte")
	}
	return base.Keys{Names: names[:len(names)-1]}, nil
}

// vectorsOf returns vectors whose values are still in the caller's memory.
func vectorsOf(v *C.vectors_in) base.Vectors {
	if v == nil {
		return base.Vectors{}
	}
	matrix := func(m *C.gds_matrix) base.Matrix {
		return base.Matrix{Values: bytesOf(&m.values), Width: int(m.width), Half: m.half != 0}
	}
	return base.Vectors{CLS: matrix(&v.cls), BOW: matrix(&v.bow), Lengths: copyIn[int32](&v.lengths)}
}

func orderOf(cluster bool) index.Order {
	if cluster {
		return index.OrderCluster
	}
	return index.OrderGiven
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
