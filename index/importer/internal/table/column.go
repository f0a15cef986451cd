package table

import (
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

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
	Type  tensor.Type // of the innermost values; zero unless numbers or strings
	Lists int         // how many lists enclose those values

	tensorWidth int // of the rows of a matrix that is stored as one list
	batches     batches
}

var valueTypes = map[arrow.Type]tensor.Type{
	arrow.FLOAT16: {Kind: tensor.Float, Size: 2}, arrow.FLOAT32: {Kind: tensor.Float, Size: 4}, arrow.FLOAT64: {Kind: tensor.Float, Size: 8},
	arrow.INT8: {Kind: tensor.Int, Size: 1}, arrow.INT16: {Kind: tensor.Int, Size: 2}, arrow.INT32: {Kind: tensor.Int, Size: 4}, arrow.INT64: {Kind: tensor.Int, Size: 8},
	arrow.UINT8: {Kind: tensor.Uint, Size: 1}, arrow.UINT16: {Kind: tensor.Uint, Size: 2}, arrow.UINT32: {Kind: tensor.Uint, Size: 4}, arrow.UINT64: {Kind: tensor.Uint, Size: 8},
	arrow.STRING: {Kind: tensor.Bytes}, arrow.LARGE_STRING: {Kind: tensor.Bytes}, arrow.STRING_VIEW: {Kind: tensor.Bytes},
	arrow.BINARY: {Kind: tensor.Bytes}, arrow.LARGE_BINARY: {Kind: tensor.Bytes}, arrow.BINARY_VIEW: {Kind: tensor.Bytes},
}

const uuidExtension, tensorExtension = "arrow.uuid", "arrow.fixed_shape_tensor"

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
		if c.describe(t.StorageType()); t.ExtensionName() == uuidExtension {
			c.Type = tensor.Type{Kind: tensor.Bytes}
		}
	default:
		c.Type = valueTypes[t.ID()]
	}
}

func (c *Column) describeTensor(settings string) {
	var t struct{ Shape, Permutation []int }
	switch err := json.Unmarshal([]byte(settings), &t); {
	case err == nil && len(t.Shape) == 1:
	case err == nil && len(t.Shape) == 2 && t.Shape[1] > 0 && slices.IsSorted(t.Permutation) && c.Lists == 1:
		c.Lists, c.tensorWidth = 2, t.Shape[1]
	default:
		c.Type = tensor.Type{}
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

// Texts yields a column of plain integers, strings or UUIDs, as text.
func (c *Column) Texts() iter.Seq2[string, error] {
	return seq.From(func(visit func(string) error) error {
		return c.each(func(piece arrow.Array, i int) error {
			if coded, ok := piece.(*array.Dictionary); ok && coded.IsValid(i) {
				piece, i = coded.Dictionary(), coded.GetValueIndex(i)
			}
			if piece.IsNull(i) {
				return errors.New("the value is null")
			}
			if binary, ok := piece.(interface{ Value(int) []byte }); ok {
				return visit(string(binary.Value(i)))
			}
			return visit(strings.Clone(piece.ValueStr(i)))
		})
	})
}

// Row is one row of a column of vectors, or of lists of vectors.
type Row struct {
	Data  []byte // little-endian, valid until the next row
	Width int    // of every vector; 0 if the row is an empty list
}

var errNull = errors.New("found a null or an empty vector; a document without tokens is an empty list")

// EachRow visits a column of numbers in one or two lists. It refuses nulls, ragged vectors, and a row of
// more than limit numbers.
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
		if err != nil {
			return err
		}
		width := end - start
		if c.Lists == 2 && c.tensorWidth == 0 {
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
	if start == end {
		return data, nil
	}
	all := slices.Clip(values.Data().Buffers()[1].Bytes()[values.Data().Offset()*size:])
	return append(data, all[start*size:end*size]...), nil
}
