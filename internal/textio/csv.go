package textio

import (
	"bytes"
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

// A file's layout is detected from this much of its start.
const (
	sampleBytes   = 4 << 20
	sampleRecords = 64
)

// csvFile is the layout of a table whose cells may hold any text. Unlike a list of ids, it has no comments.
type csvFile struct {
	path      string
	separator rune
	// looseQuotes allows a quote inside a cell that is not quoted, as in 5" disk.
	looseQuotes bool
	// bareCR says that lines end in CR alone, as Excel for the Mac can save them.
	bareCR bool
	// padded says that spaces surround the cells, as they do in the header.
	padded bool
	titles int // the number of records above the header
	header []string
}

// csvRows reads the file once to choose each column's type, and returns an iterator that reads it again.
func csvRows(path string, types map[string]string, warn func(error)) (iter.Seq2[Row, error], error) {
	f := &csvFile{path: path}
	if err := f.findLayout(); err != nil {
		return nil, err
	}
	columns, err := f.chooseTypes(types)
	if errors.Is(err, csv.ErrBareQuote) {
		f.looseQuotes = true
		columns, err = f.chooseTypes(types)
	}
	for i, c := range columns {
		if c.numbers > 2*c.others && c.others > 0 {
			warn(fmt.Errorf("%v: %.40q keeps the column %.60q as text, so no filter will compare it as numbers; mend the cell, or give --metadata-types COLUMN=text", c.firstOther.Place, c.firstOther.Text, f.header[i]))
		}
	}
	return seq.From(func(visit func(Row) error) error {
		return f.eachRecord(func(cells []string, at Place) error {
			row := Row{Place: at}
			for i, text := range cells {
				if value := columns[i].read(text); value != nil {
					row.Cells = append(row.Cells, Cell{f.header[i], value, text})
				}
			}
			return visit(row)
		})
	}), err
}

// read visits the records that are not empty.
func (f *csvFile) read(text io.Reader, visit func(cells []string, at Place) error) error {
	if f.bareCR {
		text = transform.NewReader(text, runes.Map(func(r rune) rune {
			if r == '\r' {
				return '\n'
			}
			return r
		}))
	}
	r := csv.NewReader(text)
	r.Comma, r.FieldsPerRecord, r.LazyQuotes, r.TrimLeadingSpace = f.separator, -1, f.looseQuotes, f.padded && f.separator != '\t'
	for {
		cells, err := r.Read()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("%s: not readable as CSV in UTF-8: %w", f.path, err)
		}
		line, _ := r.FieldPos(0)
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
			if cells = trimEmpty(cells); len(cells) > len(f.header) {
				return fmt.Errorf("%v: it has %d cells, and the header has %d; put quotes round a cell that has %q in it", at, len(cells), len(f.header), f.separator)
			}
			return visit(cells, at)
		})
	})
}

// findLayout takes the separator that cuts the most records into the same number of cells.
func (f *csvFile) findLayout() error {
	var sample []byte
	err := scan(f.path, func(r io.Reader) (err error) {
		if sample, err = io.ReadAll(io.LimitReader(r, sampleBytes)); err != nil {
			return fmt.Errorf("%s, line %d: not readable as text; save it as UTF-8: %w", f.path, 1+bytes.Count(sample, []byte("\n")), err)
		}
		return nil
	})
	if err != nil {
		return err
	}
	bareCR := !bytes.Contains(sample, []byte("\n"))
	best := -1
	for _, separator := range []rune{',', '\t', ';', '|'} {
		trial := csvFile{path: f.path, separator: separator, looseQuotes: true, bareCR: bareCR}
		if fitting := trial.findHeader(sample); fitting > best {
			*f, best = trial, fitting
		}
	}
	f.looseQuotes = false
	f.padded = len(f.header) > 1 && (strings.HasPrefix(f.header[1], " ") || strings.HasSuffix(f.header[0], " "))
	for i := range f.header {
		if f.header[i], _ = unquote(strings.TrimSpace(f.header[i])); slices.Contains(f.header[:i], f.header[i]) {
			return fmt.Errorf("%s: two columns of the header are called %.60q", f.path, f.header[i])
		}
	}
	return nil
}

// findHeader returns the number of records that have the usual number of cells, or 0 for a single column.
// The header is the first of them that names the ids, or else the first that is no narrower than the others.
func (f *csvFile) findHeader(sample []byte) (fitting int) {
	var records [][]string
	counts, usual := map[int]int{}, 1
	_ = f.read(bytes.NewReader(sample), func(cells []string, _ Place) error { // the sample may end anywhere
		if counts[len(cells)]++; len(cells) > 1 && (usual == 1 || counts[len(cells)] > counts[usual]) {
			usual = len(cells)
		}
		if records = append(records, cells); len(records) == sampleRecords {
			return io.EOF
		}
		return nil
	})
	if len(records) == 0 {
		return 0
	}
	top := records[:min(len(records), mostTitleLines+1)]
	widest := 0
	for i, cells := range top {
		width := len(trimEmpty(cells))
		namesIDs := width > 1 && slices.ContainsFunc(cells, func(cell string) bool { return IsIDHeading(strings.TrimSpace(cell)) })
		if namesIDs || len(cells) == usual && width > widest {
			f.titles, widest = i, width
		}
		if namesIDs {
			break
		}
	}
	if f.header = trimEmpty(records[f.titles]); len(f.header) == 1 || 2*counts[usual] < len(records)-f.titles {
		f.titles, f.header = 0, trimEmpty(records[0])
		return min(len(f.header)-1, 1)
	}
	return counts[usual]
}
