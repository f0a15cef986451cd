package store

import (
	"context"
	"fmt"
	"os"
	"runtime"

	"github.com/gdsembed/gdsembed/internal/invalid"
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
				for _, g := range s.segments {
					if g.Entries >= uncached {
						g.table.touch(ids[i:min(i+batch, len(ids))])
					}
				}
			}
			if into[i], _, err = s.find(id); err != nil {
				return inDocument(id, "", err)
			}
		}
		return nil
	})
}

// find returns a document's location and its position in that segment's table.
func (s *Stack) find(id int64) (Location, int, error) {
	segment, position, e, err := s.newest(len(s.segments), id)
	if err != nil || e.place == tombstone {
		return nowhere, 0, err
	}
	if g := s.segments[segment]; !g.holds(s.codec, e.place) {
		return nowhere, 0, g.table.damagedEntry(position)
	}
	return Location{e.place.offset(), e.checksum, int32(e.place.count()), int32(segment)}, position, nil
}

// newest returns the latest entry for an id in the oldest count segments.
// If they have none, it returns a tombstone in segment -1.
func (s *Stack) newest(count int, id int64) (segment, position int, e entry, err error) {
	for segment = count - 1; segment >= 0; segment-- {
		g := s.segments[segment]
		if id < g.FirstID || id > g.LastID {
			continue
		}
		if position, err = g.table.seek(uint64(id)); err != nil {
			break
		}
		if position == g.table.length {
			continue
		}
		if e, err = g.table.at(position); err != nil || e.key == uint64(id) {
			return segment, position, e, err
		}
	}
	return -1, 0, entry{place: tombstone}, err
}

// identify returns the location and name of a document that must exist.
func (s *Stack) identify(id int64) (Location, string, error) {
	at, position, err := s.find(id)
	if err == nil && at.Segment < 0 {
		return at, "", fmt.Errorf("%w: %d", ErrNotFound, id)
	}
	var name string
	if err == nil {
		name, err = s.segments[at.Segment].name(position)
	}
	if err != nil {
		return at, "", inDocument(id, "", err)
	}
	return at, name, nil
}

// Get reads one document with a plain read, verifies its checksum and decodes it.
func (s *Stack) Get(id int64) (Document, error) {
	var at Location
	var name string
	err := s.View(func() (err error) {
		at, name, err = s.identify(id)
		return err
	})
	if err != nil {
		return Document{}, err
	}
	data := s.segments[at.Segment].data
	record := make([]byte, s.RecordBytes(int(at.Tokens)))
	if err := data.verify(record, at.Checksum, data.read(record, at.Offset)); err != nil {
		return Document{}, inDocument(id, name, err)
	}
	return decodeRecord(s.codec, id, name, record), nil
}

// Warm reads the tables into the page cache, so that later lookups do not wait for the disk.
// It stops early if ctx ends, the store closes or a table cannot be read.
func (s *Stack) Warm(ctx context.Context) {
	const step = 1 << 20
	for _, f := range s.allFiles {
		if f.Component != tableComponent && f.Component != namesComponent {
			continue
		}
		for rest := f.mapped; len(rest) > 0; rest = rest[min(step, len(rest)):] {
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

// ID is LiveID for a document that is known to be live, and costs less.
func (s *Stack) ID(segment, position int) (int64, error) {
	return s.segments[segment].table.idAt(position)
}

// Position is the inverse of ID. The segment is -1 for an id that the store lacks. It runs under View.
func (s *Stack) Position(id int64) (segment, position int, err error) {
	at, position, err := s.find(id)
	if err != nil {
		return -1, 0, inDocument(id, "", err)
	}
	return int(at.Segment), position, nil
}
