package stack

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/internal/store/damage"
	"github.com/gdsembed/gdsembed/internal/store/segment"
)

// Location says where a document's record is. Its size is Store.RecordBytes(Tokens).
type Location struct {
	Offset   int64  // in the segment's data file; a multiple of 16
	Checksum uint32 // CRC-32C of the record
	Tokens   int32
	Segment  int32 // position in Store.Segments, or -1 if there is no such document
}

var nowhere = Location{Segment: -1}

// Locate sets into[i] to the location of ids[i], without allocating. An unknown or negative id
// gets Segment -1 and is not an error.
func (s *Stack) Locate(ids []int64, into []Location) error {
	if len(into) < len(ids) {
		return invalid.Errorf("room for %d locations, expected %d", len(into), len(ids))
	}
	return s.View(func() (err error) {
		const batch, uncached = 64, 1 << 14 // a table of fewer entries stays in the processor's cache
		for i, id := range ids {
			if i%batch == 0 {
				for _, g := range s.Segments {
					if g.Entries >= uncached {
						g.Table.Touch(ids[i:min(i+batch, len(ids))])
					}
				}
			}
			if into[i], _, err = s.Find(id); err != nil {
				return damage.InDocument(id, "", err)
			}
		}
		return nil
	})
}

// Find returns a document's location and its position in that segment's table.
func (s *Stack) Find(id int64) (Location, int, error) {
	seg, position, e, err := s.Newest(len(s.Segments), id)
	if err != nil || e.Place == segment.Tombstone {
		return nowhere, 0, err
	}
	if g := s.Segments[seg]; !g.Holds(s.codec, e.Place) {
		return nowhere, 0, g.Table.DamagedEntry(position)
	}
	return Location{e.Place.Offset(), e.Checksum, int32(e.Place.Count()), int32(seg)}, position, nil
}

// Newest returns the latest entry for an id in the oldest count segments.
// If they have none, it returns a tombstone in segment -1.
func (s *Stack) Newest(count int, id int64) (seg, position int, e segment.Entry, err error) {
	for seg = count - 1; seg >= 0; seg-- {
		g := s.Segments[seg]
		if id < g.FirstID || id > g.LastID {
			continue
		}
		if position, err = g.Table.Seek(uint64(id)); err != nil {
			break
		}
		if position == g.Table.Length {
			continue
		}
		if e, err = g.Table.At(position); err != nil || e.Key == uint64(id) {
			return seg, position, e, err
		}
	}
	return -1, 0, segment.Entry{Place: segment.Tombstone}, err
}

// identify returns the location and name of a document that must exist.
func (s *Stack) identify(id int64) (Location, string, error) {
	at, position, err := s.Find(id)
	if err == nil && at.Segment < 0 {
		return at, "", fmt.Errorf("%w: %d", base.ErrNotFound, id)
	}
	var name string
	if err == nil {
		name, err = s.Segments[at.Segment].Name(position)
	}
	if err != nil {
		return at, "", damage.InDocument(id, "", err)
	}
	return at, name, nil
}

// Get reads one document with a plain read, verifies its checksum and decodes it.
func (s *Stack) Get(id int64) (base.Document, error) {
	var at Location
	var name string
	err := s.View(func() (err error) {
		at, name, err = s.identify(id)
		return err
	})
	if err != nil {
		return base.Document{}, err
	}
	data := s.Segments[at.Segment].Data
	record := make([]byte, s.RecordBytes(int(at.Tokens)))
	if err := data.Verify(record, at.Checksum, data.Read(record, at.Offset)); err != nil {
		return base.Document{}, damage.InDocument(id, name, err)
	}
	return segment.DecodeRecord(s.codec, id, name, record), nil
}

// Warm reads the files of some components into the page cache, so that later lookups do not wait for the disk.
// It stops early if ctx ends, the store closes or a file cannot be read.
func (s *Stack) Warm(ctx context.Context, components ...string) {
	const step = 1 << 20
	for _, f := range s.AllFiles {
		if !slices.Contains(components, f.Component) {
			continue
		}
		for rest := f.Mapped; len(rest) > 0; rest = rest[min(step, len(rest)):] {
			err := s.View(func() error {
				var sum byte
				for i := 0; i < min(step, len(rest)); i += os.Getpagesize() {
					sum += rest[i]
				}
				runtime.KeepAlive(sum)
				return ctx.Err()
			})
			if err != nil {
				return
			}
		}
	}
}
