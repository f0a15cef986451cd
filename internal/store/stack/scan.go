package stack

import (
	"cmp"
	"context"
	"iter"

	"github.com/gdsembed/gdsembed/internal/store/damage"
	"github.com/gdsembed/gdsembed/internal/store/segment"
)

// IDs yields the ids of the live documents in ascending order. After an error it stops.
func (s *Stack) IDs() iter.Seq2[int64, error] {
	return func(yield func(int64, error) bool) {
		const batch = 1024
		cursors := make([]int, len(s.Segments))
		ids := make([]int64, 0, batch)
		for more := true; more; ids = ids[:0] {
			err := s.View(func() error {
				for range batch {
					e, ok, err := s.advance(cursors)
					if more = ok; !ok {
						return err
					}
					if e.Place != segment.Tombstone {
						ids = append(ids, int64(e.Key))
					}
				}
				return nil
			})
			for _, id := range ids {
				if !yield(id, nil) {
					return
				}
			}
			if err != nil {
				yield(-1, err)
				return
			}
		}
	}
}

// advance returns the newest entry of the lowest id under the cursors, which are positions in each
// segment's table, and moves them past that id.
func (s *Stack) advance(cursors []int) (lowest segment.Entry, ok bool, err error) {
	for i, g := range s.Segments {
		if cursors[i] == g.Table.Length {
			continue
		}
		e, err := g.Table.At(cursors[i])
		if err != nil {
			return e, false, err
		}
		if !ok || e.Key <= lowest.Key {
			lowest, ok = e, true
		}
	}
	for i, g := range s.Segments {
		if cursors[i] < g.Table.Length && g.Table.Key(cursors[i]) == lowest.Key {
			cursors[i]++
		}
	}
	return lowest, ok, nil
}

// Record is a table entry with its origin, as work on a whole store lists them.
type Record struct {
	ID       int64
	Place    segment.Place
	Cluster  int64
	Checksum uint32
	Position uint32
	Segment  int32
}

// RecordAt returns an entry of a segment's table. It runs under View.
func (s *Stack) RecordAt(seg, position int) (Record, error) {
	g := s.Segments[seg]
	e, err := g.Table.At(position)
	if err == nil && e.Place != segment.Tombstone && !g.Holds(s.codec, e.Place) {
		err = g.Table.DamagedEntry(position)
	}
	return Record{
		ID: int64(e.Key), Place: e.Place, Checksum: e.Checksum,
		Position: uint32(position), Segment: int32(seg),
	}, err
}

// NewestAt is recordAt that also reports whether the entry is the newest for its id. Damage to an
// older entry does no harm.
func (s *Stack) NewestAt(segment, position int) (rec Record, newest bool, err error) {
	rec, fault := s.RecordAt(segment, position)
	if fault != nil && !s.Segments[segment].Dense() {
		return rec, false, fault // the id itself may be what is damaged
	}
	holder := segment
	if segment < len(s.Segments)-1 {
		holder, _, _, err = s.Newest(len(s.Segments), rec.ID)
	}
	switch {
	case err == nil && holder > segment:
		return rec, false, nil
	case err != nil || fault != nil:
		return rec, false, damage.WithRepairAdvice(rec.ID, "", cmp.Or(fault, err))
	}
	return rec, true, nil
}

// VisitLive calls visit, under View, for the live documents in one part of a segment's data
// file, which is divided into equal parts. visit must be brief.
func (s *Stack) VisitLive(ctx context.Context, seg, part, parts int, visit func(ordinal int, id, offset int64)) error {
	const batch = 4096
	g := s.Segments[seg]
	partBytes := g.DataBytes/int64(parts) + 1
	for first := 0; first < g.Table.Length; first += batch {
		err := s.View(func() error {
			for position := first; position < min(first+batch, g.Table.Length); position++ {
				// The offset is not checked yet, but even a damaged one falls in exactly one part.
				offset := g.Table.OffsetAt(position)
				if offset < int64(part)*partBytes || offset >= int64(part+1)*partBytes && part < parts-1 {
					continue
				}
				rec, newest, err := s.NewestAt(seg, position)
				if err != nil {
					return err
				}
				if newest && rec.Place != segment.Tombstone {
					visit(s.firstOrdinals[seg]+position, rec.ID, offset)
				}
			}
			return context.Cause(ctx)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// StoredAt returns an entry, or a tombstone if a later segment hides it.
func (s *Stack) StoredAt(seg, position int) (StoredRecord, error) {
	var rec Record
	var newest bool
	err := s.View(func() (err error) {
		rec, newest, err = s.NewestAt(seg, position)
		return err
	})
	if !newest {
		rec.Place = segment.Tombstone
	}
	return StoredRecord{segment.Entry{Key: uint64(rec.ID), Place: rec.Place, Checksum: rec.Checksum}, s.Segments[seg].Data}, err
}

// StoredRecord is an entry, and the file that it points into.
type StoredRecord struct {
	segment.Entry
	Data *segment.File
}

// InFileOrder compares records by where they lie.
func InFileOrder(a, b Record) int {
	return cmp.Or(cmp.Compare(a.Segment, b.Segment), cmp.Compare(a.Place, b.Place))
}

// LiveShare returns the share of a segment's bytes that belongs to entries which no later segment hides.
func (s *Stack) LiveShare(ctx context.Context, seg int) (float64, error) {
	var live, all float64
	for position := range s.Segments[seg].Table.Length {
		err := s.View(func() error {
			rec, newest, err := s.NewestAt(seg, position)
			size := float64(segment.EntryBytes + s.RecordBytes(rec.Place.Count()))
			if all += size; newest {
				live += size
			}
			return cmp.Or(err, ctx.Err())
		})
		if err != nil {
			return 0, err
		}
	}
	if all == 0 {
		return 1, nil
	}
	return live / all, nil
}
