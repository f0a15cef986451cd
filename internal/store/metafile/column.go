package metafile

import (
	"slices"
	"sync"

	"github.com/gdsembed/gdsembed/internal/metadata"
)

// mostColumns is the number of fields whose columns a file keeps.
const mostColumns = 2

// Column has the value of one field for each row. It is built from the index, and takes 4 bytes a row.
type Column struct {
	field string
	// values has 0 for a row that is in no group, and otherwise the number of the row's term minus base.
	values []uint32
	base   int64
}

// columnCache has the columns that were used last, the latest first.
type columnCache struct {
	mu      sync.Mutex
	columns []*Column
}

// Column returns a field's column.
func (r *Reader) Column(field string) (_ *Column, err error) {
	cache := &r.columns
	cache.mu.Lock()
	defer cache.mu.Unlock()
	var column *Column
	if i := slices.IndexFunc(cache.columns, func(c *Column) bool { return c.field == field }); i >= 0 {
		column = cache.columns[i]
		cache.columns = slices.Delete(cache.columns, i, i+1)
	} else if column, err = r.buildColumn(field); err != nil {
		return nil, err
	}
	cache.columns = slices.Insert(cache.columns[:min(len(cache.columns), mostColumns-1)], 0, column)
	return column, nil
}

func (r *Reader) buildColumn(field string) (*Column, error) {
	column := &Column{field: field}
	values, compound := metadata.GroupSpans(field)
	set := func(rows []uint32, value uint32) {
		for _, row := range rows {
			column.values[row] = value
		}
	}
	err := r.eachTerm(values, func(c *cursor, rows []uint32) error {
		if column.values == nil {
			column.values, column.base = make([]uint32, r.Rows), c.number-1
		}
		set(rows, uint32(c.number-column.base))
		return nil
	})
	if err != nil || column.values == nil {
		return column, err
	}
	return column, r.eachTerm(compound, func(_ *cursor, rows []uint32) error {
		set(rows, 0)
		return nil
	})
}

// TermNumber returns the number of the term that a row has in the column's field, or -1.
func (c *Column) TermNumber(row int) int64 {
	if c.values == nil || c.values[row] == 0 {
		return -1
	}
	return c.base + int64(c.values[row])
}

// Term returns the term with a number.
func (r *Reader) Term(number int64) (string, error) {
	c := cursor{Reader: r}
	err := c.enter(number / groupTerms)
	for err == nil && c.term != nil && c.number < number {
		err = c.advance()
	}
	return string(c.term), err
}
