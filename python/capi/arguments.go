package main

// #include "private.h"
import "C"

import (
	"bytes"
	"strings"
	"unsafe"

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
