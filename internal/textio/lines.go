// Package textio reads the text files that travel with embeddings: id lists,
// lists of numbers, TREC runs and tables of metadata.
//
// A file gives the same result whether it has CRLF line ends, a byte-order
// mark, blank lines, quotes or a header. Where a file could mean two things,
// the error says which line and how to settle it.
package textio

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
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

const gzipExtension = ".gz"

// scan passes the text of the file at path to read.
func scan(path string, read func(io.Reader) error) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	var data io.Reader = f
	if strings.EqualFold(filepath.Ext(path), gzipExtension) {
		if data, err = gzip.NewReader(f); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	return read(transform.NewReader(data, unicode.BOMOverride(encoding.UTF8Validator)))
}

// separatorHint is a first line that tells Excel the file's separator.
var separatorHint = regexp.MustCompile(`(?i)^"?sep=.?"?[,;\t]*$`)

// eachLine visits the lines that hold data. It skips empty rows, "# comments", Markdown's fences and
// Excel's "sep=,".
func eachLine(path string, visit func(Field) error) error {
	return scan(path, func(r io.Reader) error {
		lines := bufio.NewScanner(r)
		lines.Buffer(nil, maxLine)
		lines.Split(lineSplitter())
		at := Place{path, "line", 1}
		for ; lines.Scan() && lines.Err() == nil; at.Number++ {
			text := lines.Text()
			empty := strings.Trim(strings.ReplaceAll(text, `""`, ""), " \t,;\u00a0") == ""
			if empty || strings.HasPrefix(text, "# ") || strings.HasPrefix(text, "```") || at.Number == 1 && separatorHint.MatchString(text) {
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

// mostTitleLines is how far below the top of a file its header may be.
const mostTitleLines = 8

// eachRow is eachLine for a table that may have a title above its header. header returns the separator and the
// number of columns of a line that is a header, and 0 columns for any other line.
func eachRow(path string, header func(Field) (separator rune, columns int), visit func(Field) error) error {
	var top []Field
	settled := false
	settle := func() error {
		settled = true
		for _, line := range top[titleLines(top, header):] {
			if err := visit(line); err != nil {
				return err
			}
		}
		return nil
	}
	err := eachLine(path, func(line Field) error {
		if settled {
			return visit(line)
		}
		if top = append(top, line); len(top) > mostTitleLines {
			return settle()
		}
		return nil
	})
	if err == nil && !settled {
		return settle()
	}
	return err
}

// titleLines counts the lines above the header. They must be unlike data: narrower than a header of several
// columns, or parted by an empty row from a header of one column.
func titleLines(top []Field, header func(Field) (separator rune, columns int)) int {
	for i, line := range top {
		separator, columns := header(line)
		if columns == 0 || columns > 1 && separator == ' ' { // a title, too, may have the word "id" in it
			continue
		}
		isData := func(above Field) bool {
			return isNumber(above.Text) || columns > 1 && len(trimEmpty(split(above.Text, separator))) >= columns
		}
		if slices.ContainsFunc(top[:i], isData) || i > 0 && columns == 1 && top[i-1].Place.Number == line.Place.Number-1 {
			return 0
		}
		return i
	}
	return 0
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
