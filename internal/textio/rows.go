package textio

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"regexp"
	"slices"
	"strings"

	"github.com/gdsembed/gdsembed/internal/seq"
	"github.com/go-json-experiment/json/jsontext"
)

// Row is one row of a table, or one JSON object.
type Row struct {
	Cells []Cell
	Place Place
}

// Names returns the names of the row's cells.
func (r Row) Names() (names []string) {
	for _, cell := range r.Cells {
		names = append(names, cell.Name)
	}
	return names
}

// Cell finds a cell by its name, in any letter case.
func (r Row) Cell(name string) (_ Cell, found bool) {
	if i := indexOfName(r.Cells, name, func(c Cell) string { return c.Name }); i >= 0 {
		return r.Cells[i], true
	}
	return Cell{}, false
}

// indexOfName prefers the item whose name has the same letter case. It returns -1 if no item has the name.
func indexOfName[T any](items []T, name string, nameOf func(T) string) int {
	if i := slices.IndexFunc(items, func(item T) bool { return nameOf(item) == name }); i >= 0 {
		return i
	}
	return slices.IndexFunc(items, func(item T) bool { return strings.EqualFold(nameOf(item), name) })
}

// Cell is a named value of a row.
type Cell struct {
	Name string
	JSON jsontext.Value
	// Text is the cell as a CSV file spells it. It is empty for other formats.
	Text string
	// IsIndex marks the column without a name in which pandas and R write a table's row labels.
	IsIndex bool
}

// Spelling returns a string or a number as the file spells it, without quotes. It returns "" for other JSON.
func (c Cell) Spelling() string {
	switch {
	case c.Text != "":
		return strings.TrimSpace(c.Text)
	case c.JSON.Kind() == '0':
		return string(c.JSON)
	}
	text, _ := jsontext.AppendUnquote(nil, c.JSON) // it gives nothing for a value that is no string
	return string(text)
}

// RowOptions helps to read a CSV file.
type RowOptions struct {
	// Types names one of the [ColumnTypes] for some columns.
	Types map[string]string
	// Expected is the number of rows that the caller expects. It serves only to tell a title from a header.
	Expected int64
	Warn     func(error)
}

// Rows yields the objects of JSON Lines or of a JSON array, or else the rows of a CSV file.
func Rows(path string, options RowOptions) (iter.Seq2[Row, error], error) {
	if !isJSON(path) {
		return csvRows(path, options)
	}
	if len(options.Types) > 0 {
		return nil, fmt.Errorf("%s is JSON, whose values have their types already", path)
	}
	return seq.From(func(visit func(Row) error) error {
		return scan(path, func(r io.Reader) error { return eachObject(path, r, visit) })
	}), nil
}

func eachObject(path string, r io.Reader, visit func(Row) error) error {
	d := jsontext.NewDecoder(&withoutNaN{lines: bufio.NewReaderSize(r, 1<<16)})
	for at, width := (Place{path, "row", 0}), 0; ; {
		token, err := d.ReadToken()
		switch kind := token.Kind(); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return jsonError(at, err)
		case kind == '[' && d.StackDepth() == 1, kind == ']':
			continue
		case kind != '{':
			return fmt.Errorf("%v: found %.40s; expected a JSON object", at, token)
		}
		row := Row{Place: at}
		if row.Cells, err = readCells(d, width); err != nil {
			return jsonError(at, err)
		}
		at.Number, width = at.Number+1, len(row.Cells)
		if err := visit(row); err != nil {
			return err
		}
	}
}

// readCells reads the rest of an object, which probably has width fields.
func readCells(d *jsontext.Decoder, width int) ([]Cell, error) {
	cells := make([]Cell, 0, width)
	for {
		token, err := d.ReadToken()
		if err != nil || token.Kind() == '}' {
			return cells, err
		}
		name := token.String()
		value, err := d.ReadValue()
		if err != nil {
			return nil, err
		}
		cells = append(cells, Cell{Name: name, JSON: value.Clone()})
	}
}

// withoutNaN turns NaN into null as JSON is read. Python's json module writes NaN for a missing number.
type withoutNaN struct {
	lines *bufio.Reader
	line  []byte
}

var stringOrNaN = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|NaN`)

func (w *withoutNaN) Read(into []byte) (_ int, err error) {
	if len(w.line) == 0 {
		if w.line, err = w.lines.ReadBytes('\n'); len(w.line) == 0 || err != nil && !errors.Is(err, io.EOF) {
			return 0, err
		}
		if bytes.Contains(w.line, []byte("NaN")) {
			w.line = stringOrNaN.ReplaceAllFunc(w.line, func(found []byte) []byte {
				if found[0] == '"' {
					return found
				}
				return []byte("null")
			})
		}
	}
	n := copy(into, w.line)
	w.line = w.line[n:]
	return n, nil
}
