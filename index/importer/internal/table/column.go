package table

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	_ "github.com/apache/arrow-go/v18/arrow/extensions" // registers UUIDs
	"github.com/apache/arrow-go/v18/arrow/ipc"

	"github.com/gdsembed/gdsembed/index/importer/internal/tensor"
	"github.com/gdsembed/gdsembed/internal/seq"
)

// Column describes a top-level column.
type Column struct {
	*File
	Name  string
	Type  tensor.Type // of the innermost values; zero unless numbers, booleans or strings
	Lists int         // how many lists enclose those values

	NamedIndex bool // it is a pandas index that the user has named
	RowNumbers bool // it is pandas' default index

	tensorWidth int // of the rows of a matrix that is stored as one list
	batches     batches
}

var valueTypes = map[arrow.Type]tensor.Type{
	arrow.FLOAT16: {Kind: tensor.Float, Size: 2}, arrow.FLOAT32: {Kind: tensor.Float, Size: 4}, arrow.FLOAT64: {Kind: tensor.Float, Size: 8},
	arrow.INT8: {Kind: tensor.Int, Size: 1}, arrow.INT16: {Kind: tensor.Int, Size: 2}, arrow.INT32: {Kind: tensor.Int, Size: 4}, arrow.INT64: {Kind: tensor.Int, Size: 8},
	arrow.UINT8: {Kind: tensor.Uint, Size: 1}, arrow.UINT16: {Kind: tensor.Uint, Size: 2}, arrow.UINT32: {Kind: tensor.Uint, Size: 4}, arrow.UINT64: {Kind: tensor.Uint, Size: 8},
	arrow.STRING: {Kind: tensor.Bytes}, arrow.LARGE_STRING: {Kind: tensor.Bytes}, arrow.STRING_VIEW: {Kind: tensor.Bytes},
	arrow.BINARY: {Kind: tensor.Bytes}, arrow.LARGE_BINARY: {Kind: tensor.Bytes}, arrow.BINARY_VIEW: {Kind: tensor.Bytes},
	arrow.FIXED_SIZE_BINARY: {Kind: tensor.Bytes}, arrow.BOOL: {Kind: tensor.Bool, Size: 1},
}

const tensorExtension = "arrow.fixed_shape_tensor"

func newColumn(f *File, field arrow.Field, read batches) *Column {
	c := &Column{File: f, Name: field.Name, batches: read}
	c.describe(field.Type)
	if name, _ := field.Metadata.GetValue(ipc.ExtensionTypeKeyName); name == tensorExtension {
		settings, _ := field.Metadata.GetValue(ipc.ExtensionMetadataKeyName)
		c.describeTensor(settings)
	}
	return c
}

func (c *Column) describe(t arrow.DataType) {
	switch t := t.(type) {
	case *arrow.MapType:
	case arrow.ListLikeType:
		c.Lists++
		c.describe(t.Elem())
	case *arrow.DictionaryType:
		if c.Lists == 0 {
			c.describe(t.ValueType)
		}
	case arrow.ExtensionType:
		c.describe(t.StorageType())
	default:
		c.Type = valueTypes[t.ID()]
	}
}

func (c *Column) describeTensor(settings string) {
	var t struct{ Shape, Permutation []int }
	err := json.Unmarshal([]byte(settings), &t)
	if len(t.Shape) == 3 && t.Shape[0] == 1 {
		t.Shape = t.Shape[1:]
	}
	switch {
	case err == nil && len(t.Shape) == 1:
	case err == nil && len(t.Shape) == 2 && t.Shape[1] > 0 && slices.IsSorted(t.Permutation) && c.Lists == 1:
		c.Lists, c.tensorWidth = 2, t.Shape[1]
	default:
		c.Type, c.Lists = tensor.Type{}, max(c.Lists, len(t.Shape))
	}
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

// each visits every row. An error comes back wrapped in the file, row and column.
func (c *Column) each(visit func(piece arrow.Array, i int) error) error {
	var row int64
	err := c.batches(func(piece arrow.Array) error {
		for i := range piece.Len() {
			if row == c.Rows {
				return damaged(errors.New("the column has more rows than the table"))
			}
			if err := visit(piece, i); err != nil {
				return err
			}
			row++
		}
		return nil
	})
	if err == nil && row < c.Rows {
		err = damaged(errors.New("the column has fewer rows than the table"))
	}
	if err != nil {
		return fmt.Errorf("%s, row %d: column %q: %w", c.Path, row, c.Name, err)
	}
	return nil
}

// Texts yields a column of plain integers, strings or UUIDs, as text. Polars and Spark save UUIDs as plain
// bytes, so a column whose first value is 16 bytes that are not text holds UUIDs.
func (c *Column) Texts() iter.Seq2[string, error] {
	return seq.From(func(visit func(string) error) error {
		var started, uuids bool
		return c.each(func(piece arrow.Array, i int) error {
			if coded, ok := piece.(*array.Dictionary); ok && coded.IsValid(i) {
				piece, i = coded.Dictionary(), coded.GetValueIndex(i)
			}
			if piece.IsNull(i) {
				return errors.New("the value is null")
			}
			binary, ok := piece.(interface{ Value(int) []byte })
			if !ok {
				return visit(strings.Clone(piece.ValueStr(i)))
			}
			b := binary.Value(i)
			if !started {
				started, uuids = true, len(b) == 16 && (!utf8.Valid(b) || bytes.ContainsFunc(b, unicode.IsControl))
			}
			if uuids && len(b) == 16 {
				return visit(fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:]))
			}
			return visit(string(b))
		})
	})
}

