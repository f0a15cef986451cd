package store

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

// A generation number does not identify a commit: restore a backup and commit to it, and the number
// is used again. So each commit draws a random stamp, and the manifest keeps the latest stamps.
const (
	stampBytes = 8
	maxStamps  = 256
)

// next returns the manifest of the following commit, with nothing changed yet.
func (m manifest) next() manifest {
	stamp := make([]byte, stampBytes)
	_, _ = rand.Read(stamp) // documented never to fail
	dropped := max(len(m.Lineage)-(maxStamps-1)*stampBytes, 0)
	m.Lineage = slices.Concat(m.Lineage[dropped:], stamp)
	m.Segments = slices.Clone(m.Segments)
	if m.Encoding != nil {
		m.Encoding = new(*m.Encoding)
	}
	if m.Sketch != nil {
		m.Sketch = new(*m.Sketch)
	}
	m.Generation++
	return m
}

// stampOf returns the stamp of a generation, or nil if the lineage does not have it. The first
// release wrote no lineage.
func (m manifest) stampOf(generation uint64) []byte {
	age, stamps := m.Generation-generation, uint64(len(m.Lineage)/stampBytes)
	if generation > m.Generation || age >= stamps {
		return nil
	}
	return m.Lineage[(stamps-1-age)*stampBytes:][:stampBytes]
}

// descendsFrom reports whether m is known to be the commit earlier, or one that followed it.
func (m manifest) descendsFrom(earlier manifest) bool {
	stamp := earlier.stampOf(earlier.Generation)
	return stamp != nil && bytes.Equal(stamp, m.stampOf(earlier.Generation))
}

// checkFollows returns ErrReplaced if m is known not to descend from earlier.
func (m manifest) checkFollows(earlier manifest, path string) error {
	bothStamped := earlier.stampOf(earlier.Generation) != nil && m.stampOf(earlier.Generation) != nil
	switch {
	case m.UUID != earlier.UUID:
		return fmt.Errorf("%w: %s now holds another store; open it again", ErrReplaced, path)
	case m.Generation < earlier.Generation:
		return fmt.Errorf("%w: %s now holds an older copy; open it again", ErrReplaced, path)
	case bothStamped && !m.descendsFrom(earlier):
		return fmt.Errorf("%w: %s now holds a copy with another history, such as a restored backup; open it again", ErrReplaced, path)
	}
	return nil
}

// Latest opens the store's latest commit, and leaves s as it is. The two share the segments that
// they have in common, so it costs little, and lookups in those stay warm. Close both.
//
// If the path now holds another store, or a copy that does not continue this snapshot's history,
// the error is ErrReplaced. Where the lineage cannot tell, as after more than 255 commits, Latest
// returns what is there.
func (s *Store) Latest() (*Store, error) {
	latest, err := openLatest(s.path, s)
	if err != nil {
		return nil, err
	}
	if err := latest.manifest.checkFollows(s.manifest, s.path); err != nil {
		latest.Close()
		return nil, err
	}
	return latest, nil
}

// share returns the snapshot's segment for meta with a new reference, if the folder still has the
// very files that it opened. Otherwise, or if s is nil or closed, it returns nil.
func (s *Store) share(folder *vfs.Folder, meta segmentMeta) *segment {
	if s == nil {
		return nil
	}
	i := slices.IndexFunc(s.segments, func(g *segment) bool { return g.Number == meta.Number })
	if i < 0 || !s.segments[i].unchanged(folder, meta) || !s.retain(&s.segments[i].users) {
		return nil
	}
	return s.segments[i]
}

// retain adds to the users of one of the snapshot's files, unless it has closed.
func (s *Store) retain(users *atomic.Int64) bool {
	s.openMu.RLock()
	defer s.openMu.RUnlock()
	if !s.closed {
		users.Add(1)
	}
	return !s.closed
}

// ChangedSince calls visit with batches of ids, among which is every document that s has added,
// replaced or deleted since earlier. It reads only the tables of segments that the two do not share,
// and stops when visit returns false.
func (s *Store) ChangedSince(earlier *Store, visit func(ids []int64) bool) error {
	// Without a known history, a generation number proves nothing about a segment.
	known := s.manifest.descendsFrom(earlier.manifest)
	written := false
	for _, g := range s.segments {
		onlyMoved := known && g.Newest <= earlier.manifest.Generation
		if onlyMoved || slices.Contains(earlier.segments, g) {
			continue
		}
		written = true
		if more, err := s.visitEntries(g, visit); !more {
			return err
		}
	}
	if known && !written && s.manifest.Documents == earlier.manifest.Documents {
		return nil
	}
	// A merge drops a deleted document together with its tombstone, so only the segments that
	// have gone still tell of it.
	visitGone := visit
	if known {
		visitGone = func(ids []int64) bool { return visit(s.absent(ids)) }
	}
	for _, g := range earlier.segments {
		if slices.Contains(s.segments, g) {
			continue
		}
		if more, err := earlier.visitEntries(g, visitGone); !more {
			return err
		}
	}
	return nil
}

// visitEntries calls visit with all the ids in a segment's table, and reports whether it reached the end.
func (s *Store) visitEntries(g *segment, visit func(ids []int64) bool) (bool, error) {
	const batch = 1024
	ids := make([]int64, min(batch, g.table.length))
	for first := 0; first < g.table.length; first += batch {
		ids = ids[:min(batch, g.table.length-first)]
		err := s.View(func() error {
			for i := range ids {
				e, err := g.table.at(first + i)
				if err != nil {
					return err
				}
				ids[i] = int64(e.key)
			}
			return nil
		})
		if err != nil || !visit(ids) {
			return false, err
		}
	}
	return true, nil
}

// absent keeps those of ids that the snapshot lacks, or all of them if its tables are damaged.
func (s *Store) absent(ids []int64) []int64 {
	locations := make([]Location, len(ids))
	if s.Locate(ids, locations) != nil {
		return ids
	}
	kept := ids[:0]
	for i, at := range locations {
		if at.Segment < 0 {
			kept = append(kept, ids[i])
		}
	}
	return kept
}
