package importer

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/x448/float16"

	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/parquetcol"
	"github.com/gdsembed/gdsembed/internal/seq"
	"github.com/gdsembed/gdsembed/internal/textio"
)

// Parquet says where a table of one document a row is. A column that is named
// must exist. One that is not is looked for under its default, and may be absent.
type Parquet struct {
	// Path is a file, a folder of numbered shards, or a pattern with *.
	Path string
	// CLSColumn is a list of floats. The default is "cls".
	CLSColumn string
	// BOWColumn is a list of lists of floats. The default is "bow".
	BOWColumn string
	// IDColumn holds integers or strings. The default is "id", or else the one
	// column called something like "docid" or "_id". Without it, ids count from 0.
	IDColumn string
}

// OpenParquet opens Parquet files. It reads all footers and ids, and takes the
// widths from the first vectors.
func OpenParquet(p Parquet) (*Source, error) {
	paths, name, err := resolve(p.Path, parquetRole)
	if err != nil {
		return nil, err
	}
	if name != "" {
		return nil, fmt.Errorf("%s: columns are not chosen with :NAME; give each as an option", p.Path)
	}
	s := new(Source)
	tables := make([]table, len(paths))
	for i, path := range paths {
		file, err := parquetcol.Stat(path)
		if err != nil {
			return nil, err
		}
		tables[i] = table{path, file}
		s.length += file.Rows
	}
	cls, bow, ids, err := p.columns(tables)
	if err != nil {
		return nil, err
	}
	if s.shape.CLS, s.cls, err = cls.vectors(); err != nil {
		return nil, err
	}
	if s.shape.BOW, s.bow, err = bow.vectors(); err != nil {
		return nil, err
	}
	if s.cls == nil && s.bow == nil {
		return nil, fmt.Errorf("%s holds no vectors, so their width is unknown", p.Path)
	}
	if ids != nil {
		_, err = s.setIDs(ids.fields())
	}
	if err := cmp.Or(err, s.shape.Validate()); err != nil {
		return nil, err
	}
	return s, nil
}

func (p Parquet) columns(tables []table) (cls, bow, ids column, err error) {
	floats := func(lists int) func(*parquetcol.Column) bool {
		return func(c *parquetcol.Column) bool { return c.Lists == lists && c.Type.IsFloat() }
	}
	cls, clsErr := findColumn(tables, cmp.Or(p.CLSColumn, present(tables, "cls")), "CLS as a list of floats", floats(1))
	bow, bowErr := findColumn(tables, cmp.Or(p.BOWColumn, present(tables, "bow")), "BOW as a list of lists of floats", floats(2))
	if err := cmp.Or(clsErr, bowErr); err != nil {
		return nil, nil, nil, err
	}
	if cls == nil && bow == nil {
		return nil, nil, nil, tables[0].errorf(`no column is called "cls" or "bow"; name those that hold the vectors (--cls-column, --bow-column)`)
	}
	name := cmp.Or(p.IDColumn, present(tables, "id"))
	if name == "" {
		if name, err = tables[0].idColumn(); err != nil {
			return nil, nil, nil, err
		}
	}
	ids, err = findColumn(tables, name, "ids as integers or strings", func(c *parquetcol.Column) bool {
		return c.Lists == 0 && c.Type.Kind != "" && !c.Type.IsFloat()
	})
	return cls, bow, ids, err
}

type table struct {
	path string
	*parquetcol.File
}

func (t table) find(name string) *parquetcol.Column {
	i := slices.IndexFunc(t.Columns, func(c *parquetcol.Column) bool { return c.Name == name })
	if i < 0 {
		i = slices.IndexFunc(t.Columns, func(c *parquetcol.Column) bool { return strings.EqualFold(c.Name, name) })
	}
	if i < 0 {
		return nil
	}
	return t.Columns[i]
}

func (t table) idColumn() (name string, err error) {
	for _, c := range t.Columns {
		if !textio.IsIDHeading(c.Name) {
			continue
		}
		if name != "" {
			return "", t.errorf("both %q and %q could hold the ids; name one (--id-column)", name, c.Name)
		}
		name = c.Name
	}
	return name, nil
}

// errorf ends the message with the columns that there are.
func (t table) errorf(format string, args ...any) error {
	columns := make([]string, len(t.Columns))
	for i, c := range t.Columns {
		columns[i] = c.String()
	}
	return fmt.Errorf("%s: %s; its columns are %s", t.path, fmt.Sprintf(format, args...), strings.Join(columns, ", "))
}

// present returns name if any file has such a column, so that all must.
func present(tables []table, name string) string {
	if slices.ContainsFunc(tables, func(t table) bool { return t.find(name) != nil }) {
		return name
	}
	return ""
}

// column is the same column of every file. It is nil if absent.
type column []*parquetcol.Column

func findColumn(tables []table, name, expected string, fits func(*parquetcol.Column) bool) (column, error) {
	if name == "" {
		return nil, nil
	}
	found := column{}
	for _, t := range tables {
		c := t.find(name)
		switch {
		case t.Rows == 0:
			// An empty shard adds nothing, and its writer could not infer types.
		case c == nil:
			return nil, t.errorf("no column is called %q", name)
		case !fits(c):
			return nil, t.errorf("column %q has the wrong type: expected %s", name, expected)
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

func (c column) eachRow(visit func(*parquetcol.Column, parquetcol.Row) error) error {
	for _, part := range c {
		if err := part.EachRow(index.MaxRecordBytes/2, func(row parquetcol.Row) error { return visit(part, row) }); err != nil {
			return err
		}
	}
	return nil
}

var errFound = errors.New("found")

// vectors returns the width of the first vector, or 0 and nil if there is none.
func (c column) vectors() (width int, all vectors, err error) {
	err = c.eachRow(func(_ *parquetcol.Column, row parquetcol.Row) error {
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
		return c.eachRow(func(part *parquetcol.Column, row parquetcol.Row) error {
			if noTokens := row.Width == 0 && part.Lists == 2; row.Width != width && !noTokens {
				return fmt.Errorf("a vector has %d numbers; expected %d, like the column's first", row.Width, width)
			}
			halves, ok := converter.convert(part.Type, row.Data)
			if !ok {
				vector, err := converter.culprit(part.Type, row.Data, width)
				return fmt.Errorf("vector %d: %w", vector, err)
			}
			return visit(halves)
		})
	}), nil
}
