package importer

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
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
	// default is "id", the only column called like "docid", or a column that holds the documents' ids. Without
	// such a column, or with [None], the rows are in the order of the documents.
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
	all, disorder, err := m.open(s)
	if err != nil {
		return err
	}
	start := pull(all)
	first, _ := start.next(), start.next()
	if start.stop(); start.err != nil && !errors.Is(start.err, errChanged) {
		return start.err
	}
	if isAlone := start.err != nil; isAlone && s.isByID(first) {
		s.metadata = s.joinedByID(rowsByID(first), m.Path, idColumn{name: "id"})
		return nil
	}
	ids, err := s.findIDColumn(m, all, first)
	switch disorder = cmp.Or(disorder, s.disorder); {
	case err != nil:
	case ids.name != None:
		s.metadata = s.joinedByID(all, m.Path, ids)
	case disorder != nil && m.IDColumn == "" && !ids.isConfirmed:
		return fmt.Errorf("%s has no column of ids, and its rows may be in another order than the documents: %w; %s", m.Path, disorder, chooseIDColumn)
	default:
		s.metadata = s.inOrder(all, m.Path)
	}
	return err
}

// isByID reports whether a file's only row is like {"doc1": {…}, "doc2": {…}}.
func (s *Source) isByID(row textio.Row) bool {
	ids := pull(s.names())
	defer ids.stop()
	return slices.Contains(row.Names(), ids.next().Text) && hasOnlyObjects(row)
}

func hasOnlyObjects(row textio.Row) bool {
	return !slices.ContainsFunc(row.Cells, func(c textio.Cell) bool { return c.JSON.Kind() != '{' })
}

// rowsByID turns each cell into a row like {"id": "doc1", "metadata": {…}}.
func rowsByID(whole textio.Row) rows {
	return func(yield func(textio.Row, error) bool) {
		for _, cell := range whole.Cells {
			if !yield(textio.Row{Place: whole.Place, Cells: []textio.Cell{{Name: "id", Text: cell.Name}, {Name: "metadata", JSON: cell.JSON}}}, nil) {
				return
			}
		}
	}
}

// open returns the rows of the file. If they lie in several files whose names give no order, disorder says why.
func (m Metadata) open(s *Source) (_ rows, disorder, err error) {
	var tableErr error
	for _, format := range []tableFormat{parquetFormat, arrowFormat} {
		files, err := format.files(m.Path)
		if tableErr = cmp.Or(tableErr, err); err != nil || !format.hasMagic(files.paths[0]) {
			continue
		}
		t, err := format.openAll(files)
		if err != nil {
			return nil, nil, err
		}
		if len(m.Types) > 0 {
			return nil, nil, fmt.Errorf("the columns of %s have their types already", m.Path)
		}
		names := t.names(func(c *table.Column) bool { return !isUnnamedIndex(c) || holdsIDs(c) })
		all, err := t.rows(append(names, t.partitions().names...))
		return all, files.disorder, err
	}
	if !isFile(m.Path) {
		return nil, nil, cmp.Or(tableErr, fmt.Errorf("%s: metadata in several files must be Parquet or Arrow", m.Path))
	}
	all, err := textio.Rows(m.Path, textio.RowOptions{Types: m.Types, Expected: s.length, Warn: s.warn})
	return all, nil, err
}

// unnamedIndex starts the name of each column in which pandas keeps an index without a name.
const unnamedIndex = "__index_level_"

func isUnnamedIndex(c *table.Column) bool { return strings.HasPrefix(c.Name, unnamedIndex) }

