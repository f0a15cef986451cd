// Package spill has a list that moves to a scratch file as it grows.
package spill

import (
	"bytes"
	"context"
	"io"
	"iter"
	"slices"

	"github.com/gdsembed/gdsembed/internal/store/vfs"
	"github.com/gdsembed/gdsembed/internal/view"
	"golang.org/x/sys/unix"
)

// HeapBytes is how much of a spill stays on the heap. Tests lower it.
var HeapBytes = 1 << 20

// List is a list that moves to a scratch file when it grows, which keeps the heap flat at any
// number of documents. T must hold no pointers. All adding comes before any reading.
type List[T any] struct {
	Scratch func() (*vfs.File, error)
	Length  int
	tail    []T // the values that are not in the file
	file    *vfs.File
	mapped  vfs.Mapping
}

// Add appends values.
func (s *List[T]) Add(values ...T) error {
	s.tail = append(s.tail, values...)
	s.Length += len(values)
	if len(s.tail)*view.Size[T]() < HeapBytes {
		return nil
	}
	return s.flush()
}

func (s *List[T]) flush() (err error) {
	if s.file == nil {
		if s.file, err = s.Scratch(); err != nil {
			return err
		}
	}
	_, err = s.file.Write(view.Bytes(s.tail))
	s.tail = s.tail[:0]
	return err
}

// Slice returns the list for changing in place. It may be mapped, so it is used under vfs.Guard.
func (s *List[T]) Slice() (_ []T, err error) {
	if s.file == nil {
		return s.tail, nil
	}
	if s.mapped == nil {
		if err := s.flush(); err != nil {
			return nil, err
		}
		s.mapped, err = vfs.Map(s.file.OS(), int64(s.Length*view.Size[T]()), unix.PROT_READ|unix.PROT_WRITE)
	}
	return view.As[T](s.mapped), err
}

// Sort orders the list in place, unless ctx ends first.
func (s *List[T]) Sort(ctx context.Context, compare func(a, b T) int) error {
	values, err := s.Slice()
	if err != nil {
		return err
	}
	calls := 0
	return vfs.Guard(func() error {
		slices.SortFunc(values, func(a, b T) int {
			if calls++; calls%(1<<16) == 0 {
				err = ctx.Err()
			}
			if err != nil {
				return 0 // the sort runs through equal values in one pass
			}
			return compare(a, b)
		})
		return err
	})
}

// Each visits the values in order. It reads the file instead of mapping it, to stay small.
func (s *List[T]) Each(ctx context.Context, visit func(T) error) error {
	return s.Chunks(ctx, func(values []T) error {
		for _, value := range values {
			if err := visit(value); err != nil {
				return err
			}
		}
		return nil
	})
}

// Chunks is Each for many values at a time.
func (s *List[T]) Chunks(ctx context.Context, visit func([]T) error) error {
	filed := s.Length - len(s.tail)
	buffer := make([]T, min(filed, max(1, HeapBytes/view.Size[T]())))
	for done := 0; done < s.Length; {
		if err := ctx.Err(); err != nil {
			return err
		}
		values := s.tail
		if done < filed {
			values = buffer[:min(len(buffer), filed-done)]
			if _, err := s.file.OS().ReadAt(view.Bytes(values), int64(done*view.Size[T]())); err != nil {
				return err
			}
		}
		if err := visit(values); err != nil {
			return err
		}
		done += len(values)
	}
	return nil
}

// Section returns a reader of the memory of the values from position from up to position to.
func (s *List[T]) Section(from, to int) (_ io.Reader, err error) {
	if s.file == nil {
		return bytes.NewReader(view.Bytes(s.tail[from:to])), nil
	}
	if len(s.tail) > 0 {
		err = s.flush()
	}
	size := int64(view.Size[T]())
	return io.NewSectionReader(s.file.OS(), int64(from)*size, int64(to-from)*size), err
}

// Close frees the list. Nothing in it outlives the work, so a failure loses nothing.
func (s *List[T]) Close() {
	_ = s.mapped.Close()
	if s.file != nil {
		s.file.Close()
	}
	*s = List[T]{}
}

// Runs yields the stretches of values that have the same key.
func Runs[T any, K comparable](values []T, key func(T) K) iter.Seq[[]T] {
	return func(yield func([]T) bool) {
		for start, end := 0, 0; start < len(values); start = end {
			for end < len(values) && key(values[end]) == key(values[start]) {
				end++
			}
			if !yield(values[start:end]) {
				return
			}
		}
	}
}
