package tensor

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
)

const bufferSize = 1 << 20

// Reader reads an array's elements in C order, little-endian.
type Reader struct {
	array  *Array
	file   *os.File
	in     *bufio.Reader
	offset int64
	buffer []byte
}

// Open starts reading at the first element.
func (a *Array) Open() (*Reader, error) {
	f, err := os.Open(a.path)
	if err != nil {
		return nil, err
	}
	r := &Reader{array: a, file: f}
	elements, err := r.elements()
	if err != nil {
		r.Close()
		return nil, fmt.Errorf("%s: %w", a.Name, err)
	}
	r.in = bufio.NewReaderSize(elements, int(min(a.size, bufferSize)))
	return r, nil
}

func (r *Reader) elements() (io.Reader, error) {
	a := r.array
	section := io.NewSectionReader(r.file, a.offset, a.size)
	transposed := a.fortran && a.size > 0
	if a.member != "" {
		info, err := r.file.Stat()
		if err != nil {
			return nil, err
		}
		member, err := a.openMember(r.file, info.Size())
		if err != nil || !transposed {
			return member, err
		}
		if err := r.spool(member); err != nil {
			return nil, fmt.Errorf("unpacking the Fortran-order array to a temporary file: %w", err)
		}
		section = io.NewSectionReader(r.file, 0, a.size)
	}
	if transposed {
		return newTransposer(section, a, transposeBlock)
	}
	return section, nil
}

// spool swaps the reader's file for a nameless copy of member, since
// transposing needs to seek and a compressed stream cannot.
func (r *Reader) spool(member io.Reader) error {
	temp, err := os.CreateTemp("", "gdsembed-*")
	if err != nil {
		return err
	}
	defer r.file.Close()
	r.file = temp
	if err := os.Remove(temp.Name()); err != nil {
		return err
	}
	_, err = io.Copy(temp, member)
	return err
}

// Next returns the next n elements, valid until the next call. The caller bounds n.
func (r *Reader) Next(n int) ([]byte, error) {
	a := r.array
	r.buffer = slices.Grow(r.buffer[:0], n*a.Type.Size)[:n*a.Type.Size]
	got, err := io.ReadFull(r.in, r.buffer)
	r.offset += int64(got)
	if err == nil && r.offset == a.size {
		// An archive reports a bad checksum in place of the end of the file.
		if _, end := r.in.Peek(1); !errors.Is(end, io.EOF) {
			err = end
		}
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, fmt.Errorf("%s: the file is truncated at row %d of shape %v", a.Name, a.rowAt(r.offset), a.Shape)
	} else if err != nil {
		return nil, fmt.Errorf("%s: reading up to row %d: %w", a.Name, a.rowAt(r.offset), err)
	}
	if word := a.Type.word(); a.bigEndian {
		for i := 0; i < len(r.buffer); i += word {
			slices.Reverse(r.buffer[i : i+word])
		}
	}
	return r.buffer, nil
}

// Close releases the file, which was only read.
func (r *Reader) Close() { r.file.Close() }
