package textio

import (
	"bufio"
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"strings"

	"github.com/gdsembed/gdsembed/internal/seq"
	"golang.org/x/text/runes"
	"golang.org/x/text/transform"
)

// csvFile is the layout of a table whose cells may hold any text. Unlike a list of ids, it has no comments.
type csvFile struct {
	path      string
	separator rune
	quoting   quoting
	// bareCR says that lines end in CR alone, as Excel for the Mac can save them.
	bareCR bool
	// padded says that spaces surround the cells, as they do in the header.
	padded bool
	titles int // the number of records above the header
	header []string
}

// quoting says what a quote means in a file.
type quoting int

const (
	strictQuotes quoting = iota
	looseQuotes          // a cell that is not quoted may hold a quote, as in 5" disk
	noQuotes             // every quote is text, as in most tab-separated corpora
)

// csvRows reads the file once to choose each column's type, and returns an iterator that reads it again.
func csvRows(path string, options RowOptions) (iter.Seq2[Row, error], error) {
	f, err := findCSVLayout(path, options.Expected)
	if err != nil {
		return nil, err
	}
	columns, err := f.findQuoting(options.Types)
	for i := 0; i < len(columns) && err == nil; i++ {
		err = columns[i].settle(f.separator, options.Warn)
	}
	return seq.From(func(visit func(Row) error) error {
		return f.eachRecord(func(cells []string, at Place) error {
			row := Row{Place: at, Cells: make([]Cell, 0, len(cells))}
			for i, text := range cells {
				if value := columns[i].read(text); value != nil {
					row.Cells = append(row.Cells, Cell{Name: f.header[i], JSON: value, Text: text, IsIndex: f.header[i] == unnamedColumn+"0"})
				}
			}
			return visit(row)
		})
	}), err
}

// findQuoting surveys the columns with the first kind of quoting that can read the whole file.
func (f *csvFile) findQuoting(types map[string]string) ([]typedColumn, error) {
	survey := func(q quoting) ([]typedColumn, error) {
		f.quoting = q
		return f.surveyColumns(types)
	}
	columns, err := survey(strictQuotes)
	if _, badQuote := errors.AsType[*csv.ParseError](err); badQuote && f.separator == '\t' {
		if columns, err := survey(noQuotes); err == nil {
			return columns, nil
		}
	}
	if errors.Is(err, csv.ErrBareQuote) {
		return survey(looseQuotes)
	}
	return columns, err
}

// splitter returns a function that reads the next record of a text, and gives the line on which it starts.
func (f *csvFile) splitter(text io.Reader) func() (cells []string, line int, err error) {
	if f.bareCR {
		text = transform.NewReader(text, runes.Map(func(r rune) rune {
			if r == '\r' {
				return '\n'
			}
			return r
		}))
	}
	if f.quoting == noQuotes {
		lines, line := bufio.NewScanner(text), 0
		lines.Buffer(nil, maxLine)
		return func() ([]string, int, error) {
			if line++; !lines.Scan() {
				return nil, line, cmp.Or(lines.Err(), io.EOF)
			}
			return strings.Split(lines.Text(), string(f.separator)), line, nil
		}
	}
	r := csv.NewReader(text)
	r.Comma, r.FieldsPerRecord, r.LazyQuotes, r.TrimLeadingSpace = f.separator, -1, f.quoting == looseQuotes, f.padded && f.separator != '\t'
	return func() (cells []string, line int, err error) {
		if cells, err = r.Read(); err == nil {
			line, _ = r.FieldPos(0)
		}
		return cells, line, err
	}
}

// read visits the records that are not empty.
func (f *csvFile) read(text io.Reader, visit func(cells []string, at Place) error) error {
	for next := f.splitter(text); ; {
		cells, line, err := next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("%s: not readable as CSV in UTF-8: %w", f.path, err)
		}
		isEmpty := !slices.ContainsFunc(cells, func(cell string) bool { return strings.TrimSpace(cell) != "" })
		if isEmpty || line == 1 && separatorHint.MatchString(strings.Join(cells, string(f.separator))) {
			continue
		}
		if err := visit(cells, Place{f.path, "line", int64(line)}); err != nil {
			return err
		}
	}
}

// eachRecord visits the records below the header, without their empty cells at the end.
func (f *csvFile) eachRecord(visit func(cells []string, at Place) error) error {
	above := f.titles + 1
	return scan(f.path, func(text io.Reader) error {
		return f.read(text, func(cells []string, at Place) error {
			if above--; above >= 0 {
				return nil
			}
			for i := 0; i < len(cells) && f.padded; i++ {
				cells[i] = strings.TrimSpace(cells[i])
			}
			isShort := f.quoting == noQuotes && len(cells) < len(f.header) // so a quoted cell runs over several lines after all
			if cells = trimEmpty(cells); isShort || len(cells) > len(f.header) {
				return fmt.Errorf("%v: it has %d cells, and the header has %d; put quotes round a cell that has %q in it", at, len(cells), len(f.header), f.separator)
			}
			return visit(cells, at)
		})
	})
}
