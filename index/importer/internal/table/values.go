package table

import (
	"fmt"
	"iter"
	"math"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/extensions"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/gdsembed/gdsembed/internal/seq"
)

// Values yields a column of any type as JSON. Dates, times and NaN become what the Python package makes of them.
func (c *Column) Values() iter.Seq2[jsontext.Value, error] {
	return seq.From(func(visit func(jsontext.Value) error) error {
		return c.each(func(piece arrow.Array, i int) error {
			value, err := valueAt(piece, i)
			text, isJSON := value.(jsontext.Value)
			if err == nil && !isJSON {
				text, err = json.Marshal(value, json.Deterministic(true))
			}
			if err != nil {
				return err
			}
			return visit(text)
		})
	})
}

func valueAt(values arrow.Array, i int) (any, error) {
	if values.IsNull(i) {
		return nil, nil
	}
	switch a := values.(type) {
	case *array.Dictionary:
		return valueAt(a.Dictionary(), a.GetValueIndex(i))
	case *extensions.UUIDArray, *array.Date32, *array.Date64:
		return a.ValueStr(i), nil
	case array.ExtensionArray:
		return valueAt(a.Storage(), i)
	case *array.Struct:
		fields := a.DataType().(*arrow.StructType).Fields()
		return objectOf(0, len(fields), func(n int) (string, arrow.Array, int) { return fields[n].Name, a.Field(n), i })
	case *array.Map:
		start, end := a.ValueOffsets(i)
		return objectOf(int(start), int(end), func(n int) (string, arrow.Array, int) { return a.Keys().ValueStr(n), a.Items(), n })
	case array.ListLike:
		inner, start, end, err := elements(a, i)
		list := make([]any, end-start)
		for n := 0; n < len(list) && err == nil; n++ {
			list[n], err = valueAt(inner, start+n)
		}
		return list, err
	}
	return scalarAt(values, i)
}

func objectOf(start, end int, field func(n int) (name string, values arrow.Array, i int)) (_ any, err error) {
	object := map[string]any{}
	for n := start; n < end && err == nil; n++ {
		name, values, i := field(n)
		object[name], err = valueAt(values, i)
	}
	return object, err
}

func scalarAt(values arrow.Array, i int) (any, error) {
	const clock = "15:04:05.000000"
	switch a := values.(type) {
	case *array.Float16:
		return finite(float64(a.Value(i).Float32()))
	case *array.Float32:
		return finite(float64(a.Value(i)))
	case *array.Float64:
		return finite(a.Value(i))
	case *array.Timestamp:
		return a.Value(i).ToTime(a.DataType().(*arrow.TimestampType).Unit).Format("2006-01-02T" + clock + "Z"), nil
	case *array.Time32:
		return a.Value(i).ToTime(a.DataType().(*arrow.Time32Type).Unit).Format(clock), nil
	case *array.Time64:
		return a.Value(i).ToTime(a.DataType().(*arrow.Time64Type).Unit).Format(clock), nil
	case *array.Null:
		return nil, nil
	case interface{ Value(int) string }:
		quoted, err := jsontext.AppendQuote(nil, a.Value(i))
		return jsontext.Value(quoted), err
	}
	if id := values.DataType().ID(); id == arrow.BOOL || arrow.IsInteger(id) || arrow.IsDecimal(id) {
		return jsontext.Value(values.ValueStr(i)), nil
	}
	return nil, fmt.Errorf("metadata is JSON, and cannot hold the type %v; convert the column, or leave it out", values.DataType())
}

func finite(number float64) (any, error) {
	if math.IsInf(number, 0) {
		return nil, fmt.Errorf("metadata is JSON, and cannot hold the number %v", number)
	} else if math.IsNaN(number) {
		return nil, nil
	}
	return number, nil
}
