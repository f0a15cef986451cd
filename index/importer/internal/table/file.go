// Package table streams single columns of Parquet and Arrow files: ids, vectors, lists of vectors and metadata.
// arrow-go reads the formats.
package table

import (
	"fmt"
	"os"
	"runtime/debug"
	"strings"
	"sync/atomic"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/dustin/go-humanize"
)

// File describes a table. It holds no descriptor, so a corpus may have more files than a process may open.
type File struct {
	Path    string
	Rows    int64
	Columns []*Column // the top-level columns
}

// batches visits a column a piece at a time. A piece is valid until the visit returns.
type batches func(visit func(arrow.Array) error) error

func newFile(path string, rows int64, schema *arrow.Schema, column func(i int) batches) *File {
	f := &File{Path: path, Rows: rows}
	for i, field := range schema.Fields() {
		f.Columns = append(f.Columns, newColumn(f, field, column(i)))
	}
	f.addPandasIndex(schema.Metadata())
	return f
}

// withFile opens a file for arrow-go, which panics on some kinds of damage. Such a panic becomes an error, and
// so does a fault in a mapped file.
func withFile(path string, use func(f *os.File, size int64) error) (err error) {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if r := recover(); r != nil {
			err = damaged(fmt.Errorf("%v", r))
		}
	}()
	return use(f, info.Size())
}

func damaged(cause error) error {
	if cause == nil {
		return nil
	}
	// A message of the library's may have several lines.
	return fmt.Errorf("the file is damaged, or its row groups or batches are too large: %w", oneLine{cause})
}

type oneLine struct{ error }

func (e oneLine) Error() string { return strings.Join(strings.Fields(e.error.Error()), " ") }
func (e oneLine) Unwrap() error { return e.error }

// mostBytes bounds a page or a batch. Vectors hardly compress, so it grows with the file, and a small
// file that claims a huge size is refused.
func mostBytes(fileSize int64) int64 { return min(256<<20+4*fileSize, 2<<30) }

// cappedAllocator panics at its limit, since the library has no other way to fail, and running out of
// memory cannot be recovered from.
type cappedAllocator struct {
	limit int64
	used  atomic.Int64
}

// newAllocator has room for a page both packed and unpacked.
func newAllocator(fileSize int64) *cappedAllocator {
	return &cappedAllocator{limit: 2 * mostBytes(fileSize)}
}

func (a *cappedAllocator) Allocate(size int) []byte {
	if size < 0 || int64(size) > a.limit || a.used.Add(int64(size)) > a.limit {
		panic(fmt.Errorf("it needs over %s at once", humanize.IBytes(uint64(a.limit))))
	}
	return memory.NewGoAllocator().Allocate(size)
}

func (a *cappedAllocator) Reallocate(size int, old []byte) []byte {
	defer a.Free(old)
	grown := a.Allocate(size)
	copy(grown, old)
	return grown
}

func (a *cappedAllocator) Free(b []byte) { a.used.Add(-int64(len(b))) }
