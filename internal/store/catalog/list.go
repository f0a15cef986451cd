package catalog

import (
	"cmp"
	"slices"

	"github.com/bits-and-blooms/bitset"
	"github.com/gdsembed/gdsembed/internal/store/segment"
)

// IDs returns the ids of a set of live ordinals, in ascending order. It starts at the id from, and stops after
// limit ids.
func (c *Catalog) IDs(set *bitset.BitSet, from int64, limit int) (ids []int64, err error) {
	err = c.stack.View(func() error {
		var heads []*head
		for seg, g := range c.stack.Segments {
			if from > g.LastID {
				continue
			}
			position, err := g.Table.Seek(uint64(max(from, g.FirstID)))
			h := &head{segment: g, first: uint(c.stack.FirstOrdinal(seg)), next: uint(position)}
			if err = cmp.Or(err, h.advance(set)); err != nil {
				return err
			}
			heads = append(heads, h)
		}
		for len(ids) < limit {
			if heads = slices.DeleteFunc(heads, func(h *head) bool { return h.id < 0 }); len(heads) == 0 {
				break
			}
			lowest := slices.MinFunc(heads, func(a, b *head) int { return cmp.Compare(a.id, b.id) })
			ids = append(ids, lowest.id)
			if err := lowest.advance(set); err != nil {
				return err
			}
		}
		return nil
	})
	return ids, err
}

// head is the lowest id of a segment that has not been listed yet.
type head struct {
	segment *segment.Segment
	first   uint  // the segment's first ordinal
	next    uint  // the position after the id's
	id      int64 // -1 at the end
}

func (h *head) advance(set *bitset.BitSet) (err error) {
	ordinal, found := set.NextSet(h.first + h.next)
	if h.id = -1; found && ordinal-h.first < uint(h.segment.Table.Length) {
		h.next = ordinal - h.first + 1
		h.id, err = h.segment.Table.IDAt(int(h.next - 1))
	}
	return err
}
