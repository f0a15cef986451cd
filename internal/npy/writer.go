package npy

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"os"

	"github.com/gdsembed/gdsembed/internal/view"
	"github.com/x448/float16"
)

// Element is a type that a Writer can write.
type Element interface {
	float16.Float16 | int32 | int64
}

// headerSize holds the dict of any shape of up to three dimensions, so the
// count of rows can be filled in last. NumPy wants a multiple of 64.
const headerSize = 128

// Writer streams an array to a .npy file without knowing its length ahead.
// The file is not a valid array until Close succeeds.
type Writer[T Element] struct {
	file    *os.File
	out     *bufio.Writer
	inner   []int
	rowSize int64
	rows    int64
}

// Create starts an array of shape (rows, inner...), replacing any file at path.
func Create[T Element](path string, inner ...int) (*Writer[T], error) {
	w := &Writer[T]{inner: inner, rowSize: 1}
	for _, n := range inner {
		if n < 0 || n >= 1<<31 || len(inner) > 2 {
			return nil, fmt.Errorf("%s: cannot write rows of shape %v", path, inner)
		}
		w.rowSize *= int64(n)
	}
	var err error
	if w.file, err = os.Create(path); err != nil {
		return nil, err
	}
	w.out = bufio.NewWriterSize(w.file, 1<<20)
	// The buffer is empty, so this cannot fail.
	_, _ = w.out.Write(make([]byte, headerSize))
	return w, nil
}

// Append adds rows to the array. The caller gives their count, because a row may have no elements, as in a
// padded array of documents that have no tokens.
func (w *Writer[T]) Append(rows int, values []T) error {
	if int64(len(values)) != int64(rows)*w.rowSize || rows < 0 {
		return fmt.Errorf("%s: got %d values for %d rows of %d", w.file.Name(), len(values), rows, w.rowSize)
	}
	w.rows += int64(rows)
	_, err := w.out.Write(view.Bytes(values))
	return err
}

// Close completes the header. Closing again does nothing.
func (w *Writer[T]) Close() error {
	err := w.out.Flush()
	if err == nil {
		_, err = w.file.WriteAt(w.header(), 0)
	}
	closeErr := w.file.Close()
	if errors.Is(closeErr, os.ErrClosed) {
		return nil
	}
	return cmp.Or(err, closeErr)
}

func (w *Writer[T]) header() []byte {
	var descr string
	switch any(T(0)).(type) {
	case float16.Float16:
		descr = "<f2"
	case int32:
		descr = "<i4"
	case int64:
		descr = "<i8"
	}
	shape := fmt.Sprintf("%d,", w.rows)
	for _, n := range w.inner {
		shape += fmt.Sprintf(" %d,", n)
	}
	const dictSize = headerSize - len(Magic) - 4
	dict := fmt.Sprintf("{'descr': '%s', 'fortran_order': False, 'shape': (%s), }", descr, shape)
	h := binary.LittleEndian.AppendUint16([]byte(Magic+"\x01\x00"), uint16(dictSize))
	return fmt.Appendf(h, "%-*s\n", dictSize-1, dict)
}
