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
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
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

// eachLine visits the lines that hold data. It skips lines of separators, "# comments" and Excel's "sep=,".
func eachLine(path string, visit func(Field) error) error {
	return scan(path, func(r io.Reader) error {
		lines := bufio.NewScanner(r)
		lines.Buffer(nil, maxLine)
		lines.Split(lineSplitter())
		at := Place{path, "line", 1}
		for ; lines.Scan() && lines.Err() == nil; at.Number++ {
			text := lines.Text()
			if strings.Trim(text, " \t,;\u00a0") == "" || strings.HasPrefix(text, "# ") || at.Number == 1 && separatorHint.MatchString(text) {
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