// Row is one row of a column of vectors, or of lists of vectors.
type Row struct {
	Data  []byte // little-endian, valid until the next row
	Width int    // of every vector; 0 if the row is an empty list
}

var errNull = errors.New("found a null or an empty vector; a document without tokens is an empty list")

// EachRow visits a column of numbers in one or two lists, or in three if the outermost has one element. It
// refuses nulls, ragged vectors, and a row of more than limit numbers.
func (c *Column) EachRow(limit int, visit func(Row) error) error {
	var data []byte
	return c.each(func(piece arrow.Array, i int) (err error) {
		data = data[:0]
		add := func(values arrow.Array, start, end int) error {
			if len(data)/c.Type.Size+end-start > limit {
				return fmt.Errorf("the row holds more than %d numbers", limit)
			}
			data, err = appendValues(data, values, start, end, c.Type.Size)
			return err
		}
		inner, start, end, err := elements(piece, i)
		if err == nil && c.Lists == 3 {
			if end-start != 1 {
				return fmt.Errorf("the row holds %d matrices; expected one, as a row is one document", end-start)
			}
			inner, start, end, err = elements(inner, start)
		}
		if err != nil {
			return err
		}
		width := end - start
		if c.Lists >= 2 && c.tensorWidth == 0 {
			width, err = eachVector(inner, start, end, add)
		} else if err = add(inner, start, end); c.tensorWidth > 0 {
			if width%c.tensorWidth != 0 {
				return damaged(errors.New("a tensor does not have its shape"))
			}
			width = c.tensorWidth
		}
		if err != nil {
			return err
		}
		return visit(Row{data, width})
	})
}

// eachVector visits some lists of numbers, and returns their common length.
func eachVector(vectors arrow.Array, first, last int, visit func(values arrow.Array, start, end int) error) (width int, err error) {
	for i := first; i < last; i++ {
		values, start, end, err := elements(vectors, i)
		switch {
		case err != nil || start == end:
			return 0, errNull
		case i > first && end-start != width:
			return 0, fmt.Errorf("a vector has %d numbers; expected %d, like the one before", end-start, width)
		}
		width = end - start
		if err := visit(values, start, end); err != nil {
			return 0, err
		}
	}
	return width, nil
}

// elements returns where the elements of one list of an array are.
func elements(lists arrow.Array, i int) (values arrow.Array, start, end int, err error) {
	if lists.IsNull(i) {
		return nil, 0, 0, errNull
	}
	list := lists.(array.ListLike)
	first, last := list.ValueOffsets(i)
	if first < 0 || last < first || last > int64(list.ListValues().Len()) {
		return nil, 0, 0, damaged(errors.New("a list lies outside its values"))
	}
	return list.ListValues(), int(first), int(last), nil
}

func appendValues(data []byte, values arrow.Array, start, end, size int) ([]byte, error) {
	for i := start; i < end && values.NullN() > 0; i++ {
		if values.IsNull(i) {
			return nil, errNull
		}
	}
	if flags, ok := values.(*array.Boolean); ok { // Arrow keeps a boolean as one bit
		for i := start; i < end; i++ {
			if data = append(data, 0); flags.Value(i) {
				data[len(data)-1] = 1
			}
		}
		return data, nil
	}
	if start == end {
		return data, nil
	}
	all := slices.Clip(values.Data().Buffers()[1].Bytes()[values.Data().Offset()*size:])
	return append(data, all[start*size:end*size]...), nil
}
