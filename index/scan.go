package index

import (
	"context"
	"iter"
)

// IDs yields the ids of the live documents in ascending order. After an error it stops.
func (s *Store) IDs() iter.Seq2[int64, error] {
	return func(yield func(int64, error) bool) {
		const batch = 1024
		cursors := make([]int, len(s.segments))
		ids := make([]int64, 0, batch)
		for more := true; more; ids = ids[:0] {
			err := s.view(func() error {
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
func (s *Store) advance(cursors []int) (lowest entry, ok bool, err error) {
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

// recordAt returns an entry of a segment's table. It runs under view.
func (s *Store) recordAt(segment, position int) (record, error) {
	g := s.segments[segment]
	e, err := g.table.at(position)
	if err == nil && e.place != tombstone && !g.holds(s.manifest.Shape, e.place) {
		err = g.table.damagedEntry(position)
	}
	return record{
		id: int64(e.key), place: e.place, checksum: e.checksum,
		position: uint32(position), segment: int32(segment),
	}, err
}

// meter follows long work: it reports progress and notices cancellation.
type meter struct {
	ctx         context.Context
	report      func(done, total int64) // may be nil
	done, total int64
}

func (m *meter) add(bytes int64) error {
	m.done += bytes
	if m.report != nil {
		m.report(m.done, m.total)
	}
	return m.ctx.Err()
}
