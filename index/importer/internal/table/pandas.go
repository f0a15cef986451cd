package table

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
)

type rangeIndex struct {
	Kind, Name        string
	Start, Stop, Step int64
}

// unnamedIndex is what pandas calls the column of an index without a name.
const unnamedIndex = "__index_level_0__"

// addPandasIndex marks the columns of a pandas index. It makes a column of an index of evenly spaced
// integers, which pandas keeps only in the table's metadata.
func (f *File) addPandasIndex(metadata arrow.Metadata) {
	var pandas struct {
		Indexes []json.RawMessage `json:"index_columns"`
	}
	text, _ := metadata.GetValue("pandas")
	if json.Unmarshal([]byte(text), &pandas) != nil {
		return
	}
	for _, entry := range pandas.Indexes {
		var index rangeIndex
		if json.Unmarshal(entry, &index.Name) != nil && json.Unmarshal(entry, &index) == nil && index.Kind == "range" && index.Step != 0 &&
			(index.Name != "" || index.fits(f.Rows)) {
			c := newColumn(f, arrow.Field{Name: cmp.Or(index.Name, unnamedIndex), Type: arrow.PrimitiveTypes.Int64}, index.batches(f.Rows))
			c.RowNumbers = index.Name == "" && index.Start == 0 && index.Step == 1
			f.Columns = append(f.Columns, c)
		}
		for _, c := range f.Columns {
			c.NamedIndex = c.NamedIndex || c.Name == index.Name && !strings.HasPrefix(c.Name, "__index_level_")
		}
	}
}

// fits reports whether the index has exactly one value for each row. A tool that splits a table copies its metadata.
func (r rangeIndex) fits(rows int64) bool {
	inside := func(row int64) bool {
		return r.Step > 0 == (r.Start+row*r.Step < r.Stop) && r.Start+row*r.Step != r.Stop
	}
	return !inside(rows) && (rows == 0 || inside(rows-1))
}

func (r rangeIndex) batches(rows int64) batches {
	return func(visit func(arrow.Array) error) error {
		if !r.fits(rows) {
			return fmt.Errorf("pandas' index does not fit the file's %d rows, so their ids are lost; save the table after reset_index()", rows)
		}
		builder := array.NewInt64Builder(memory.DefaultAllocator)
		for row := range rows {
			if builder.Append(r.Start + row*r.Step); builder.Len() == batchRows || row == rows-1 {
				if err := visit(builder.NewArray()); err != nil {
					return err
				}
			}
		}
		return nil
	}
}
