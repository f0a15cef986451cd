package parquetcol

import (
	"encoding/binary"
	"fmt"
	"math/bits"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/encoding/rle"
	"github.com/parquet-go/parquet-go/format"

	"github.com/gdsembed/gdsembed/internal/view"
)

// values are little-endian numbers side by side, or strings.
type values struct {
	numbers []byte
	strings []string
}

func (v *values) decode(c *Column, encoding format.Encoding, data []byte, count int) (err error) {
	v.numbers, v.strings = v.numbers[:0], v.strings[:0]
	if count == 0 {
		return nil
	}
	delta := encoding == format.DeltaBinaryPacked || encoding == format.DeltaLengthByteArray
	if delta && deltaCount(data) != uint64(count) {
		return damaged("a page of %d values claims to hold %d", count, deltaCount(data))
	}
	e, text := parquet.LookupEncoding(encoding), c.physical == format.ByteArray
	switch {
	case text && (encoding == format.Plain || encoding == format.DeltaLengthByteArray):
		var joined []byte
		var offsets []uint32
		joined, offsets, err = e.DecodeByteArray(nil, data, nil)
		for i := 1; i < len(offsets) && err == nil; i++ {
			v.strings = append(v.strings, string(joined[offsets[i-1]:offsets[i]]))
		}
	case encoding == format.Plain:
		v.numbers = append(v.numbers, data...)
	case !text && encoding == format.ByteStreamSplit:
		v.numbers, err = e.DecodeFixedLenByteArray(v.numbers, data, c.Type.Size)
	case c.physical == format.Int32 && encoding == format.DeltaBinaryPacked:
		v.numbers, err = asBytes(e.DecodeInt32(nil, data))
	case c.physical == format.Int64 && encoding == format.DeltaBinaryPacked:
		v.numbers, err = asBytes(e.DecodeInt64(nil, data))
	default:
		return fmt.Errorf("the encoding %v is not supported; write the file with pyarrow's defaults", encoding)
	}
	if err != nil {
		return damaged("%w", err)
	}
	if count < 0 || v.count(c) < count {
		return damaged("a page holds %d values; expected %d", v.count(c), count)
	}
	return nil
}

func asBytes[T int32 | int64](values []T, err error) ([]byte, error) { return view.Bytes(values), err }

func (v *values) count(c *Column) int {
	if c.physical == format.ByteArray {
		return len(v.strings)
	}
	return len(v.numbers) / c.Type.Size
}

// deltaCount reads the third number of a delta header, which the decoder allocates.
func deltaCount(data []byte) (count uint64) {
	for range 3 {
		var n int
		if count, n = binary.Uvarint(data); n <= 0 {
			return 0
		}
		data = data[n:]
	}
	return count
}

// gather looks indices up in a dictionary.
func (v *values) gather(c *Column, dictionary *values, indices []int32) error {
	size, entries := c.Type.Size, dictionary.count(c)
	v.numbers, v.strings = resize(v.numbers, len(indices)*size), v.strings[:0]
	for i, index := range indices {
		switch {
		case index < 0 || int(index) >= entries:
			return damaged("a page refers to entry %d of a dictionary of %d", index, entries)
		case size == 0:
			v.strings = append(v.strings, dictionary.strings[index])
		case size == 2:
			*(*[2]byte)(v.numbers[2*i:]) = [2]byte(dictionary.numbers[2*int(index):])
		default:
			copy(v.numbers[i*size:][:size], dictionary.numbers[int(index)*size:])
		}
	}
	return nil
}

func decodeLevels(levels, data []byte, highest byte, count int) ([]byte, error) {
	if highest == 0 {
		levels = resize(levels, count)
		clear(levels)
		return levels, nil
	}
	width := bits.Len8(highest)
	data, err := trimRuns(data, width, count)
	if err == nil {
		levels, err = (&rle.Encoding{BitWidth: width}).DecodeLevels(levels, data)
	}
	if err != nil {
		return nil, damaged("levels: %w", err)
	}
	return levels[:count], nil
}

func decodeIndices(indices []int32, data []byte, count int) ([]int32, error) {
	if count == 0 {
		return indices[:0], nil
	}
	if len(data) == 0 {
		return nil, damaged("a page of %d values is empty", count)
	}
	width := int(data[0])
	data, err := trimRuns(data[1:], width, count)
	if err == nil {
		indices, err = (&rle.Encoding{BitWidth: width}).DecodeInt32(indices, data)
	}
	if err != nil {
		return nil, damaged("dictionary indices: %w", err)
	}
	return indices[:count], nil
}

// trimRuns returns the run-length encoded data that holds count values of that
// many bits. The decoder would allocate any length that a run claims.
func trimRuns(data []byte, width, count int) ([]byte, error) {
	// Writers pad the last run to a whole block.
	const padding = 1024
	end := 0
	for count > 0 {
		header, n := binary.Uvarint(data[end:])
		if n <= 0 || header>>1 > maxPage {
			return nil, fmt.Errorf("%d values are missing", count)
		}
		run, size := int(header>>1), (width+7)/8
		if header&1 != 0 {
			run, size = run*8, run*width
		}
		if end += n + size; run == 0 || run > count+padding || end > len(data) {
			return nil, fmt.Errorf("a run claims %d values where %d are left", run, count)
		}
		count -= run
	}
	return data[:end], nil
}
