package textio

import (
	"cmp"
	"fmt"
	"iter"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/gdsembed/gdsembed/internal/seq"
)

var (
	idHeading = regexp.MustCompile(`(?i)^#?((docs?|document|passage|corpus|query|p|q)?[ _.-]?ids?|docno)$`)
	// mangledNumber matches an integer that a spreadsheet or a float column has reformatted.
	mangledNumber = regexp.MustCompile(`^\d+([.,]0+|([.,]\d+)?[eE]\+\d+|(,\d{3})+|[,;]+)$`)
)

// IsIDHeading reports whether a column of this name holds ids.
func IsIDHeading(name string) bool { return idHeading.MatchString(name) }

// QuoteID returns the line from which ReadIDs reads id back.
func QuoteID(id string) string {
	if !strings.ContainsAny(id, `",;`) && !strings.ContainsFunc(id, unicode.IsSpace) && !mangledNumber.MatchString(id) {
		return id
	}
	return `"` + strings.ReplaceAll(id, `"`, `""`) + `"`
}

// NeedsHeader reports whether a list must have the line "id" above it, because its first id could be
// taken for a header. ids are the first two ids of the list, or all of a shorter list.
func NeedsHeader(ids []string) bool {
	return len(ids) > 0 && (IsIDHeading(ids[0]) || !hasDigit(ids[0]) && (len(ids) == 1 || hasDigit(ids[1])))
}

// ReadIDs reads a file of one id a line, a table whose header names an id
// column, a JSON array or JSON Lines.
func ReadIDs(path string) ([]string, error) {
	var ids []string
	var s survey
	err := s.walk(path, func(id Field) error {
		ids = append(ids, id.Text)
		return nil
	})
	switch {
	case err != nil:
		return nil, err
	case !s.startsLikeSeries() || !isCSV(path):
		return ids, nil
	case s.zeroIsNoID():
		return ids[1:], nil
	}
	return nil, fmt.Errorf(`%v: the 0 could be pandas' header or a document's id; if it is a header, change it to "id", and otherwise put the line "id" above it`, s.first.Place)
}

// isCSV reports whether a file's name promises a table, whose first line is often a header.
func isCSV(path string) bool { return extension(path) == ".csv" || extension(path) == ".tsv" }

func (s *survey) startsLikeSeries() bool {
	return !s.header && s.first.Text == SeriesHeader && s.first.Place.Unit == "line"
}

// zeroIsNoID reports whether the other ids show that a first line of 0 is a header: they are names, or have a 0 too.
func (s *survey) zeroIsNoID() bool { return s.count > 1 && s.numbers == 1 || s.zeros > 1 }

// IDs is the streaming form of ReadIDs. It checks the whole file first, and
// returns an iterator that reads it again.
//
// want is the expected count, or negative if unknown. It serves to recognise a
// header of an unfamiliar name; a count that differs from it is not an error.
func IDs(path string, want int64) (iter.Seq2[Field, error], error) {
	var s survey
	if err := s.walk(path, func(Field) error { return nil }); err != nil {
		return nil, err
	}
	// The count alone cannot tell a header from one id too many, so the first
	// line must also look unlike all the others.
	var skip int64
	if s.startsLikeSeries() && want > 0 && s.count == want+1 && (isCSV(path) || s.zeroIsNoID()) {
		skip = 1
	} else if !s.header && !isJSON(path) && s.count > 1 && !hasDigit(s.first.Text) {
		if s.count == want+1 && s.withDigit == want {
			skip = 1
		} else if s.count == want && s.count > 2 && s.numbers == want-1 {
			return nil, fmt.Errorf(`%v: %.40q looks like a header, which leaves %d ids for %d documents; if it is an id, put the header "id" above it`,
				s.first.Place, s.first.Text, want-1, want)
		}
	}
	return seq.From(func(visit func(Field) error) error {
		var again survey
		return again.walk(path, func(id Field) error {
			if again.count <= skip {
				return nil
			}
			return visit(id)
		})
	}), nil
}

