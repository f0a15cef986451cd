package parquetcol

import (
	"bufio"
	"fmt"
	"io"

	"github.com/parquet-go/parquet-go/encoding/thrift"
)

// maxOpen bounds the structs that are announced but not yet ended, and with
// them both the decoder's allocations and its recursion.
const maxOpen = 1 << 16

// decodeThrift decodes one struct, and returns its size in bytes.
func decodeThrift(section *io.SectionReader, into any) (int64, error) {
	buffered := bufio.NewReader(section)
	r := &boundedReader{protocol: new(thrift.CompactProtocol).NewReader(buffered), size: section.Size()}
	if err := thrift.NewDecoder(r).Decode(into); err != nil {
		return 0, err
	}
	position, err := section.Seek(0, io.SeekCurrent)
	return position - int64(buffered.Buffered()), err
}

// protocol lets boundedReader embed an interface that has a method called Reader.
type protocol = thrift.Reader

// boundedReader refuses lengths that its input is too short to hold.
type boundedReader struct {
	protocol
	size int64
	open int
}

func (r *boundedReader) ReadField() (thrift.Field, error) {
	f, err := r.protocol.ReadField()
	switch {
	case err != nil:
	case f.Type == thrift.STOP:
		r.open--
	case f.Type == thrift.STRUCT:
		err = r.announce(1)
	case f.Type == thrift.MAP || f.Type == thrift.SET:
		err = fmt.Errorf("unexpected %v", f.Type)
	}
	return f, err
}

func (r *boundedReader) ReadList() (thrift.List, error) {
	l, err := r.protocol.ReadList()
	switch {
	case err != nil:
	case int64(l.Size) > min(r.size, maxOpen):
		err = fmt.Errorf("a list claims %d entries", l.Size)
	case l.Type == thrift.STRUCT:
		err = r.announce(int(l.Size))
	case l.Type == thrift.LIST || l.Type == thrift.MAP || l.Type == thrift.SET:
		err = fmt.Errorf("unexpected list of %v", l.Type)
	}
	return l, err
}

func (r *boundedReader) announce(structs int) error {
	if r.open += structs; r.open > maxOpen {
		return fmt.Errorf("more than %d nested entries", maxOpen)
	}
	return nil
}

func (r *boundedReader) ReadBytes() ([]byte, error) {
	n, err := r.ReadLength()
	if err != nil {
		return nil, err
	}
	// Memory grows with the bytes that are there, not with the claim.
	b, err := io.ReadAll(io.LimitReader(r.Reader(), min(int64(n), maxFooter)))
	if err == nil && len(b) < n {
		err = fmt.Errorf("a string claims %d bytes", n)
	}
	return b, err
}

func (r *boundedReader) ReadString() (string, error) {
	b, err := r.ReadBytes()
	return string(b), err
}
