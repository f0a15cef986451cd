package importer

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/gdsembed/gdsembed/index/importer/internal/table"
	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/seq"
	"github.com/gdsembed/gdsembed/internal/textio"
)

// rows yields the rows of a file of metadata.
type rows = iter.Seq2[textio.Row, error]

// Metadata says where the documents' metadata is.
type Metadata struct {
	// Path is JSON Lines, a JSON array, CSV, Parquet or Arrow, with a row for each document.
	Path string
	// IDColumn names the column that says which document a row is for. It does not become a field. The
	// default is "id", or else the only column called like "docid". Without such a column, or with [None],
	// the rows are in the order of the documents.
	IDColumn string
	// Types gives some of a CSV file's columns a type: text, number, decimal-comma, boolean, dmy, mdy or json.
	Types map[string]string
}

// AddMetadata gives the documents the metadata in a file. A fault in a row shows when the documents are read.
func (s *Source) AddMetadata(m Metadata) (err error) {
	defer func() { err = blameInput(err) }()
	if s.metadata != nil {
		return errors.New("give either --metadata or --metadata-columns")
	}
	all, err := m.open(s.warn)
	if err != nil {
		return err
	}
	first := pull(all)
	row := first.next()
	if first.stop(); first.err != nil && !errors.Is(first.err, errChanged) {
		return first.err
	}
	idColumn, err := m.idColumn(row)
	if s.metadata = s.inOrder(all, m.Path); idColumn != None {
		s.metadata = s.joinedByID(all, m.Path, idColumn)
	}
	return err
}

func (m Metadata) open(warn func(error)) (rows, error) {
	for _, format := range []tableFormat{parquetFormat, arrowFormat} {
		if files, err := format.files(m.Path); err == nil && format.hasMagic(files.paths[0]) {
			t, err := format.openAll(files)
			if err != nil {
				return nil, err
			}
			if len(m.Types) > 0 {
				return nil, fmt.Errorf("the columns of %s have their types already", m.Path)
			}
			return t.rows(t.names(func(c *table.Column) bool { return !isUnnamedIndex(c) || c.Name == m.IDColumn }))
		}
	}
	if info, err := os.Stat(m.Path); err != nil || !info.Mode().IsRegular() { // a pipe could not be read twice
		return nil, cmp.Or(err, errNotAFile(m.Path))
	}
	return textio.Rows(m.Path, m.Types, warn)
}

func isUnnamedIndex(c *table.Column) bool { return strings.HasPrefix(c.Name, "__index_level_") }

// idColumn chooses the column of ids by the first row, or returns None.
func (m Metadata) idColumn(first textio.Row) (string, error) {
	var possible []string
	for _, cell := range first.Cells {
		switch {
		case m.IDColumn == "" && strings.EqualFold(cell.Name, "id"):
			return cell.Name, nil
		case textio.IsIDHeading(cell.Name):
			possible = append(possible, cell.Name)
		case cell.Name == "" && cell.Text != "" && cell.Text != "0" && cell.Text != "1": // a pandas index that is no row number
			possible = append(possible, "")
		}
	}
	if len(possible) > 1 {
		possible = slices.DeleteFunc(possible, func(name string) bool { return name == "" })
	}
	switch {
	case m.IDColumn != "" || len(possible) == 0:
		return cmp.Or(m.IDColumn, None), nil
	case len(possible) > 1:
		return "", fmt.Errorf("%s: any of %.60q could hold the ids; %s", m.Path, possible, chooseIDColumn)
	}
	return possible[0], nil
}

const chooseIDColumn = "--metadata-id-column names the column of ids, or with none takes the rows in order"

