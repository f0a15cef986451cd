package parquetcol

import (
	"encoding/binary"
	"fmt"
	"sync"

	"github.com/klauspost/compress/zstd"
	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"
	"github.com/pierrec/lz4/v4"
)

var zstdDecoder = sync.OnceValues(func() (*zstd.Decoder, error) {
	return zstd.NewReader(nil, zstd.WithDecodeAllCapLimit(true))
})

// decompress unpacks data to size bytes. It calls zstd and LZ4 itself, since
// parquet-go lets the first allocate what a frame claims, and answers any error
// of the second by doubling its buffer.
func (r *pageReader) decompress(data []byte, size int) (out []byte, err error) {
	if r.chunk.codec == format.Uncompressed || len(data) == 0 {
		return data, nil
	}
	r.unpacked = resize(r.unpacked, size)
	switch r.chunk.codec {
	case format.Zstd:
		var d *zstd.Decoder
		if d, err = zstdDecoder(); err == nil {
			out, err = d.DecodeAll(data, r.unpacked[:0])
		}
	case format.Lz4Raw:
		var n int
		n, err = lz4.UncompressBlock(data, r.unpacked)
		out = r.unpacked[:n]
	case format.Snappy:
		if claimed, _ := binary.Uvarint(data); claimed != uint64(size) {
			return nil, damaged("a page of %d bytes claims to unpack to %d", size, claimed)
		}
		fallthrough
	case format.Gzip, format.Brotli:
		out, err = parquet.LookupCompressionCodec(r.chunk.codec).Decode(r.unpacked, data)
	default:
		return nil, fmt.Errorf("the compression %v is not supported; write the file with zstd or snappy", r.chunk.codec)
	}
	if err != nil {
		return nil, damaged("%v: %w", r.chunk.codec, err)
	}
	if len(out) != size {
		return nil, damaged("a page unpacks to %d bytes; expected %d", len(out), size)
	}
	return out, nil
}
