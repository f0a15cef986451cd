package stack

import (
	"cmp"
	"context"
	"slices"
	"sort"

	"github.com/bits-and-blooms/bitset"
	"github.com/gdsembed/gdsembed/internal/store/segment"
)

// An entry's ordinal is its position in all of a commit's tables together, oldest segment first. A search
// knows documents by ordinal, so a set of documents is a bitset. Ordinals change from commit to commit.

// entriesAtOnce is how many entries or ids are handled between looks at the context.
const entriesAtOnce = 1 << 14

// Ordinals is the number of entries, including deletions and documents that have been replaced.
func (s *Stack) Ordinals() int { return s.firstOrdinals[len(s.Segments)] }

// FirstOrdinal returns the ordinal of a segment's first entry.
func (s *Stack) FirstOrdinal(seg int) int { return s.firstOrdinals[seg] }

// Place returns the segment that has an ordinal, and the entry's position in that segment.
func (s *Stack) Place(ordinal int) (seg, position int) {
	seg = sort.SearchInts(s.firstOrdinals, ordinal+1) - 1
	return seg, ordinal - s.firstOrdinals[seg]
}

// IDAt returns the id of the entry with an ordinal. It runs under View.
func (s *Stack) IDAt(ordinal int) (int64, error) {
	seg, position := s.Place(ordinal)
	return s.Segments[seg].Table.IDAt(position)
}

// Mark adds to a set the ordinal of every entry for the given ids, live or not. The set must have room
// for all ordinals.
func (s *Stack) Mark(ctx context.Context, set *bitset.BitSet, ids []int64) error {
	return s.markIn(ctx, len(s.Segments), set.Words(), ids)
}

// markIn is Mark for the oldest count segments.
func (s *Stack) markIn(ctx context.Context, count int, words []uint64, ids []int64) error {
	for part := range slices.Chunk(ids, entriesAtOnce) {
		err := s.View(func() (err error) {
			for seg := 0; seg < count && err == nil; seg++ {
				err = markInSegment(s.Segments[seg], uint64(s.firstOrdinals[seg]), words, part)
			}
			return err
		})
		if err = cmp.Or(err, context.Cause(ctx)); err != nil {
			return err
		}
	}
	return nil
}

func markInSegment(g *segment.Segment, firstOrdinal uint64, words []uint64, ids []int64) error {
	firstID, span, dense := uint64(g.FirstID), uint64(g.LastID-g.FirstID+1), g.Dense()
	for _, id := range ids {
		position := uint64(id) - firstID
		if position >= span {
			continue
		}
		if !dense {
			found, err := g.Table.Seek(uint64(id))
			if err != nil {
				return err
			}
			if found == g.Table.Length {
				continue
			}
			if e, err := g.Table.At(found); err != nil {
				return err
			} else if e.Key != uint64(id) {
				continue
			}
			position = uint64(found)
		}
		ordinal := firstOrdinal + position
		words[ordinal/64] |= 1 << (ordinal % 64)
	}
	return nil
}

// liveness says which entries of some segments are live. A later commit that still begins with some of
// those segments starts from it, since an entry that has died stays dead.
type liveness struct {
	segments []*segment.Segment
	live     *bitset.BitSet // nil if all are live
}

// Live returns the ordinals of the live documents, or nil if every entry is one. The set is shared, and
// must not be changed. The first call on a commit reads the tables that are new since the last such call.
func (s *Stack) Live(ctx context.Context) (*bitset.BitSet, error) {
	if known := s.liveness.Load(); known != nil {
		return known.live, nil
	}
	if int64(s.Ordinals()) == s.Manifest.Documents {
		s.liveness.Store(&liveness{segments: s.Segments})
		return nil, nil
	}
	s.livenessMu.Lock()
	defer s.livenessMu.Unlock()
	if s.liveness.Load() == nil {
		dead, err := s.findDead(ctx)
		if err != nil {
			return nil, err
		}
		s.liveness.Store(&liveness{s.Segments, dead.FlipRange(0, dead.Len())})
	}
	return s.liveness.Load().live, nil
}

func (s *Stack) findDead(ctx context.Context) (*bitset.BitSet, error) {
	dead, earlier := bitset.New(uint(s.Ordinals())), cmp.Or(s.earlierLiveness, new(liveness))
	shared := 0
	for shared < min(len(s.Segments), len(earlier.segments)) && s.Segments[shared].SameRecords(earlier.segments[shared]) {
		shared++
	}
	if known := uint(s.firstOrdinals[shared]); earlier.live != nil && known > 0 {
		copy(dead.Words(), earlier.live.Clone().Shrink(known-1).Words())
		dead.FlipRange(0, known)
	}
	for seg := shared; seg < len(s.Segments); seg++ {
		for first := 0; first < s.Segments[seg].Table.Length; first += entriesAtOnce {
			ids, err := s.markDeletions(dead, seg, first)
			if err = cmp.Or(err, s.markIn(ctx, seg, dead.Words(), ids)); err != nil {
				return nil, err
			}
		}
	}
	return dead, nil
}

// markDeletions adds the deletions among a run of a segment's entries to a set, and returns the ids of the whole run.
func (s *Stack) markDeletions(set *bitset.BitSet, seg, first int) (ids []int64, err error) {
	g := s.Segments[seg]
	err = s.View(func() error {
		for position := first; position < min(first+entriesAtOnce, g.Table.Length); position++ {
			e, err := g.Table.At(position)
			switch {
			case err != nil && !g.Dense(): // a dense table still gives the id, so only that document is in doubt
				return err
			case err == nil && e.Place == segment.Tombstone:
				set.Set(uint(s.firstOrdinals[seg] + position))
			}
			ids = append(ids, int64(e.Key))
		}
		return nil
	})
	return ids, err
}
