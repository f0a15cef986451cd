package table

import (
	"encoding/json"
	"fmt"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
)

type rangeIndex struct {
	Kind, Name        string
	Start, Stop, Step int64
}

// addPandasIndex makes a column of a named index of evenly spaced integers, which pandas keeps only in the
// table's metadata.
func (f *File) addPandasIndex(metadata arrow.Metadata) {
	var pandas struct {
		Indexes []rangeIndex `json:"index_columns"`
	}
	text, _ := metadata.GetValue("pandas")
	if json.Unmarshal([]byte(text), &pandas) != nil { // an index that has a column is a string there
		return
	}
	for _, index := range pandas.Indexes {
		if index.Kind == "range" && index.Name != "" && index.Step != 0 {
			f.Columns = append(f.Columns, newColumn(f, arrow.Field{Name: index.Name, Type: arrow.PrimitiveTypes.Int64}, index.batches(f.Rows)))
		}
	}
}

func (r rangeIndex) batches(rows int64) batches {
	return func(visit func(arrow.Array) error) error {
		inside := func(row int64) bool {
			return r.Step > 0 == (r.Start+row*r.Step < r.Stop) && r.Start+row*r.Step != r.Stop
		}
		if inside(rows) || rows > 0 && !inside(rows-1) {
			return fmt.Errorf("pandas' index does not fit the file's %d rows, so their ids are lost; save the table after reset_index()", rows)
		}
		const batchRows = 4096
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