// objectOf makes a row into an object. It leaves out the column of ids, and the row numbers that pandas and R
// write. Beside an id, a lone object called "metadata" is taken for the metadata itself.
func objectOf(row textio.Row, ids idColumn) (base.Metadata, error) {
	id, hasID := row.Cell(ids.name)
	hasID = hasID && ids.name != None && !ids.isField
	cells := slices.DeleteFunc(row.Cells, func(c textio.Cell) bool {
		return hasID && c.Name == id.Name || c.IsIndex && c.JSON.Kind() != '"'
	})
	size := len("{}")
	for _, cell := range cells {
		size += len(`"":,`) + len(cell.Name) + len(cell.JSON)
	}
	text := append(make([]byte, 0, size), '{')
	for i, cell := range cells {
		if i > 0 {
			text = append(text, ',')
		}
		text, _ = jsontext.AppendQuote(text, cell.Name) // it replaces what is not UTF-8
		text = append(append(text, ':'), cell.JSON...)
	}
	if text = append(text, '}'); hasID && len(cells) == 1 && cells[0].Name == "metadata" && cells[0].JSON.Kind() == '{' {
		text = cells[0].JSON
	}
	compact, err := base.Metadata(text).AppendCompact(nil)
	if err != nil {
		return "", fmt.Errorf("%v: %w", row.Place, err)
	}
	return base.Metadata(compact), nil
}

const objectForEachRow = `JSON needs an object for each row, as pandas writes it with to_json(orient="records")`

// inOrder gives the first document the first row, and so on.
func (s *Source) inOrder(all rows, path string) iter.Seq2[base.Metadata, error] {
	return seq.From(func(visit func(base.Metadata) error) error {
		var count int64
		var advice string
		err := seq.Each(all, func(row textio.Row) error {
			if count == 0 {
				advice = adviceOnCount(row)
			}
			object, err := objectOf(row, idColumn{name: None})
			if count++; err != nil || count > s.length {
				return err
			}
			return visit(object)
		})
		if err == nil && count != s.length {
			return fmt.Errorf(`%s has %d rows; expected %d, one for each document, or a column "id"%s`, path, count, s.length, advice)
		}
		return err
	})
}

// adviceOnCount says what may be wrong with a file that starts with a row, if it has too many rows or too few.
func adviceOnCount(first textio.Row) string {
	switch {
	case first.Place.Unit == "line":
		names := first.Names()
		return fmt.Sprintf("; the header gave the columns %.30q, the first row is line %d, and empty rows do not count", names[:min(len(names), 8)], first.Place.Number)
	case hasOnlyObjects(first):
		return "; " + objectForEachRow
	}
	return ""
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
		names = append(names, t.partitions().names...)
	}
	all, err := t.rows(names)
	s.metadata = s.inOrder(all, p.Path)
	return err
}

// rows returns the named columns of the tables, row by row.
func (t tables) rows(names []string) (rows, error) {
	folders := t.partitions()
	for i := range names {
		names[i] = strings.TrimSpace(names[i])
		for _, f := range t {
			// The index is left out anyway if it only numbers the rows, so a file may lack it.
			if f.Rows > 0 && find(f, names[i]) == nil && !slices.Contains(folders.names, names[i]) && !strings.HasPrefix(names[i], unnamedIndex) {
				return nil, withColumns(f, "no column is called %q", names[i])
			}
		}
	}
	return seq.From(func(visit func(textio.Row) error) (err error) {
		for i := 0; i < len(t) && err == nil; i++ {
			err = eachTableRow(t[i], names, folders, visit)
		}
		return err
	}), nil
}

func eachTableRow(f *table.File, names []string, folders partitions, visit func(textio.Row) error) error {
	cells, columns := make([]textio.Cell, len(names)), map[int]*cursor[jsontext.Value]{}
	for i, name := range names {
		cells[i] = textio.Cell{Name: name, JSON: folders.value(f, name), IsIndex: strings.HasPrefix(name, unnamedIndex)}
		if c := find(f, name); c != nil {
			columns[i] = pull(c.Values())
			defer columns[i].stop()
		}
	}
	for n := range f.Rows {
		row := textio.Row{Place: rowOf(f.Path, n), Cells: slices.Clone(cells)}
		for i, column := range columns {
			if row.Cells[i].JSON = column.next(); column.err != nil {
				return column.err
			}
		}
		if err := visit(row); err != nil {
			return err
		}
	}
	return nil
}
