// Package parquetcol streams single columns of a Parquet file: ids, vectors and
// lists of vectors.
//
// parquet-go supplies the metadata types, encodings and codecs. Its page reader
// is not used, because it allocates whatever a header claims, and running out
// of memory cannot be recovered from.
package parquetcol

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/parquet-go/parquet-go/deprecated"
	"github.com/parquet-go/parquet-go/format"

	"github.com/gdsembed/gdsembed/internal/tensor"
)

const (
	magic     = "PAR1"
	maxFooter = 256 << 20
	maxDepth  = 32
)

// File is a Parquet file's footer. It holds no descriptor.
type File struct {
	Rows    int64
	Columns []*Column // the top-level ones
}

// Column describes a top-level column.
type Column struct {
	Path  string // of the file
	Name  string
	Type  tensor.Type // of the innermost values; zero unless numbers or strings
	Lists int         // how many lists enclose those values

	physical      format.Type
	leaf          int // position among the file's leaves
	maxDefinition byte
	outerList     byte // the definition level from which the outermost list has an element
	chunks        []chunk
}

// chunk is a column's part of a row group.
type chunk struct {
	offset, size, uncompressed int64
	rows, values               int64
	codec                      format.CompressionCodec
}

// Stat reads the footer.
func Stat(path string) (*File, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	var file *File
	err = guard(func() error {
		footer, size, err := readFooter(f)
		if err == nil {
			file, err = describe(path, footer, size)
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return file, nil
}

// guard turns the panics with which the library meets some damage into errors.
func guard(decode func() error) (err error) {
	defer func() {
		if r := recover(); r != nil {
			err = damaged("%v", r)
		}
	}()
	return decode()
}

func damaged(format string, args ...any) error {
	return fmt.Errorf("the Parquet file is damaged: "+format, args...)
}

func readFooter(f *os.File) (*format.FileMetaData, int64, error) {
	info, err := f.Stat()
	if err != nil {
		return nil, 0, err
	}
	var start [4]byte
	if _, err := f.ReadAt(start[:], 0); err != nil && !errors.Is(err, io.EOF) {
		return nil, 0, err
	} else if string(start[:]) != magic {
		return nil, 0, fmt.Errorf("not a plain Parquet file: it begins with %q, not %q", start[:], magic)
	}
	var end [8]byte
	size := info.Size() - int64(len(end))
	if _, err := f.ReadAt(end[:], max(size, 0)); err != nil && !errors.Is(err, io.EOF) {
		return nil, 0, err
	} else if string(end[4:]) != magic {
		return nil, 0, errors.New("the file is truncated, or its writer was not closed: it has no Parquet footer")
	}
	length := int64(binary.LittleEndian.Uint32(end[:]))
	if length > min(size, maxFooter) {
		return nil, 0, damaged("its footer claims %d bytes of its %d", length, info.Size())
	}
	var footer format.FileMetaData
	if _, err := decodeThrift(io.NewSectionReader(f, size-length, length), &footer); err != nil {
		return nil, 0, damaged("footer: %w", err)
	}
	return &footer, size - length, nil
}

// describe checks the footer of a file whose pages lie within size bytes.
func describe(path string, footer *format.FileMetaData, size int64) (*File, error) {
	if len(footer.Schema) == 0 {
		return nil, damaged("it has no schema")
	}
	file := new(File)
	walk := schemaWalk{rest: footer.Schema[1:]}
	for len(walk.rest) > 0 {
		c := &Column{Name: walk.rest[0].Name, Path: path, leaf: walk.leaves}
		if err := walk.descend(c, 0); err != nil {
			return nil, err
		}
		if walk.leaves != c.leaf+1 {
			c.Type = tensor.Type{} // a struct or a map
		}
		file.Columns = append(file.Columns, c)
	}
	for _, group := range footer.RowGroups {
		file.Rows += group.NumRows
		if len(group.Columns) != walk.leaves || group.NumRows < 0 || file.Rows < 0 {
			return nil, damaged("a row group claims %d rows of %d columns; the schema has %d", group.NumRows, len(group.Columns), walk.leaves)
		}
		for _, c := range file.Columns {
			if err := c.addChunk(&group.Columns[c.leaf].MetaData, group.NumRows, size); err != nil {
				return nil, err
			}
		}
	}
	if file.Rows != footer.NumRows {
		return nil, damaged("it claims %d rows, and its row groups %d", footer.NumRows, file.Rows)
	}
	return file, nil
}

func (c *Column) addChunk(m *format.ColumnMetaData, rows, size int64) error {
	if rows == 0 {
		return nil
	}
	k := chunk{m.DataPageOffset, m.TotalCompressedSize, m.TotalUncompressedSize, rows, m.NumValues, m.Codec}
	if m.DictionaryPageOffset > 0 {
		k.offset = min(k.offset, m.DictionaryPageOffset)
	}
	if k.offset < 0 || k.size < 0 || k.size > size-k.offset || k.values < rows {
		return damaged("column %q claims %d values for %d rows, in %d bytes at offset %d of %d", c.Name, k.values, rows, k.size, k.offset, size)
	}
	c.chunks = append(c.chunks, k)
	return nil
}

// schemaWalk consumes the schema, a tree flattened depth first.
type schemaWalk struct {
	rest   []format.SchemaElement
	leaves int
}

func (w *schemaWalk) descend(c *Column, depth int) error {
	if len(w.rest) == 0 || depth > maxDepth {
		return damaged("the schema of column %q has no end", c.Name)
	}
	e := &w.rest[0]
	w.rest = w.rest[1:]
	if e.RepetitionType.V != format.Required {
		c.maxDefinition++
	}
	if e.RepetitionType.V == format.Repeated {
		if c.Lists++; c.Lists == 1 {
			c.outerList = c.maxDefinition
		}
	}
	if e.NumChildren.V <= 0 {
		w.leaves++
		c.physical, c.Type = e.Type.V, valueType(e)
	}
	for range e.NumChildren.V {
		if err := w.descend(c, depth+1); err != nil {
			return err
		}
	}
	return nil
}

func valueType(e *format.SchemaElement) tensor.Type {
	integer := tensor.Int
	switch logical := e.LogicalType.Value.(type) {
	case *format.Float16Type:
		if e.Type.V == format.FixedLenByteArray && e.TypeLength.V == 2 {
			return tensor.Type{Kind: tensor.Float, Size: 2}
		}
	case *format.IntType:
		if !logical.IsSigned {
			integer = tensor.Uint
		}
	case nil:
		if e.ConvertedType.Valid && e.ConvertedType.V >= deprecated.Uint8 && e.ConvertedType.V <= deprecated.Uint64 {
			integer = tensor.Uint
		}
	case *format.StringType, *format.EnumType:
	default:
		return tensor.Type{} // dates, decimals and the like
	}
	return map[format.Type]tensor.Type{
		format.Int32:     {Kind: integer, Size: 4},
		format.Int64:     {Kind: integer, Size: 8},
		format.Float:     {Kind: tensor.Float, Size: 4},
		format.Double:    {Kind: tensor.Float, Size: 8},
		format.ByteArray: {Kind: tensor.Bytes},
	}[e.Type.V]
}

// String names the column and its type, as in `"bow" (list of list of float32)`.
func (c *Column) String() string {
	kind := c.Type.String()
	switch c.Type.Kind {
	case "":
		kind = "another type"
	case tensor.Bytes:
		kind = "string"
	}
	return fmt.Sprintf("%.60q (%s%s)", c.Name, strings.Repeat("list of ", c.Lists), kind)
}