// survey reads an id list, and counts what can be judged only of a whole file: a comma in only some lines
// is part of those ids, but a comma in every line is a separator.
type survey struct {
	started, header bool
	table           *column // the id column, if the header names several columns
	trailing        string  // characters that close empty columns

	first, mangled, spaced               Field
	count, numbers, withDigit, manglings int64
	withSeparator, withSpace, zeros      int64
}

func (s *survey) walk(path string, visit func(Field) error) error {
	take := func(id Field, quoted bool) error {
		if id.Text == "" || !utf8.ValidString(id.Text) || strings.ContainsFunc(id.Text, unicode.IsControl) {
			return fmt.Errorf("%v: %.40q is not an id: it must be text, not empty and without control characters", id.Place, id.Text)
		}
		s.note(id, quoted)
		return visit(id)
	}
	if isJSON(path) {
		return eachElement(path, IsIDHeading, func(id Field) error { return take(id, true) })
	}
	err := eachRow(path, headerWith(IsIDHeading), func(line Field) error {
		if !s.started {
			s.started = true
			if err := s.readHeader(line); err != nil || s.header {
				return err
			}
		}
		if s.table != nil {
			return s.table.read(line, func(id Field) error { return take(id, false) })
		}
		id, quoted, err := s.cut(line)
		if err != nil {
			return err
		}
		return take(Field{id, line.Place}, quoted)
	})
	if err == nil && s.table != nil {
		err = s.table.end()
	}
	return cmp.Or(err, s.judge())
}

// readHeader learns the layout from the first line.
func (s *survey) readHeader(line Field) (err error) {
	text := strings.TrimSpace(line.Text)
	if text != "" && strings.ContainsAny(text[len(text)-1:], ",;") {
		s.trailing = text[len(text)-1:]
	}
	if name, _ := unquote(strings.TrimRight(text, s.trailing)); IsIDHeading(name) {
		s.header = true
		return nil
	}
	s.table, err = findColumn(line, IsIDHeading)
	s.header = s.table != nil
	return err
}

// cut takes the id out of a line.
func (s *survey) cut(line Field) (id string, quoted bool, err error) {
	id, quoted = unquote(strings.TrimSpace(strings.TrimRight(strings.TrimSpace(line.Text), s.trailing)))
	if !quoted && strings.Contains(id, "\t") {
		return "", false, errColumns(line)
	}
	return id, quoted, nil
}

// errColumns refuses to pick a column: the first is as often a row number as an id.
func errColumns(line Field) error {
	return fmt.Errorf(`%v: %.40q has several columns; keep one id on each line, or begin with a header that calls one column "id"`, line.Place, line.Text)
}

func (s *survey) note(id Field, quoted bool) {
	if s.count++; s.count == 1 {
		s.first = id
	}
	if id.Text == SeriesHeader {
		s.zeros++
	}
	if hasDigit(id.Text) {
		s.withDigit++
	}
	if isNumber(id.Text) {
		s.numbers++
	} else if !quoted && mangledNumber.MatchString(id.Text) {
		if s.manglings++; s.manglings == 1 {
			s.mangled = id
		}
	}
	if !quoted && strings.ContainsAny(id.Text, ",;") {
		s.withSeparator++
	}
	if !quoted && strings.ContainsFunc(id.Text, unicode.IsSpace) {
		if s.withSpace++; s.withSpace == 1 {
			s.spaced = id
		}
	}
}

func (s *survey) judge() error {
	if !s.header && s.count > 0 && s.withSeparator == s.count {
		return errColumns(s.first)
	}
	// A space is part of a name, such as a file's, only among other names that have none.
	if !s.header && s.withSpace > 0 && s.withSpace+s.numbers == s.count {
		return errColumns(s.spaced)
	}
	if s.manglings > 0 && s.manglings+s.numbers == s.withDigit {
		return fmt.Errorf("%v: the id %.40q is a formatted number; write ids as plain digits, or put names in quotes", s.mangled.Place, s.mangled.Text)
	}
	return nil
}

func isNumber(s string) bool {
	return s != "" && !strings.ContainsFunc(s, func(r rune) bool { return r < '0' || r > '9' })
}
