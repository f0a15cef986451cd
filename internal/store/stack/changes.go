package stack

import (
	"slices"

	"github.com/gdsembed/gdsembed/internal/store/segment"
)

// ChangedSince calls visit with batches of ids, among which is every document that s has added,
// replaced or deleted since earlier. It reads only the tables of segments that the two do not share,
// and stops when visit returns false.
func (s *Stack) ChangedSince(earlier *Stack, visit func(ids []int64) bool) error {
	// Without a known history, a generation number proves nothing about a segment.
	known := s.Manifest.DescendsFrom(earlier.Manifest)
	written := false
	for _, g := range s.Segments {
		onlyMoved := known && g.Newest <= earlier.Manifest.Generation
		if onlyMoved || slices.ContainsFunc(earlier.Segments, g.SameRecords) {
			continue
		}
		written = true
		if more, err := s.visitEntries(g, visit); !more {
			return err
		}
	}
	if known && !written && s.Manifest.Documents == earlier.Manifest.Documents {
		return nil
	}
	// A merge drops a deleted document together with its tombstone, so only the segments that
	// have gone still tell of it.
	visitGone := visit
	if known {
		visitGone = func(ids []int64) bool { return visit(s.absent(ids)) }
	}
	for _, g := range earlier.Segments {
		if slices.ContainsFunc(s.Segments, g.SameRecords) {
			continue
		}
		if more, err := earlier.visitEntries(g, visitGone); !more {
			return err
		}
	}
	return nil
}

// visitEntries calls visit with all the ids in a segment's table, and reports whether it reached the end.
func (s *Stack) visitEntries(g *segment.Segment, visit func(ids []int64) bool) (bool, error) {
	const batch = 1024
	ids := make([]int64, min(batch, g.Table.Length))
	for first := 0; first < g.Table.Length; first += batch {
		ids = ids[:min(batch, g.Table.Length-first)]
		err := s.View(func() error {
			for i := range ids {
				e, err := g.Table.At(first + i)
				if err != nil {
					return err
				}
				ids[i] = int64(e.Key)
			}
			return nil
		})
		if err != nil || !visit(ids) {
			return false, err
		}
	}
	return true, nil
}

// absent keeps the ids that the snapshot lacks, or every id if its tables are damaged.
func (s *Stack) absent(ids []int64) []int64 {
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
