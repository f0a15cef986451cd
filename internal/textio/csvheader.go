package textio

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"strings"
)

// A CSV file's separator and header are found in this much of its start.
const (
	sampleBytes   = 4 << 20
	sampleRecords = 64
)

// unnamedColumn and a position make the name of a column whose heading is empty, as they do in pandas.
const unnamedColumn = "Unnamed: "

// findCSVLayout takes the separator that cuts the most records into the same number of cells. expected is the
// number of rows that the file should have.
func findCSVLayout(path string, expected int64) (f *csvFile, _ error) {
	var start []byte
	err := scan(path, func(r io.Reader) (err error) {
		if start, err = io.ReadAll(io.LimitReader(r, sampleBytes)); err != nil {
			return fmt.Errorf("%s, line %d: not readable as text; save it as CSV in UTF-8, as JSON lines or as Parquet: %w", path, 1+bytes.Count(start, []byte("\n")), err)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	var top sample
	best := -1
	for _, separator := range []rune{',', '\t', ';', '|'} {
		trial := &csvFile{path: path, separator: separator, quoting: looseQuotes, bareCR: !bytes.Contains(start, []byte("\n"))}
		s := trial.sample(start)
		if titles, fitting := s.findHeader(); fitting > best {
			f, top, best, trial.titles = trial, s, fitting, titles
		}
	}
	if len(top.records) == 0 {
		return f, nil
	}
	// A title that is as wide as the table looks like a header. An empty row and the count of rows give it away.
	if gap := top.afterGap; gap > f.titles && !top.namesIDs(f.titles) && !hasNumber(top.records[gap]) && f.countRecords()-int64(gap+1) == expected {
		f.titles = gap
	}
	return f, f.setHeader(trimEmpty(top.records[f.titles]))
}

func (f *csvFile) setHeader(cells []string) error {
	f.padded = len(cells) > 1 && (strings.HasPrefix(cells[1], " ") || strings.HasSuffix(cells[0], " "))
	for i, cell := range cells {
		name, _ := unquote(strings.TrimSpace(cell))
		if name == "" {
			name = fmt.Sprint(unnamedColumn, i)
		}
		if slices.Contains(f.header, name) {
			return fmt.Errorf("%s: two columns of the header are called %.60q", f.path, name)
		}
		f.header = append(f.header, name)
	}
	return nil
}

func (f *csvFile) countRecords() (count int64) {
	_ = scan(f.path, func(text io.Reader) error { // the survey of the columns reports any fault
		return f.read(text, func([]string, Place) error {
			count++
			return nil
		})
	})
	return count
}

// sample is the first records of a file.
type sample struct {
	records  [][]string
	afterGap int // the first record that has an empty row above it, or 0
}

func (f *csvFile) sample(start []byte) (s sample) {
	var nextLine int64
	_ = f.read(bytes.NewReader(start), func(cells []string, at Place) error { // the text may end anywhere
		if s.afterGap == 0 && at.Number > nextLine {
			s.afterGap = len(s.records)
		}
		nextLine = at.Number + 1 + int64(strings.Count(strings.Join(cells, ""), "\n"))
		if s.records = append(s.records, cells); len(s.records) == sampleRecords {
			return io.EOF
		}
		return nil
	})
	return s
}

// findHeader returns the position of the header, and the number of records that have the table's usual width.
// That number is 0 for a single column. The header is the first record that names the ids. Without such a record,
// it is the first that has the usual width and the most headings.
func (s sample) findHeader() (header, fitting int) {
	if len(s.records) == 0 {
		return 0, 0
	}
	counts, usual := map[int]int{}, 1
	for _, cells := range s.records {
		if counts[len(cells)]++; len(cells) > 1 && (usual == 1 || counts[len(cells)] > counts[usual]) {
			usual = len(cells)
		}
	}
	most := 0
	for i, cells := range s.records[:min(len(s.records), sampleRecords/2)] {
		if s.namesIDs(i) {
			return i, counts[len(cells)]
		}
		if width := len(trimEmpty(cells)); len(cells) == usual && width > most && (most == 0 || !hasNumber(cells)) {
			header, most = i, width
		}
	}
	if most == 1 || 2*counts[usual] < len(s.records)-header {
		return 0, min(len(trimEmpty(s.records[0]))-1, 1)
	}
	return header, counts[usual]
}

// namesIDs reports whether a record is a header of several columns, with a column of ids.
func (s sample) namesIDs(record int) bool {
	cells, above, below := trimEmpty(s.records[record]), s.records[:record], s.records[record+1:]
	column := slices.IndexFunc(cells, func(cell string) bool { return IsIDHeading(strings.TrimSpace(cell)) })
	switch {
	case column < 0 || len(cells) < 2:
		return false
	case hasNumber(cells) && slices.ContainsFunc(below, func(row []string) bool { return len(trimEmpty(row)) > len(cells) }): // a title such as "ID,4711"
		return false
	case !slices.ContainsFunc(above, func(title []string) bool { return len(trimEmpty(title)) >= len(cells) }):
		return true
	}
	// The record may be data that has the word "id", which is the code for Indonesian. But ids do not repeat.
	seen := map[string]bool{}
	for _, row := range s.records {
		if column < len(row) && row[column] != "" {
			if seen[row[column]] {
				return false
			}
			seen[row[column]] = true
		}
	}
	return len(below) > 0 && !hasNumber(cells)
}

func hasNumber(cells []string) bool {
	return slices.ContainsFunc(cells, func(cell string) bool { return likeAValue.MatchString(strings.TrimSpace(cell)) })
}
