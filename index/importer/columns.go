package importer

import (
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/x448/float16"

	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/index/importer/internal/table"
	"github.com/gdsembed/gdsembed/internal/seq"
	"github.com/gdsembed/gdsembed/internal/textio"
)

type tables []*table.File

func find(f *table.File, name string) *table.Column {
	i := slices.IndexFunc(f.Columns, func(c *table.Column) bool { return c.Name == name })
	if i < 0 {
		i = slices.IndexFunc(f.Columns, func(c *table.Column) bool { return strings.EqualFold(c.Name, name) })
	}
	if i < 0 {
		return nil
	}
	return f.Columns[i]
}

// first returns the first file that has rows. An empty file's columns may have no types.
func (t tables) first() *table.File {
	return t[max(0, slices.IndexFunc(t, func(f *table.File) bool { return f.Rows > 0 }))]
}

// names returns the names of the columns that fit.
func (t tables) names(fits func(*table.Column) bool) (names []string) {
	for _, c := range t.first().Columns {
		if fits(c) {
			names = append(names, c.Name)
		}
	}
	return names
}

// withColumns makes an error that ends with a list of the file's columns.
func withColumns(f *table.File, format string, args ...any) error {
	var columns []string
	for _, c := range f.Columns {
		if !c.RowNumbers {
			columns = append(columns, c.String())
		}
	}
	return fmt.Errorf("%s: %s; its columns are %s", f.Path, fmt.Sprintf(format, args...), strings.Join(columns, ", "))
}

// present returns name if any file has such a column. Every file must then have it.
func (t tables) present(name string) string {
	if slices.ContainsFunc(t, func(f *table.File) bool { return find(f, name) != nil }) {
		return name
	}
	return ""
}

// column is the same column of every file. It is nil if absent.
type column []*table.Column

func (t tables) column(name, expected string, fits func(*table.Column) bool) (column, error) {
	if name == "" || name == None {
		return nil, nil
	}
	found := column{}
	for _, f := range t {
		c := find(f, name)
		switch {
		case f.Rows == 0:
			// An empty shard adds nothing, and its writer could not infer types.
		case c == nil:
			return nil, withColumns(f, "no column is called %q", name)
		case !fits(c):
			return nil, withColumns(f, "column %q has the wrong type: expected %s", name, expected)
		default:
			found = append(found, c)
		}
	}
	return found, nil
}

func (c column) fields() fields {
	return seq.From(func(visit func(textio.Field) error) error {
		for _, part := range c {
			at := rowOf(part.Path, -1)
			err := seq.Each(part.Texts(), func(text string) error {
				at.Number++
				return visit(textio.Field{Text: text, Place: at})
			})
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func (c column) eachRow(visit func(*table.Column, table.Row) error) error {
	for _, part := range c {
		if err := part.EachRow(index.MaxRecordBytes/2, func(row table.Row) error { return visit(part, row) }); err != nil {
			return err
		}
	}
	return nil
}

// masks yields each row's mask, which is valid until the next. It returns nil for an absent column.
func (c column) masks() iter.Seq2[[]bool, error] {
	if c == nil {
		return nil
	}
	return seq.From(func(visit func([]bool) error) error {
		var keep []bool
		return c.eachRow(func(part *table.Column, row table.Row) (err error) {
			if keep, err = parseMask(keep, part.Type, row.Data); err != nil {
				return err
			}
			return visit(keep)
		})
	})
}

var errFound = errors.New("found")

// vectors returns the width of the first vector, or 0 and nil if there is none.
func (c column) vectors() (width int, all vectors, err error) {
	err = c.eachRow(func(_ *table.Column, row table.Row) error {
		if width = row.Width; width > index.MaxWidth {
			return fmt.Errorf("a vector has %d numbers; expected at most %d", width, index.MaxWidth)
		} else if width > 0 {
			return errFound
		}
		return nil
	})
	if !errors.Is(err, errFound) {
		return 0, nil, err
	}
	return width, seq.From(func(visit func([]float16.Float16) error) error {
		var converter converter
		return c.eachRow(func(part *table.Column, row table.Row) error {
			if noTokens := row.Width == 0 && part.Lists >= 2; row.Width != width && !noTokens {
				return fmt.Errorf("a vector has %d numbers; expected %d, like the column's first", row.Width, width)
			}
			halves, bad := converter.convert(part.Type, row.Data, width)
			if bad != nil {
				return fmt.Errorf("vector %d: %w", bad.vector, bad)
			}
			return visit(halves)
		})
	}), nil
}
