package table

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"

	"github.com/apache/arrow-go/v18/parquet/compress"
	"github.com/apache/arrow-go/v18/parquet/metadata"
	"github.com/apache/thrift/lib/go/thrift"
	"github.com/klauspost/compress/zstd"
)

// These are the checks of a Parquet file that arrow-go leaves out.

func protocolOf(r *bufio.Reader) thrift.TProtocol {
	return thrift.NewTCompactProtocolConf(&thrift.StreamTransport{Reader: r}, nil)
}

// checkLengths walks a footer without keeping it. Decoding allocates as much as a list claims, so the lists
// must first be known to be there.
func checkLengths(footer io.Reader) error {
	if err := thrift.SkipDefaultDepth(context.Background(), protocolOf(bufio.NewReader(footer)), thrift.STRUCT); err != nil {
		return fmt.Errorf("its footer: %w", err)
	}
	return nil
}

// pageHeader has a header's integers and flags, by their fields' numbers: 805 is field 5 of field 8.
type pageHeader map[int]int64

const (
	unpackedSize, packedSize, checksum = 2, 3, 4
	dictionaryEntries                  = 701
	// A page of version 2 starts with its levels, which are never compressed.
	definitionBytes, repetitionBytes, isCompressed = 805, 806, 807
)

func (h pageHeader) read(p thrift.TProtocol, outer int) (err error) {
	ctx := context.Background()
	for _, err = p.ReadStructBegin(ctx); err == nil; {
		var kind thrift.TType
		var field int16
		switch _, kind, field, err = p.ReadFieldBegin(ctx); {
		case err != nil:
		case kind == thrift.STOP:
			return p.ReadStructEnd(ctx)
		case kind == thrift.I32:
			var value int32
			value, err = p.ReadI32(ctx)
			h[100*outer+int(field)] = int64(value)
		case kind == thrift.BOOL:
			var set bool
			set, err = p.ReadBool(ctx)
			h[100*outer+int(field)] = map[bool]int64{true: 1}[set]
		case kind == thrift.STRUCT && outer == 0 && field > 0:
			err = h.read(p, int(field))
		default:
			err = thrift.SkipDefaultDepth(ctx, p, kind)
		}
	}
	return err
}

func checkPages(f io.ReaderAt, chunk *metadata.ColumnChunkMetaData) error {
	start := chunk.DataPageOffset()
	if chunk.HasDictionaryPage() && chunk.DictionaryPageOffset() > 0 {
		start = min(start, chunk.DictionaryPageOffset())
	}
	buffered := bufio.NewReader(nil)
	for end := start + chunk.TotalCompressedSize(); start < end; {
		rest, header := io.NewSectionReader(f, start, end-start), pageHeader{isCompressed: 1}
		buffered.Reset(rest)
		if err := header.read(protocolOf(buffered), 0); err != nil {
			return fmt.Errorf("a page's header: %w", err)
		}
		read, _ := rest.Seek(0, io.SeekCurrent) // it only reports
		start += read - int64(buffered.Buffered())
		size := header[packedSize]
		if size < 0 || size > end-start {
			return errors.New("a page claims more bytes than its column has")
		}
		if err := header.check(io.NewSectionReader(f, start, size), chunk.Compression()); err != nil {
			return err
		}
		start += size
	}
	return nil
}

// check verifies a page's checksum if it has one, and the sizes that decoders would allocate on trust.
func (h pageHeader) check(page *io.SectionReader, codec compress.Compression) error {
	if want, has := h[checksum]; has {
		sum := crc32.NewIEEE()
		if _, err := io.Copy(sum, page); err != nil {
			return err
		}
		if sum.Sum32() != uint32(want) {
			return errors.New("a page fails its checksum")
		}
	}
	var start [zstd.HeaderMaxSize]byte
	n, _ := page.ReadAt(start[:], h[definitionBytes]+h[repetitionBytes]) // the decoder reports a failure
	var claimed uint64
	var frame zstd.Header
	switch {
	case h[isCompressed] == 0:
	case codec == compress.Codecs.Snappy:
		claimed, _ = binary.Uvarint(start[:n])
	case codec == compress.Codecs.Zstd && frame.Decode(start[:n]) == nil:
		claimed = frame.FrameContentSize
	}
	if claimed > uint64(h[unpackedSize]) || h[dictionaryEntries] > h[unpackedSize] {
		return errors.New("a page claims more than it has")
	}
	return nil
}
