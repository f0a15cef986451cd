package store

import (
	"cmp"
	"context"
	"iter"
)

// IDs yields the ids of the live documents in ascending order. After an error it stops.
func (s *Stack) IDs() iter.Seq2[int64, error] {
	return func(yield func(int64, error) bool) {
		const batch = 1024
		cursors := make([]int, len(s.segments))
		ids := make([]int64, 0, batch)
		for more := true; more; ids = ids[:0] {
			err := s.View(func() error {
				for range batch {
					e, ok, err := s.advance(cursors)
					if more = ok; !ok {
						return err
					}
					if e.place != tombstone {
						ids = append(ids, int64(e.key))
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
func (s *Stack) advance(cursors []int) (lowest entry, ok bool, err error) {
	for i, g := range s.segments {
		if cursors[i] == g.table.length {
			continue
		}
		e, err := g.table.at(cursors[i])
		if err != nil {
			return e, false, err
		}
		if !ok || e.key <= lowest.key {
			lowest, ok = e, true
		}
	}
	for i, g := range s.segments {
		if cursors[i] < g.table.length && g.table.key(cursors[i]) == lowest.key {
			cursors[i]++
		}
	}
	return lowest, ok, nil
}

// record is a table entry with its origin, as work on a whole store lists them.
type record struct {
	id       int64
	place    place
	cluster  int64
	checksum uint32
	position uint32
	segment  int32
}

// recordAt returns an entry of a segment's table. It runs under View.
func (s *Stack) recordAt(segment, position int) (record, error) {
	g := s.segments[segment]
	e, err := g.table.at(position)
	if err == nil && e.place != tombstone && !g.holds(s.codec, e.place) {
		err = g.table.damagedEntry(position)
	}
	return record{
		id: int64(e.key), place: e.place, checksum: e.checksum,
		position: uint32(position), segment: int32(segment),
	}, err
}

// newestAt is recordAt that also reports whether the entry is the newest for its id. Damage to an
// older entry does no harm.
func (s *Stack) newestAt(segment, position int) (rec record, newest bool, err error) {
	rec, damage := s.recordAt(segment, position)
	if damage != nil && !s.segments[segment].dense() {
		return rec, false, damage // the id itself may be what is damaged
	}
	holder := segment
	if segment < len(s.segments)-1 {
		holder, _, _, err = s.newest(len(s.segments), rec.id)
	}
	switch {
	case err == nil && holder > segment:
		return rec, false, nil
	case err != nil || damage != nil:
		return rec, false, repairAdvice(rec.id, "", cmp.Or(damage, err))
	}
	return rec, true, nil
}

// VisitLive calls visit, under View, for the live documents in one part of a segment's data
// file, which is divided into equal parts. visit must be brief.
func (s *Stack) VisitLive(ctx context.Context, segment, part, parts int, visit func(id, offset int64)) error {
	const batch = 4096
	g := s.segments[segment]
	partBytes := g.DataBytes/int64(parts) + 1
	for first := 0; first < g.table.length; first += batch {
		err := s.View(func() error {
			for position := first; position < min(first+batch, g.table.length); position++ {
				// The offset is not checked yet, but even a damaged one falls in exactly one part.
				offset := g.table.offsetAt(position)
				if offset < int64(part)*partBytes || offset >= int64(part+1)*partBytes && part < parts-1 {
					continue
				}
				rec, newest, err := s.newestAt(segment, position)
				if err != nil {
					return err
				}
				if newest && rec.place != tombstone {
					visit(rec.id, offset)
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

// LiveID returns the id at a position of a segment, or -1 if that document is deleted or replaced.
// It runs under View.
func (s *Stack) LiveID(segment, position int) (int64, error) {
	rec, newest, err := s.newestAt(segment, position)
	if !newest || rec.place == tombstone {
		return -1, err
	}
	return rec.id, nil
}

// storedAt returns an entry, or a tombstone if a later segment hides it.
func (s *Stack) storedAt(segment, position int) (storedRecord, error) {
	var rec record
	var newest bool
	err := s.View(func() (err error) {
		rec, newest, err = s.newestAt(segment, position)
		return err
	})
	if !newest {
		rec.place = tombstone
	}
	return storedRecord{entry{uint64(rec.id), rec.place, rec.checksum}, s.segments[segment].data}, err
}

// storedRecord is an entry, and the file that it points into.
type storedRecord struct {
	entry
	data *openFile
}

// inFileOrder compares records by where they lie.
func inFileOrder(a, b record) int {
	return cmp.Or(cmp.Compare(a.segment, b.segment), cmp.Compare(a.place, b.place))
}

// liveShare returns the share of a segment's bytes that belongs to entries which no later segment hides.
func (s *Stack) liveShare(ctx context.Context, segment int) (float64, error) {
	var live, all float64
	for position := range s.segments[segment].table.length {
		err := s.View(func() error {
			rec, newest, err := s.newestAt(segment, position)
			size := float64(entryBytes + s.RecordBytes(rec.place.count()))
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
