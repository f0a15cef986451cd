package metafile

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"
	"sort"
	"sync/atomic"
	"time"

	"github.com/gdsembed/gdsembed/internal/metadata"
	"github.com/gdsembed/gdsembed/internal/store/damage"
	"github.com/gdsembed/gdsembed/internal/store/segment"
	"github.com/gdsembed/gdsembed/internal/view"
	"github.com/klauspost/compress/s2"
)

// File is an open file of metadata. It is safe for concurrent use.
type File struct {
	source *segment.File
	// Rows is the number of documents and deletions that the file describes.
	Rows          int
	starts, sizes [sections]int64
	pages         []byte
	checksums     []uint32
	checked       atomic.Pointer[checkedPages]
	columns       columnCache
}

// checkLasts is how long a page is trusted after it has passed its checksum. Checking at every read would
// slow a filter by half. Checking only once would miss damage to a page that the kernel drops and reads again.
const checkLasts = time.Second

// checkedPages has a bit for each page that has passed its checksum since a moment.
type checkedPages struct {
	since time.Time
	bits  []atomic.Uint64
}

// Open reads a file's footer, and nothing else. It runs under the snapshot's View.
func Open(source *segment.File) (*File, error) {
	var ending footer
	data := []byte(source.Mapped)
	footerAt := len(data) - view.Size[footer]()
	if footerAt < 0 || damage.Checksum(data[footerAt:]) != source.Check {
		return nil, source.Damaged("the file's end is wrong, or it belongs to another store or segment")
	}
	_, err := binary.Decode(data[footerAt:], binary.LittleEndian, &ending)
	f := &File{source: source, sizes: ending.Sizes, Rows: int(ending.Sizes[placesSection] / 8)}
	var size int64
	possible := err == nil && string(ending.Magic[:]) == magic
	for section, sectionBytes := range f.sizes {
		possible = possible && sectionBytes >= 0 && sectionBytes <= int64(footerAt)
		f.starts[section], size = size, size+padded(sectionBytes)
	}
	if pages := (size + pageBytes - 1) / pageBytes; !possible || size+4*pages != int64(footerAt) {
		return nil, source.Damaged("the file has %d bytes, which its footer does not account for", len(data))
	}
	f.pages, f.checksums = data[:size], view.As[uint32](data[size:footerAt])
	return f, nil
}

// Reader reads a file for one call, on one goroutine. Its methods run under the snapshot's View.
type Reader struct {
	*File
	passed  []atomic.Uint64 // the bits of a checkedPages
	block   []byte          // the objects of the block that was read last
	blockAt int64
}

// NewReader returns a reader of the file.
func (f *File) NewReader() *Reader {
	checked := f.checked.Load()
	if checked == nil || time.Since(checked.since) > checkLasts {
		checked = &checkedPages{time.Now(), make([]atomic.Uint64, Words(f.Pages()))}
		f.checked.Store(checked)
	}
	return &Reader{File: f, passed: checked.bits, blockAt: -1}
}

// Pages is the number of pages that CheckPage takes.
func (f *File) Pages() int { return len(f.checksums) }

// CheckPage compares a page with its checksum.
func (f *File) CheckPage(page int) error {
	if damage.Checksum(f.pages[page*pageBytes:min((page+1)*pageBytes, len(f.pages))]) != f.checksums[page] {
		return f.source.Damaged("page %d fails its checksum", page)
	}
	return nil
}

func (f *File) malformed() error {
	return f.source.Damaged("its sections do not agree with each other")
}

// read returns count elements of a section, once their pages have passed their checksums.
func read[T any](r *Reader, section int, first, count int64) ([]T, error) {
	size := int64(view.Size[T]())
	if first < 0 || count < 0 || count > r.sizes[section]/size-first {
		return nil, r.malformed()
	}
	start := r.starts[section] + first*size
	end := start + count*size
	for page := start / pageBytes; page*pageBytes < end; page++ {
		if word, bit := &r.passed[page/64], uint64(1)<<(page%64); word.Load()&bit == 0 {
			if err := r.CheckPage(int(page)); err != nil {
				return nil, err
			}
			word.Or(bit)
		}
	}
	return view.As[T](r.pages[start:end]), nil
}

func readOne[T any](r *Reader, section int, position int64) (value T, err error) {
	values, err := read[T](r, section, position, 1)
	if err != nil {
		return value, err
	}
	return values[0], nil
}

// Object returns a row's object. It is valid until the reader's next call.
func (r *Reader) Object(row int) ([]byte, error) {
	place, err := readOne[uint64](r, placesSection, int64(row))
	if err != nil || place == noObject {
		return []byte(metadata.Empty), err
	}
	if err := r.loadBlock(int64(place >> 16)); err != nil {
		return nil, err
	}
	position := uint16(place)
	for object := range bytes.Lines(r.block) {
		if position == 0 {
			return object[:len(object)-1], nil
		}
		position--
	}
	return nil, r.malformed()
}

func (r *Reader) loadBlock(offset int64) error {
	if offset == r.blockAt {
		return nil
	}
	header, err := read[byte](r, blocksSection, offset, 4)
	if err != nil {
		return err
	}
	compressed, err := read[byte](r, blocksSection, offset+4, int64(binary.LittleEndian.Uint32(header)))
	if err != nil {
		return err
	}
	if size, err := s2.DecodedLen(compressed); err != nil || size > maxBlockBytes {
		return r.malformed()
	}
	r.blockAt = -1
	if r.block, err = s2.Decode(slices.Grow(r.block[:0], 2*blockBytes), compressed); err != nil {
		return r.source.Damaged("the block at byte %d: %v", offset, err)
	}
	r.blockAt = offset
	return nil
}

// ID returns a row's document, in a file that has ids of its own.
func (r *Reader) ID(row int) (int64, error) { return readOne[int64](r, idsSection, int64(row)) }

// Find is the inverse of ID. It returns -1 for a document that has no row.
func (r *Reader) Find(id int64) (row int, err error) {
	row, found := sort.Find(r.Rows, func(row int) int {
		other, readErr := r.ID(row)
		err = cmp.Or(err, readErr)
		return cmp.Compare(id, other)
	})
	if !found {
		row = -1
	}
	return row, err
}
