// Package catalog answers questions about the metadata of one commit, across its segments.
//
// A put always writes a document's metadata beside its record, in the segment's metadata file, which has
// the same rows as the segment's table. A change to the metadata alone writes the whole new object into
// the updates file of a later segment. To find a document's object, search the updates files that are newer
// than its record, newest first. If none has its id, the object lies beside the record.
package catalog

import (
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/metadata"
	"github.com/gdsembed/gdsembed/internal/store/damage"
	"github.com/gdsembed/gdsembed/internal/store/metafile"
	"github.com/gdsembed/gdsembed/internal/store/segment"
	"github.com/gdsembed/gdsembed/internal/store/stack"
)

// The names of the two kinds of file.
const (
	MetadataComponent = "metadata"
	UpdatesComponent  = "updates"
)

// Catalog reads one commit's metadata for one call, on one goroutine.
type Catalog struct {
	stack   *stack.Stack
	readers map[*segment.File]*reader
}

// New returns a catalog of a commit. It opens no file.
func New(s *stack.Stack) *Catalog { return &Catalog{stack: s, readers: map[*segment.File]*reader{}} }

// Ordinals returns the number of ordinals in the commit.
func (c *Catalog) Ordinals() int { return c.stack.Ordinals() }

// Ordinal returns a live document's ordinal, or -1.
func (c *Catalog) Ordinal(id int64) (ordinal int, err error) {
	ordinal = -1
	err = c.stack.View(func() error {
		at, position, err := c.stack.Find(id)
		if at.Segment >= 0 {
			ordinal = c.stack.FirstOrdinal(int(at.Segment)) + position
		}
		return err
	})
	return ordinal, err
}

// openFile is what the snapshots that share a file know about it.
type openFile struct {
	*metafile.File
	placement atomic.Pointer[placement] // of an updates file
}

type reader struct {
	*metafile.Reader
	shared *openFile
}

// open returns the reader of a segment's file, or nil if the segment has no such file. It runs under View.
func (c *Catalog) open(seg int, component string) (*reader, error) {
	g := c.stack.Segments[seg]
	source := g.Files.Of(component)
	if known := c.readers[source]; known != nil || source == nil {
		return known, nil
	}
	shared, err := segment.ParseOnce(source, func() (*openFile, error) {
		file, err := metafile.Open(source)
		if err == nil && component == MetadataComponent && file.Rows != g.Table.Length {
			err = source.Damaged("it has %d rows, and the segment's table has %d", file.Rows, g.Table.Length)
		}
		return &openFile{File: file}, err
	})
	if err != nil {
		return nil, err
	}
	c.readers[source] = &reader{shared.NewReader(), shared}
	return c.readers[source], nil
}

// findUpdate returns the newest row for an id in the updates files of Segments[from:to]. The reader
// is nil if there is none. It runs under View.
func (c *Catalog) findUpdate(id int64, from, to int) (*reader, int, error) {
	for seg := to - 1; seg >= from; seg-- {
		r, err := c.open(seg, UpdatesComponent)
		if err != nil {
			return nil, 0, err
		}
		if r == nil {
			continue
		}
		if row, err := r.Find(id); err != nil || row >= 0 {
			return r, row, err
		}
	}
	return nil, 0, nil
}

// locate returns the file and the row of a document's object, looking only at the oldest count segments. The
// document's record is at position in segment seg. The reader is nil if there is no object. It runs under View.
func (c *Catalog) locate(id int64, seg, position, count int) (*reader, int, error) {
	if r, row, err := c.findUpdate(id, seg+1, count); r != nil || err != nil {
		return r, row, err
	}
	r, err := c.open(seg, MetadataComponent)
	return r, position, err
}

// Object returns a document's metadata, or ErrNotFound.
func (c *Catalog) Object(id int64) (base.Metadata, error) {
	return c.objectIn(len(c.stack.Segments), id)
}

// objectIn is Object for the oldest count segments.
func (c *Catalog) objectIn(count int, id int64) (object base.Metadata, err error) {
	var name string
	err = c.stack.View(func() error {
		seg, position, e, err := c.stack.Newest(count, id)
		if err != nil || e.Place == segment.Tombstone {
			return err
		}
		r, row, err := c.locate(id, seg, position, count)
		if object = metadata.Empty; r != nil && err == nil {
			var text []byte
			text, err = r.Object(row)
			object = base.Metadata(text)
		}
		if err != nil {
			name, _ = c.stack.Segments[seg].Name(position) // without a name, the number has to do
		}
		return err
	})
	switch {
	case err != nil:
		return "", damage.InDocument(id, name, err)
	case object == "":
		return "", fmt.Errorf("%w: %d", base.ErrNotFound, id)
	}
	return object, nil
}

// Bytes returns the size of the metadata and updates files of the segments.
func Bytes(segments []*segment.Segment) (size int64) {
	for _, g := range segments {
		for _, f := range g.Files {
			if holdsMetadata(f) {
				size += int64(len(f.Mapped))
			}
		}
	}
	return size
}

// Any reports whether any of the segments lists a metadata or updates file.
func Any(segments []*segment.Segment) bool {
	return slices.ContainsFunc(segments, func(g *segment.Segment) bool { return slices.ContainsFunc(g.Files, holdsMetadata) })
}

func holdsMetadata(f *segment.File) bool {
	return f.Component == MetadataComponent || f.Component == UpdatesComponent
}
