package textio

import (
	"encoding/csv"
	"fmt"
	"slices"
	"strings"
)

// separators are tried in this order, since a comma or a space is the most
// likely to be part of a value.
var separators = []rune{'\t', ';', ',', '|', ' '}

// split cuts a line into trimmed, unquoted columns. A space stands for any run
// of white space.
func split(line string, separator rune) []string {
	var columns []string
	if separator == ' ' {
		columns = strings.Fields(line)
	} else if quoted, ok := splitQuoted(line, separator); ok {
		return quoted
	} else {
		columns = strings.Split(line, string(separator))
	}
	for i, column := range columns {
		columns[i], _ = unquote(strings.TrimSpace(column))
	}
	return columns
}

func splitQuoted(line string, separator rune) ([]string, bool) {
	if !strings.Contains(line, `"`) {
		return nil, false
	}
	r := csv.NewReader(strings.NewReader(line))
	r.Comma, r.TrimLeadingSpace = separator, separator != '\t'
	columns, err := r.Read()
	for i := range columns {
		columns[i] = strings.TrimSpace(columns[i])
	}
	return columns, err == nil
}

// endsInsideQuotes reports whether the next line would continue a cell of this one.
func endsInsideQuotes(line string, separator rune) bool {
	if strings.Count(line, `"`)%2 == 0 {
		return false
	}
	_, closes := splitQuoted(line+`"`, separator)
	return closes
}

// unquote removes CSV quotes. Text that merely contains quotes, as titles used
// for ids do, is left alone.
func unquote(s string) (text string, quoted bool) {
	if len(s) < 2 || s[0] != '"' || s[len(s)-1] != '"' {
		return s, false
	}
	inner := s[1 : len(s)-1]
	if strings.Contains(strings.ReplaceAll(inner, `""`, ""), `"`) {
		return s, false
	}
	return strings.ReplaceAll(inner, `""`, `"`), true
}

func hasDigit(s string) bool { return strings.ContainsAny(s, "0123456789") }

// records cuts the lines of a table that has a header into cells. A quoted cell may run over several lines.
type records struct {
	separator rune
	columns   int

	start  Place // of the record that is still open
	open   strings.Builder
	quotes int
}

// add takes the next line. If the line completes a record, add returns the record's text and cells.
func (r *records) add(line Field) (record Field, cells []string, err error) {
	if r.open.Len() == 0 {
		if r.separator == ' ' || !endsInsideQuotes(line.Text, r.separator) {
			return line, split(line.Text, r.separator), nil
		}
		r.start, r.quotes = line.Place, 0
	} else if r.separator == '\t' && strings.Count(line.Text, "\t")+1 >= r.columns {
		// Tab-separated text is often written without quoting, and then this line is a record of its own.
		return record, nil, r.end()
	}
	r.open.WriteString(line.Text + "\n")
	if r.quotes += strings.Count(line.Text, `"`); r.quotes%2 == 1 && r.open.Len() <= maxLine {
		return record, nil, nil
	}
	record = Field{r.open.String(), r.start}
	cells, ok := splitQuoted(record.Text, r.separator)
	if !ok {
		return record, nil, r.end()
	}
	r.open.Reset()
	return record, cells, nil
}

// end fails if a record is still open.
func (r *records) end() error {
	if r.open.Len() > 0 {
		return fmt.Errorf("%v: a quoted cell runs on past the end of the line, and is not closed; remove that column, or the quote", r.start)
	}
	return nil
}

// SeriesHeader is the header that pandas writes above a column without a name.
const SeriesHeader = "0"

// findColumn reads a header that names a wanted column. It returns nil for any other line.
func findColumn(line Field, wanted func(name string) bool) (*column, error) {
	for _, separator := range separators {
		names := split(line.Text, separator)
		if slices.Equal(names, []string{"", SeriesHeader}) { // a pandas Series, with its index
			return &column{records{separator: separator, columns: 2}, 1}, nil
		}
		number := slices.IndexFunc(names, wanted)
		// "id 7" and "q,id,3" are data: a header names all its columns.
		if number < 0 || slices.ContainsFunc(names, isNumber) {
			continue
		}
		if slices.ContainsFunc(names[number+1:], wanted) {
			return nil, fmt.Errorf("%v: more than one column of %.60q could be meant; keep only one", line.Place, line.Text)
		}
		return &column{records{separator: separator, columns: len(names)}, number}, nil
	}
	return nil, nil
}

// headerWith returns a function with which eachRow recognises a header that names a wanted column.
func headerWith(wanted func(name string) bool) func(Field) (rune, int) {
	return func(line Field) (rune, int) {
		if c, _ := findColumn(line, wanted); c != nil { // the reader of the table reports any fault
			return c.separator, c.columns
		}
		return 0, 0
	}
}

// column takes one cell of each record.
type column struct {
	records
	number int
}

func (c *column) read(line Field, visit func(Field) error) error {
	record, cells, err := c.add(line)
	if cells == nil {
		return err
	}
	if c.number >= len(cells) {
		return fmt.Errorf("%v: the header calls for column %d, but this line has %d", record.Place, c.number+1, len(cells))
	}
	return visit(Field{cells[c.number], record.Place})
}
