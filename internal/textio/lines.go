// Package textio reads the text files that travel with embeddings: id lists,
// lists of numbers and TREC runs.
//
// A file gives the same result whether it has CRLF line ends, a byte-order
// mark, blank lines, quotes or a header. Where a file could mean two things,
// the error says which line and how to settle it.
package textio

import (
	"bufio"
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxLine leaves room for a document's text beside its id.
const maxLine = 16 << 20

// Place is where a value stands in a file.
type Place struct {
	File   string
	Unit   string // "line", counted from 1, or "row", counted from 0
	Number int64
}

func (p Place) String() string { return fmt.Sprintf("%s, %s %d", p.File, p.Unit, p.Number) }

// Field is one value of a list, as text.
type Field struct {
	Text  string
	Place Place
}

// scan passes the text of the file at path to read.
func scan(path string, read func(io.Reader) error) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	return read(transform.NewReader(f, unicode.BOMOverride(encoding.UTF8Validator)))
}

// eachLine visits the lines that hold something other than separators or a
// "# comment".
func eachLine(path string, visit func(Field) error) error {
	return scan(path, func(r io.Reader) error {
		lines := bufio.NewScanner(r)
		lines.Buffer(nil, maxLine)
		lines.Split(lineSplitter())
		at := Place{path, "line", 1}
		for ; lines.Scan() && lines.Err() == nil; at.Number++ {
			text := lines.Text()
			if strings.Trim(text, " \t,;\u00a0") == "" || strings.HasPrefix(text, "# ") {
				continue
			}
			if err := visit(Field{text, at}); err != nil {
				return err
			}
		}
		if errors.Is(lines.Err(), bufio.ErrTooLong) {
			return fmt.Errorf("%v: longer than %d MiB; put one entry on each line", at, maxLine>>20)
		}
		if err := lines.Err(); err != nil {
			return fmt.Errorf("%v: not readable as text: %w", at, err)
		}
		return nil
	})
}

// lineSplitter ends a line at LF, CRLF or CR. It remembers how far it has
// searched, since a long line arrives in many small reads.
func lineSplitter() bufio.SplitFunc {
	searched := 0
	return func(data []byte, atEOF bool) (advance int, line []byte, err error) {
		i := bytes.IndexAny(data[searched:], "\r\n")
		if i < 0 && !atEOF {
			searched = len(data)
			return 0, nil, nil
		}
		end := searched + i
		searched = 0
		if i >= 0 && data[end] == '\r' && end+1 < len(data) && data[end+1] != '\n' {
			return end + 1, data[:end], nil
		}
		return bufio.ScanLines(data, atEOF)
	}
}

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
		for i := range quoted {
			quoted[i] = strings.TrimSpace(quoted[i])
		}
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
