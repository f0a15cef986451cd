package parquetcol

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"slices"

	"github.com/parquet-go/parquet-go/format"
)

// maxPage bounds a page's bytes, packed or not, and the count of its entries.
// Writers aim at 1 MiB.
const maxPage = 128 << 20

// page has an entry for each value, null and empty list.
type page struct {
	// repetitions say at which depth an entry continues a list; 0 starts a row.
	// definitions say how much of its path is present; the maximum is a value.
	repetitions, definitions []byte
	values                   values
}

// pageReader decodes the pages of a column into buffers that it reuses.
type pageReader struct {
	column     *Column
	file       io.ReaderAt
	chunk      chunk // what is left of it
	page       page
	dictionary values
	indices    []int32
	packed     []byte
	unpacked   []byte
}

// next decodes the chunk's next data page.
func (r *pageReader) next() error {
	for {
		header, err := r.readRaw()
		if err != nil {
			return err
		}
		size := int(header.UncompressedPageSize)
		switch {
		case header.DataPageHeader.Valid:
			return r.decodeV1(&header.DataPageHeader.V, size)
		case header.DataPageHeaderV2.Valid:
			return r.decodeV2(&header.DataPageHeaderV2.V, size)
		case header.DictionaryPageHeader.Valid:
			data, err := r.decompress(r.packed, size)
			if err != nil {
				return err
			}
			if err := r.dictionary.decode(r.column, format.Plain, data, int(header.DictionaryPageHeader.V.NumValues)); err != nil {
				return err
			}
		}
	}
}

func (r *pageReader) readRaw() (*format.PageHeader, error) {
	var h format.PageHeader
	k := &r.chunk
	n, err := decodeThrift(io.NewSectionReader(r.file, k.offset, k.size), &h)
	if err != nil {
		return nil, damaged("page header: %w", err)
	}
	packed, unpacked := int64(h.CompressedPageSize), int64(h.UncompressedPageSize)
	if packed < 0 || packed > k.size-n || unpacked < 0 || unpacked > k.uncompressed {
		return nil, damaged("a page claims %d bytes (%d unpacked), more than its column has", packed, unpacked)
	}
	if err := checkPageSize(max(packed, unpacked)); err != nil {
		return nil, err
	}
	r.packed = resize(r.packed, int(packed))
	if _, err := r.file.ReadAt(r.packed, k.offset+n); err != nil {
		return nil, fmt.Errorf("reading a page: %w", err)
	}
	if h.CRC != 0 && crc32.ChecksumIEEE(r.packed) != uint32(h.CRC) {
		return nil, damaged("a page fails its checksum")
	}
	k.offset, k.size = k.offset+n+packed, k.size-n-packed
	return &h, nil
}

func checkPageSize(size int64) error {
	if size > maxPage {
		return fmt.Errorf("a page claims a size of %d, above the limit of %d MiB; write the file with smaller row groups", size, maxPage>>20)
	}
	return nil
}

// decodeV1 reads a page that is compressed whole, each kind of level behind its length.
func (r *pageReader) decodeV1(h *format.DataPageHeader, size int) error {
	data, err := r.decompress(r.packed, size)
	if err != nil {
		return err
	}
	var levels [2][]byte
	for i, present := range []bool{r.column.Lists > 0, r.column.maxDefinition > 0} {
		if !present {
			continue
		}
		if len(data) < 4 || int(binary.LittleEndian.Uint32(data)) > len(data)-4 {
			return damaged("a page ends inside its levels")
		}
		end := 4 + int(binary.LittleEndian.Uint32(data))
		levels[i], data = data[4:end], data[end:]
	}
	return r.decode(int(h.NumValues), levels[0], levels[1], h.Encoding, data)
}

// decodeV2 reads a page whose levels stand uncompressed before its values.
func (r *pageReader) decodeV2(h *format.DataPageHeaderV2, size int) (err error) {
	middle := int(h.RepetitionLevelsByteLength)
	end := middle + int(h.DefinitionLevelsByteLength)
	if middle < 0 || end < middle || end > min(len(r.packed), size) {
		return damaged("a page ends inside its levels")
	}
	data := r.packed[end:]
	if !h.IsCompressed.Valid || h.IsCompressed.V {
		if data, err = r.decompress(data, size-end); err != nil {
			return err
		}
	}
	return r.decode(int(h.NumValues), r.packed[:middle], r.packed[middle:end], h.Encoding, data)
}

func (r *pageReader) decode(entries int, repetitions, definitions []byte, encoding format.Encoding, data []byte) (err error) {
	c, p := r.column, &r.page
	if entries < 0 || int64(entries) > r.chunk.values {
		return damaged("a page claims %d values, and its column has %d left", entries, r.chunk.values)
	}
	if err := checkPageSize(int64(entries) * int64(max(c.Type.Size, 4))); err != nil {
		return err
	}
	r.chunk.values -= int64(entries)
	if p.repetitions, err = decodeLevels(p.repetitions, repetitions, byte(c.Lists), entries); err != nil {
		return err
	}
	if p.definitions, err = decodeLevels(p.definitions, definitions, c.maxDefinition, entries); err != nil {
		return err
	}
	count := bytes.Count(p.definitions, []byte{c.maxDefinition})
	if encoding != format.RLEDictionary && encoding != format.PlainDictionary { //nolint:staticcheck // older writers use it
		return p.values.decode(c, encoding, data, count)
	}
	if r.indices, err = decodeIndices(r.indices, data, count); err != nil {
		return err
	}
	return p.values.gather(c, &r.dictionary, r.indices)
}

func resize[T any](s []T, n int) []T { return slices.Grow(s[:0], n)[:n] }
