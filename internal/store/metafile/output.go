package metafile

import (
	"context"
	"encoding/binary"
	"io"

	"github.com/gdsembed/gdsembed/internal/store/damage"
	"github.com/gdsembed/gdsembed/internal/store/spill"
	"github.com/gdsembed/gdsembed/internal/view"
)

// output writes a file's sections one after another, and then their checksums and the footer.
type output struct {
	w         io.Writer
	footer    footer
	section   int
	page      []byte // the part of the last page that is not written yet
	checksums []uint32
}

func (o *output) write(data []byte) error {
	o.footer.Sizes[o.section] += int64(len(data))
	return o.fillPages(data)
}

func (o *output) fillPages(data []byte) error {
	for len(data) > 0 {
		size := min(len(data), pageBytes-len(o.page))
		if o.page, data = append(o.page, data[:size]...), data[size:]; len(o.page) < pageBytes {
			break
		}
		if err := o.flushPage(); err != nil {
			return err
		}
	}
	return nil
}

func (o *output) flushPage() error {
	o.checksums = append(o.checksums, damage.Checksum(o.page))
	_, err := o.w.Write(o.page)
	o.page = o.page[:0]
	return err
}

func (o *output) endSection() error {
	size := o.footer.Sizes[o.section]
	o.section++
	return o.fillPages(make([]byte, padded(size)-size))
}

// copySection writes a whole section.
func (o *output) copySection(ctx context.Context, section *spill.List[byte]) error {
	if err := section.Chunks(ctx, o.write); err != nil {
		return err
	}
	return o.endSection()
}

func (o *output) finish() (check uint32, err error) {
	if len(o.page) > 0 {
		if err := o.flushPage(); err != nil {
			return 0, err
		}
	}
	o.footer.Magic, o.footer.PagesChecksum = [8]byte([]byte(magic)), uint64(damage.Checksum(view.Bytes(o.checksums)))
	ending, err := binary.Append(nil, binary.LittleEndian, o.footer)
	if err == nil {
		_, err = o.w.Write(append(view.Bytes(o.checksums), ending...))
	}
	return damage.Checksum(ending), err
}
