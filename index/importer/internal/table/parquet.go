package table

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/file"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"
)

// ParquetMagic begins and ends a Parquet file.
const ParquetMagic = "PAR1"

// batchValues is about how many numbers of a column are decoded at a time.
const batchValues = 1 << 18

// batchRows bounds a batch of strings, which may be long.
const batchRows = 4096

// StatParquet reads a Parquet file's footer.
func StatParquet(path string) (table *File, err error) {
	err = withParquet(path, func(_ *os.File, r *pqarrow.FileReader) error {
		schema, err := r.Schema()
		if err != nil {
			return damaged(err)
		}
		footer, rows := r.ParquetReader().MetaData(), int64(0)
		for _, group := range footer.RowGroups {
			rows += max(group.NumRows, 0)
		}
		if rows != footer.NumRows {
			return damaged(fmt.Errorf("it claims %d rows, and its row groups %d", footer.NumRows, rows))
		}
		table = newFile(path, rows, schema, func(column int) batches {
			return func(visit func(arrow.Array) error) error {
				return withParquet(path, func(f *os.File, r *pqarrow.FileReader) error { return readColumn(f, r, column, visit) })
			}
		})
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return table, nil
}

func withParquet(path string, use func(*os.File, *pqarrow.FileReader) error) error {
	return withFile(path, func(f *os.File, size int64) error {
		if err := checkFooter(f, size); err != nil {
			return err
		}
		allocator := newAllocator(size)
		options := parquet.NewReaderProperties(allocator)
		options.BufferedStreamEnabled = true
		options.MaxCompressedPageSize, options.MaxUncompressedPageSize = size, mostBytes(size)
		pages, err := file.NewParquetReader(f, file.WithReadProps(options))
		if err != nil {
			return damaged(err)
		}
		columns, err := pqarrow.NewFileReader(pages, pqarrow.ArrowReadProperties{}, allocator)
		if err != nil {
			return damaged(err)
		}
		return use(f, columns)
	})
}

func checkFooter(f *os.File, size int64) error {
	var start [4]byte
	var end [8]byte
	_, startErr := f.ReadAt(start[:], 0)
	_, endErr := f.ReadAt(end[:], max(size-int64(len(end)), 0))
	length, before := int64(binary.LittleEndian.Uint32(end[:])), size-int64(len(end))
	switch err := errors.Join(startErr, endErr); {
	case err != nil && !errors.Is(err, io.EOF):
		return err
	case string(start[:]) != ParquetMagic:
		return fmt.Errorf("not a plain Parquet file: it begins with %q, not %q", start[:], ParquetMagic)
	case string(end[4:]) != ParquetMagic:
		return errors.New("the file is truncated, or its writer was not closed: it has no Parquet footer")
	case length > min(before, mostBytes(0)):
		return damaged(fmt.Errorf("its footer claims %d bytes of its %d", length, size))
	}
	return damaged(checkLengths(io.NewSectionReader(f, before-length, length)))
}

func readColumn(f *os.File, r *pqarrow.FileReader, column int, visit func(arrow.Array) error) error {
	leaves := leavesOf(r.Manifest.Fields[column])
	for group := range r.ParquetReader().NumRowGroups() {
		if err := readChunk(f, r, column, leaves, group, visit); err != nil {
			return err
		}
	}
	return nil
}

func leavesOf(field pqarrow.SchemaField) (leaves []int) {
	if field.IsLeaf() {
		return []int{field.ColIndex}
	}
	for _, child := range field.Children {
		leaves = append(leaves, leavesOf(child)...)
	}
	return leaves
}

// readChunk reads a column's part of a row group.
func readChunk(f *os.File, r *pqarrow.FileReader, column int, leaves []int, group int, visit func(arrow.Array) error) error {
	footer := r.ParquetReader().MetaData().RowGroup(group)
	if footer.NumRows() <= 0 {
		return nil
	}
	var values int64
	included := map[int]bool{}
	for _, leaf := range leaves {
		chunk, err := footer.ColumnChunk(leaf)
		if err == nil {
			err = checkPages(f, chunk)
		}
		if err != nil {
			return damaged(err)
		}
		included[leaf], values = true, values+chunk.NumValues()
	}
	reader, err := r.GetFieldReader(context.Background(), column, included, []int{group})
	if err != nil {
		return damaged(err)
	}
	defer reader.Release()
	step := max(batchValues/max(values/footer.NumRows(), 1), 1)
	step = min(step, batchRows)
	for left := footer.NumRows(); left > 0; left -= step {
		pieces, err := reader.NextBatch(min(step, left))
		if err != nil {
			return damaged(err)
		}
		if int64(pieces.Len()) != min(step, left) {
			return damaged(errors.New("a row group ends early"))
		}
		for _, piece := range pieces.Chunks() {
			if err := visit(piece); err != nil {
				return err
			}
		}
		pieces.Release()
	}
	return nil
}
