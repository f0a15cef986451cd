package textio

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"regexp"

	"github.com/gdsembed/gdsembed/internal/seq"
	"github.com/go-json-experiment/json/jsontext"
)

// Row is one row of a table, or one JSON object.
type Row struct {
	Cells []Cell
	Place Place
}

// Cell is a named value of a row.
type Cell struct {
	Name string
	JSON jsontext.Value
	// Text is the cell as a CSV file spells it. It is empty for other formats.
	Text string
}

// Rows yields the objects of JSON Lines or of a JSON array, or else the rows of a CSV file. types names a
// [ColumnTypes] entry for some of a CSV file's columns.
func Rows(path string, types map[string]string, warn func(error)) (iter.Seq2[Row, error], error) {
	if !isJSON(path) {
		return csvRows(path, types, warn)
	}
	if len(types) > 0 {
		return nil, fmt.Errorf("%s is JSON, whose values have their types already", path)
	}
	return seq.From(func(visit func(Row) error) error {
		return scan(path, func(r io.Reader) error { return eachObject(path, r, visit) })
	}), nil
}

func eachObject(path string, r io.Reader, visit func(Row) error) error {
	d := jsontext.NewDecoder(&withoutNaN{lines: bufio.NewReaderSize(r, 1<<16)})
	for at := (Place{path, "row", 0}); ; {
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
		if row.Cells, err = readCells(d); err != nil {
			return jsonError(at, err)
		}
		if err := visit(row); err != nil {
			return err
		}
		at.Number++
	}
}

// readCells reads the rest of an object.
func readCells(d *jsontext.Decoder) (cells []Cell, _ error) {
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

// withoutNaN reads JSON in which Python's json module has written NaN for a missing number. It gives null instead.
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