// objectOf makes a row into an object. It leaves out the ids, and the unnamed column of row numbers that
// pandas and R write. Beside an id, a lone object called "metadata" is taken for the metadata itself.
func objectOf(row textio.Row, idColumn string) (base.Metadata, error) {
	cells := slices.DeleteFunc(row.Cells, func(c textio.Cell) bool {
		return c.Name == idColumn && idColumn != None || c.Name == "" && c.Text != ""
	})
	text := []byte("{")
	for i, cell := range cells {
		if i > 0 {
			text = append(text, ',')
		}
		text, _ = jsontext.AppendQuote(text, cell.Name) // it replaces what is not UTF-8
		text = append(append(text, ':'), cell.JSON...)
	}
	if text = append(text, '}'); idColumn != None && len(cells) == 1 && cells[0].Name == "metadata" && cells[0].JSON.Kind() == '{' {
		text = cells[0].JSON
	}
	compact, err := base.Metadata(text).AppendCompact(nil)
	if err != nil {
		return "", fmt.Errorf("%v: %w", row.Place, err)
	}
	return base.Metadata(compact), nil
}

// inOrder gives the first document the first row, and so on.
func (s *Source) inOrder(all rows, path string) iter.Seq2[base.Metadata, error] {
	return seq.From(func(visit func(base.Metadata) error) error {
		var count int64
		err := seq.Each(all, func(row textio.Row) error {
			object, err := objectOf(row, None)
			if count++; err != nil || count > s.length {
				return err
			}
			return visit(object)
		})
		if err == nil && count != s.length {
			return fmt.Errorf(`%s has %d rows; expected %d, one for each document, or a column "id"; a CSV file also needs a header`, path, count, s.length)
		}
		return err
	})
}

// names yields the documents' ids.
func (s *Source) names() fields {
	if s.ids != nil {
		return s.ids
	}
	return func(yield func(textio.Field, error) bool) {
		for n := range s.length {
			if !yield(textio.Field{Text: strconv.FormatInt(n, 10)}, nil) {
				return
			}
		}
	}
}

// All is the value of Parquet.MetadataColumns that keeps every column without another use.
const All = "all"

// openMetadata makes some of a table's columns the metadata.
func (p Parquet) openMetadata(t tables, s *Source) error {
	names := strings.Split(p.MetadataColumns, ",")
	switch p.MetadataColumns {
	case "", None:
		return nil
	case All:
		// openVectors and openIDs report any fault in these choices.
		cls := cmp.Or(p.CLSColumn, t.present("cls"))
		bow, _ := t.bowName(p.BOWColumn, cls)
		mask, _ := t.maskName(p.MaskColumn)
		id, _ := t.idName(p.IDColumn)
		used := []string{cls, bow, mask, id}
		names = t.names(func(c *table.Column) bool {
			return !isUnnamedIndex(c) && !slices.ContainsFunc(used, func(name string) bool { return find(c.File, name) == c })
		})
	}
	all, err := t.rows(names)
	s.metadata = s.inOrder(all, p.Path)
	return err
}

// rows returns some columns of the tables, row by row.
func (t tables) rows(names []string) (rows, error) {
	for i := range names {
		names[i] = strings.TrimSpace(names[i])
		if _, err := t.column(names[i], "", func(*table.Column) bool { return true }); err != nil {
			return nil, err
		}
	}
	return seq.From(func(visit func(textio.Row) error) (err error) {
		for i := 0; i < len(t) && err == nil; i++ {
			err = eachTableRow(t[i], names, visit)
		}
		return err
	}), nil
}

func eachTableRow(f *table.File, names []string, visit func(textio.Row) error) error {
	columns := map[string]*cursor[jsontext.Value]{}
	for _, name := range names {
		if c := find(f, name); c != nil {
			columns[name] = pull(c.Values())
			defer columns[name].stop()
		} else if f.Rows > 0 {
			return withColumns(f, "no column is called %q", name)
		}
	}
	for n := range f.Rows {
		row := textio.Row{Place: rowOf(f.Path, n)}
		for _, name := range names {
			if row.Cells = append(row.Cells, textio.Cell{Name: name, JSON: columns[name].next()}); columns[name].err != nil {
				return columns[name].err
			}
		}
		if err := visit(row); err != nil {
			return err
		}
	}
	return nil
}
