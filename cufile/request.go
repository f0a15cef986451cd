package cufile

import (
	"fmt"
	"math"
)

// Request is one transfer of a [Batch].
type Request struct {
	File                           *File
	Buffer                         *Buffer
	BufferOffset, FileOffset, Size int64
	// Write moves bytes from the buffer to the file. The default is a read.
	Write bool
	// Tag is the caller's own, and comes back in the request's Event.
	Tag uint64
}

// Event is the outcome of one [Request].
type Event struct {
	Tag uint64
	// Bytes is how many were moved. A read that meets the end of the file has
	// fewer than its Size, and no error.
	Bytes int64
	Err   error
}

// begin checks r, and keeps its file and buffer open until end.
func (r *Request) begin() error {
	if r.File == nil || r.Buffer == nil {
		return invalid("a transfer needs a file and a buffer")
	}
	if r.Size < 0 || r.BufferOffset < 0 || r.BufferOffset > r.Buffer.size-r.Size {
		return invalid("%d bytes at offset %d do not fit a buffer of %d", r.Size, r.BufferOffset, r.Buffer.size)
	}
	if r.FileOffset < 0 || r.FileOffset > math.MaxInt64-r.Size {
		return invalid("offset %d of %s is out of range", r.FileOffset, r.File.name)
	}
	if !r.File.guard.enter() {
		return fmt.Errorf("%s: %w", r.File.name, ErrClosed)
	}
	if !r.Buffer.guard.enter() {
		r.File.guard.leave()
		return fmt.Errorf("buffer at %#x: %w", r.Buffer.base, ErrClosed)
	}
	return nil
}

func (r *Request) end() {
	r.Buffer.guard.leave()
	r.File.guard.leave()
}

// params passes the buffer's base and the offset apart, because libcufile finds a
// registration by its base address alone.
func (r *Request) params() ioParams {
	p := ioParams{
		mode: modeBatch, opcode: opcodeRead, size: r.Size,
		file: r.File.handle, fileOffset: r.FileOffset,
		base: r.Buffer.base, bufferOffset: r.BufferOffset,
	}
	if r.Write {
		p.opcode = opcodeWrite
	}
	return p
}

func (r *Request) failed(err error) error {
	return fmt.Errorf("%d bytes at offset %d of %s: %w", r.Size, r.FileOffset, r.File.name, err)
}

// outcome translates the final event of r.
func (r *Request) outcome(e ioEvent) Event {
	if e.status == eventComplete && e.result >= 0 && e.result <= r.Size {
		return Event{Tag: r.Tag, Bytes: e.result}
	}
	code := int64(StatusIO)
	switch {
	case e.result < -1: // a bare -1 left its errno on another thread
		code = -e.result
	case e.status == eventInvalid:
		code = int64(StatusInvalidValue)
	}
	return Event{Tag: r.Tag, Err: r.failed(transferError("cuFileBatchIOGetStatus", code))}
}
