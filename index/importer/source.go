package importer

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/x448/float16"

	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/docname"
	"github.com/gdsembed/gdsembed/internal/textio"
)

// vectors yields one part of each document, valid until the next.
type vectors = iter.Seq2[[]float16.Float16, error]

// fields yields one id or number for each document.
type fields = iter.Seq2[textio.Field, error]

// Source is a checked sequence of documents. It can be read any number of
// times, also concurrently, as long as its files stay as they were.
type Source struct {
	shape  index.Shape
	length int64

	// Each is nil where the source lacks that part.
	cls, bow vectors
	ids      fields
	metadata iter.Seq2[base.Metadata, error]

	idsFrom   location
	firstName *textio.Field // the first id that is not a number
	disorder  error         // says why the documents' order may not be the user's; nil if it is
	closed    atomic.Bool

	warningsMu sync.Mutex
	warnings   []error
}

// Shape returns the widths of the vectors.
func (s *Source) Shape() index.Shape { return s.shape }

// Len returns the count of documents.
func (s *Source) Len() int64 { return s.length }

// HasIDs reports whether the files give ids. If not, ids count from 0.
func (s *Source) HasIDs() bool { return s.ids != nil }

// Named reports whether some id is not a plain non-negative decimal, so that a
// store must keep the ids as names. "007" is a name: 7 would not spell it back.
func (s *Source) Named() bool { return s.firstName != nil }

// Warnings returns the doubts about the input that have come up so far, each with what settles it.
// Reading the documents can add more.
func (s *Source) Warnings() []error {
	s.warningsMu.Lock()
	defer s.warningsMu.Unlock()
	return slices.Clone(s.warnings)
}

// warn records a warning, unless the same error value is already recorded.
func (s *Source) warn(warning error) {
	s.warningsMu.Lock()
	defer s.warningsMu.Unlock()
	if !slices.Contains(s.warnings, warning) {
		s.warnings = append(s.warnings, warning)
	}
}

// Close makes later reads fail. Files are open only while they are being read.
func (s *Source) Close() error {
	s.closed.Store(true)
	return nil
}

// Documents yields the documents in order, and stops after an error. A document's vectors are valid until
// the next document is yielded. Its Name always holds the text of its id, and its ID is set if that text
// is a number.
func (s *Source) Documents() iter.Seq2[index.Document, error] {
	return func(yield func(index.Document, error) bool) {
		if s.closed.Load() {
			yield(index.Document{}, blameInput(errors.New("the source is closed")))
			return
		}
		ids, cls, bow, metadata := pull(s.names()), pull(s.cls), pull(s.bow), pull(readAhead(s.metadata))
		defer metadata.stop()
		defer ids.stop()
		defer cls.stop()
		defer bow.stop()
		for range s.length {
			id := ids.next()
			doc := index.Document{Name: id.Text, CLS: cls.next(), BOW: bow.next(), TokenWidth: s.shape.BOW, Metadata: metadata.next()}
			doc.ID, _ = parseID(doc.Name)
			err := cmp.Or(ids.err, metadata.err)
			if bad := cmp.Or(cls.err, bow.err); err == nil && bad != nil {
				err = fmt.Errorf("document %s: %w", doc.Name, bad)
			}
			if err != nil {
				yield(index.Document{}, blameInput(err))
				return
			}
			if !yield(doc, nil) {
				return
			}
		}
		if err := cmp.Or(ids.end(), cls.end(), bow.end(), metadata.end()); err != nil {
			yield(index.Document{}, blameInput(err))
		}
	}
}

// parseID converts an id to a number, if a store of numeric ids can keep that id.
func parseID(text string) (int64, bool) {
	if id, ok := base.Name(text).AsNumber(); ok && id >= 0 {
		return id, true
	}
	return 0, false
}

// setIDs reads ids through once, and returns their count.
func (s *Source) setIDs(ids fields) (count int64, err error) {
	s.ids = ids
	for id, err := range ids {
		if err != nil {
			return 0, err
		}
		if err := docname.Check(id.Text); err != nil {
			return 0, fmt.Errorf("%v: the id is refused: %w", id.Place, err)
		}
		if _, ok := parseID(id.Text); !ok && s.firstName == nil {
			s.firstName = &id
		}
		count++
	}
	return count, nil
}

// errChanged is what a cursor gives if its sequence ends early, or goes on too long.
var errChanged = errors.New("a file changed while it was being read: its count of documents is no longer the same")

// cursor steps through a sequence whose length is known, and keeps its first error.
type cursor[T any] struct {
	pull func() (T, error, bool)
	stop func()
	err  error
}

// pull starts a cursor. The cursor of a nil sequence gives zero values without end.
func pull[T any](seq iter.Seq2[T, error]) *cursor[T] {
	c := &cursor[T]{stop: func() {}}
	if seq != nil {
		c.pull, c.stop = iter.Pull2(seq)
	}
	return c
}

func (c *cursor[T]) next() (value T) {
	if c.pull != nil && c.err == nil {
		var ok bool
		if value, c.err, ok = c.pull(); !ok {
			c.err = errChanged
		}
	}
	return value
}

// end lets the sequence make its closing checks.
func (c *cursor[T]) end() error {
	if c.pull == nil {
		return nil
	}
	if _, err, more := c.pull(); more {
		return cmp.Or(err, errChanged)
	}
	return nil
}
