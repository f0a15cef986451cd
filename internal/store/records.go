package store

import (
	"errors"
	"io"
	"os"
	"slices"

	"github.com/gdsembed/gdsembed/internal/codec"
	"github.com/x448/float16"
)

// A record is a document's CLS vector and then its tokens. It starts on a multiple of recordAlign.
const (
	blockBytes  = 4096
	recordAlign = 16
)

// dataFileOf returns an open file as a data file. The caller closes it.
func dataFileOf(handle *os.File) *openFile {
	return &openFile{fileMeta: fileMeta{Component: dataComponent}, path: handle.Name(), handle: handle}
}

// read fills into from a data file.
func (f *openFile) read(into []byte, offset int64) error {
	if len(into) == 0 {
		return nil
	}
	if err := f.checkPresent(); err != nil {
		return err
	}
	_, err := f.handle.ReadAt(into, offset)
	switch {
	case errors.Is(err, io.EOF):
		return f.damaged("the file is cut short")
	case errors.Is(err, os.ErrClosed):
		return errStoreClosed
	}
	return err
}

// verify passes on the error of reading a record, or else checks the record.
func (f *openFile) verify(record []byte, want uint32, readErr error) error {
	if readErr == nil && checksum(record) != want {
		return f.damaged("checksum mismatch")
	}
	return readErr
}

// decodeRecord returns a record's document. In fp16 it shares the record's memory.
func decodeRecord(c *codec.Codec, id int64, name string, record []byte) Document {
	shape := Shape{CLS: c.CLS, BOW: c.Width}
	if !c.Lossy() {
		return shape.Document(id, name, record)
	}
	stored := record[c.CLSBytes():]
	doc := shape.Document(id, name, record[:c.CLSBytes()])
	doc.BOW = make([]float16.Float16, len(stored)/c.TokenBytes()*c.Width)
	c.Decode(doc.BOW, stored, new(codec.Scratch))
	return doc
}

var zeroBlock [blockBytes]byte

// allZero reports whether data could be padding.
func allZero(data []byte) bool {
	for part := range slices.Chunk(data, blockBytes) {
		if string(part) != string(zeroBlock[:len(part)]) {
			return false
		}
	}
	return true
}

func roundUp(n, unit int) int { return (n + unit - 1) / unit * unit }
