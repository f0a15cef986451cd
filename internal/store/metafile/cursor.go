package metafile

import (
	"cmp"
	"encoding/binary"
	"slices"
	"sort"

	"github.com/gdsembed/gdsembed/internal/metadata"
	"github.com/gdsembed/gdsembed/internal/view"
)

// cursor is a position among a file's terms. It only moves forward. At the end, term is nil and both
// posting numbers are the number of postings.
type cursor struct {
	*Reader
	number      int64 // of the term
	term        []byte
	first, next int64  // the term's postings
	rest        []byte // the later terms of its group
	nextGroup   []byte // the first term of the next group, or nil if seek has not read it
}

func (r *Reader) groups() int64 { return r.sizes[groupsSection] / int64(view.Size[group]()) }

// groupAt returns the terms of a group, and its first posting.
func (r *Reader) groupAt(number int64) (terms []byte, posting int64, err error) {
	bounds, err := read[group](r, groupsSection, number, min(2, r.groups()-number))
	if err != nil || len(bounds) == 0 {
		return nil, r.sizes[postingsSection] / 4, err
	}
	end := r.sizes[termsSection]
	if len(bounds) == 2 {
		end = bounds[1].offset
	}
	terms, err = read[byte](r, termsSection, bounds[0].offset, end-bounds[0].offset)
	if err == nil && (len(terms) < 2 || len(terms) < 2+int(terms[1])) {
		err = r.malformed()
	}
	return terms, bounds[0].posting, err
}

// firstTerm returns the first term of a group, or nil after the last group.
func (r *Reader) firstTerm(number int64) ([]byte, error) {
	terms, _, err := r.groupAt(number)
	if err != nil || terms == nil {
		return nil, err
	}
	return terms[2:][:terms[1]], nil
}

// enter moves to the first term of a group.
func (c *cursor) enter(number int64) (err error) {
	c.number, c.nextGroup = number*groupTerms-1, nil
	if c.rest, c.next, err = c.groupAt(number); err != nil {
		return err
	}
	if c.rest == nil {
		c.term, c.first = nil, c.next
		return nil
	}
	return c.advance()
}

// advance moves to the next term.
func (c *cursor) advance() error {
	if len(c.rest) == 0 {
		return c.enter(c.number/groupTerms + 1)
	}
	if len(c.rest) < 2 || int(c.rest[0]) > len(c.term) || len(c.rest) < 2+int(c.rest[1]) {
		return c.malformed()
	}
	shared, end := c.rest[0], 2+int(c.rest[1])
	postings, size := binary.Uvarint(c.rest[end:])
	if size <= 0 {
		return c.malformed()
	}
	c.term, c.rest = append(c.term[:shared], c.rest[2:end]...), c.rest[end+size:]
	c.number, c.first, c.next = c.number+1, c.next, c.next+int64(postings)
	return nil
}

// before reports whether the cursor is at a term that is less than a bound.
func (c *cursor) before(bound string) bool { return c.term != nil && string(c.term) < bound }

// seek moves on to the first term that is not less than a bound.
func (c *cursor) seek(bound string) (err error) {
	if !c.before(bound) {
		return nil
	}
	next := c.number/groupTerms + 1
	if c.nextGroup == nil {
		c.nextGroup, err = c.firstTerm(next)
	}
	if c.nextGroup != nil && string(c.nextGroup) <= bound {
		skipped := sort.Search(int(c.groups()-next-1), func(i int) bool {
			first, readErr := c.firstTerm(next + 1 + int64(i))
			err = cmp.Or(err, readErr)
			return string(first) > bound
		})
		err = cmp.Or(err, c.enter(next+int64(skipped)))
	}
	for err == nil && c.before(bound) {
		err = c.advance()
	}
	return err
}

// cursorAt returns a cursor at the first term that is not less than a bound.
func (r *Reader) cursorAt(bound string) (*cursor, error) {
	c := &cursor{Reader: r}
	if err := c.enter(0); err != nil {
		return nil, err
	}
	return c, c.seek(bound)
}

// eachTerm visits the terms of a span, each with its rows.
func (r *Reader) eachTerm(span metadata.Span, visit func(c *cursor, rows []uint32) error) error {
	c, err := r.cursorAt(span.From)
	for ; err == nil && c.before(span.To); err = c.advance() {
		rows, err := read[uint32](r, postingsSection, c.first, c.next-c.first)
		if err != nil {
			return err
		}
		if len(rows) == 0 || int(slices.Max(rows)) >= r.Rows {
			return r.malformed()
		}
		if err := visit(c, rows); err != nil {
			return err
		}
	}
	return err
}
