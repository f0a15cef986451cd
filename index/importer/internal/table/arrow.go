package table

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/ipc"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"golang.org/x/sys/unix"
)

// The first bytes of Arrow's two formats.
const (
	ArrowFileMagic   = "ARROW1"
	ArrowStreamMagic = "\xff\xff\xff\xff"
)

// StatArrow counts the rows of an Arrow file or stream.
func StatArrow(path string) (*File, error) {
	var rows int64
	schema, err := eachBatch(path, func(batch arrow.RecordBatch) error {
		rows += batch.NumRows()
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return newFile(path, rows, schema, func(column int) batches {
		return func(visit func(arrow.Array) error) error {
			_, err := eachBatch(path, func(batch arrow.RecordBatch) error { return visit(batch.Column(column)) })
			return err
		}
	}), nil
}

// eachBatch maps the file, so a batch that is not compressed takes no memory, whatever its size.
func eachBatch(path string, visit func(arrow.RecordBatch) error) (schema *arrow.Schema, err error) {
	err = withFile(path, func(f *os.File, size int64) error {
		if size == 0 {
			return errors.New("the file is empty")
		}
		data, err := unix.Mmap(int(f.Fd()), 0, int(size), unix.PROT_READ, unix.MAP_SHARED)
		if err != nil {
			return err
		}
		defer func() { _ = unix.Munmap(data) }() // it fails only for what is not mapped
		reader, err := openBatches(data)
		if err != nil {
			return err
		}
		schema = reader.Schema()
		for {
			batch, err := reader.Read()
			if errors.Is(err, io.EOF) {
				return nil
			}
			if err != nil {
				return damaged(err)
			}
			if err := visit(batch); err != nil {
				return err
			}
		}
	})
	return schema, err
}

type batchReader interface {
	Schema() *arrow.Schema
	Read() (arrow.RecordBatch, error)
}

func openBatches(data []byte) (batchReader, error) {
	allocator := ipc.WithAllocator(newAllocator(int64(len(data))))
	switch {
	case bytes.HasPrefix(data, []byte(ArrowFileMagic)):
		if err := checkArrowFooter(data); err != nil {
			return nil, err
		}
		r, err := ipc.NewMappedFileReader(data, allocator, ipc.WithBodySizeLimit(int64(len(data))))
		return r, damaged(err)
	case bytes.HasPrefix(data, []byte(ArrowStreamMagic)):
		r, err := ipc.NewReaderFromMessageReader(&mappedStream{rest: data}, allocator)
		return r, damaged(err)
	}
	return nil, fmt.Errorf("not an Arrow file or stream: it begins with %q", data[:min(len(data), 6)])
}

// mappedStream hands out a stream's messages in place. Each is a marker, the size of its metadata, that
// metadata, and a body.
type mappedStream struct {
	rest  []byte
	views int // as in claims
}

var errCut = errors.New("the stream is truncated")

func (s *mappedStream) take(size int64) (*memory.Buffer, error) {
	if size < 0 || size > int64(len(s.rest)) {
		return nil, errCut
	}
	taken := s.rest[:size:size]
	s.rest = s.rest[size:]
	return memory.NewBufferBytes(taken), nil
}

func (s *mappedStream) Message() (*ipc.Message, error) {
	if len(s.rest) == 0 {
		return nil, io.EOF
	}
	prefix, err := s.take(8)
	if err != nil {
		return nil, err
	}
	if !bytes.HasPrefix(prefix.Bytes(), []byte(ArrowStreamMagic)) {
		return nil, errors.New("a message lacks its marker")
	}
	size := binary.LittleEndian.Uint32(prefix.Bytes()[4:])
	if size == 0 && len(s.rest) > 0 {
		return nil, errors.New("more follows the end of the stream")
	} else if size == 0 {
		return nil, io.EOF
	}
	metadata, err := s.take(int64(size))
	if err != nil {
		return nil, err
	}
	if err := s.checkMessage(metadata.Bytes()); err != nil {
		return nil, err
	}
	body, err := s.take(ipc.NewMessage(metadata, memory.NewBufferBytes(nil)).BodyLen())
	if err != nil {
		return nil, err
	}
	return ipc.NewMessage(metadata, body), nil
}

func (*mappedStream) Retain()  {}
func (*mappedStream) Release() {}
