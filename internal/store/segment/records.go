package segment

import (
	"errors"
	"io"
	"os"
	"slices"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/codec"
	"github.com/gdsembed/gdsembed/internal/store/damage"
	"github.com/gdsembed/gdsembed/internal/store/manifest"
	"github.com/x448/float16"
)

// A record is a document's CLS vector and then its tokens. It starts on a multiple of recordAlign.
const (
	BlockBytes  = 4096
	RecordAlign = 16
)

// DataFileOf returns an open file as a data file. The caller closes it.
func DataFileOf(handle *os.File) *File {
	return &File{File: manifest.File{Component: manifest.DataComponent}, Path: handle.Name(), Handle: handle}
}

// Read fills into from a data file.
func (f *File) Read(into []byte, offset int64) error {
	if len(into) == 0 {
		return nil
	}
	if err := f.CheckPresent(); err != nil {
		return err
	}
	_, err := f.Handle.ReadAt(into, offset)
	switch {
	case errors.Is(err, io.EOF):
		return f.Damaged("the file is cut short")
	case errors.Is(err, os.ErrClosed):
		return damage.ErrStoreClosed
	}
	return err
}

// Verify passes on the error of reading a record, or else checks the record.
func (f *File) Verify(record []byte, want uint32, readErr error) error {
	if readErr == nil && damage.Checksum(record) != want {
		return f.Damaged("checksum mismatch")
	}
	return readErr
}

// DecodeRecord returns a record's document. In fp16 it shares the record's memory.
func DecodeRecord(c *codec.Codec, id int64, name string, record []byte) base.Document {
	shape := base.Shape{CLS: c.CLS, BOW: c.Width}
	if !c.Lossy() {
		return shape.Document(id, name, record)
	}
	stored := record[c.CLSBytes():]
	doc := shape.Document(id, name, record[:c.CLSBytes()])
	doc.BOW = make([]float16.Float16, len(stored)/c.TokenBytes()*c.Width)
	c.Decode(doc.BOW, stored, new(codec.Scratch))
	return doc
}

var zeroBlock [BlockBytes]byte

// AllZero reports whether data could be padding.
func AllZero(data []byte) bool {
	for part := range slices.Chunk(data, BlockBytes) {
		if string(part) != string(zeroBlock[:len(part)]) {
			return false
		}
	}
	return true
}

// RoundUp returns the first multiple of unit from n on.
func RoundUp(n, unit int) int { return (n + unit - 1) / unit * unit }
