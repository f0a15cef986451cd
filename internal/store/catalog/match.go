package catalog

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/bits-and-blooms/bitset"
	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/metadata"
	"github.com/gdsembed/gdsembed/internal/store/metafile"
	"github.com/gdsembed/gdsembed/internal/store/segment"
)

// Matching returns the ordinals of the live documents that match a filter, which may be nil. The set
// is the caller's own.
func (c *Catalog) Matching(ctx context.Context, filter *base.Filter) (*bitset.BitSet, error) {
	if err := filter.CheckSingle(); err != nil {
		return nil, err
	}
	return c.meeting(ctx, filter.Condition())
}

// meeting is Matching for a condition, which may be nil.
func (c *Catalog) meeting(ctx context.Context, condition *metadata.Condition) (*bitset.BitSet, error) {
	live, err := c.stack.Live(ctx)
	if err != nil {
		return nil, err
	}
	set := bitset.New(uint(c.Ordinals()))
	if condition == nil {
		set.SetAll()
	}
	for seg := 0; seg < len(c.stack.Segments) && condition != nil; seg++ {
		err := c.stack.View(func() error { return c.matchRecords(ctx, seg, condition, set) })
		if errors.Is(err, base.ErrCorrupt) && !c.anyLive(live, seg) {
			err = nil // putting a damaged file's documents again has mended the store
		}
		if err == nil {
			err = c.stack.View(func() error { return c.matchUpdates(ctx, seg, condition, set) })
		}
		if err != nil {
			return nil, err
		}
	}
	if live != nil {
		set.InPlaceIntersection(live)
	}
	return set, nil
}

func (c *Catalog) anyLive(live *bitset.BitSet, seg int) bool {
	return live == nil || live.OnesBetween(uint(c.stack.FirstOrdinal(seg)), uint(c.stack.FirstOrdinal(seg+1))) > 0
}

// matchRecords decides for each entry of a segment's table, by the metadata that it was put with.
func (c *Catalog) matchRecords(ctx context.Context, seg int, condition *metadata.Condition, set *bitset.BitSet) error {
	r, err := c.open(seg, MetadataComponent)
	whole := stretch{ordinal: c.stack.FirstOrdinal(seg), length: c.stack.Segments[seg].Table.Length}
	switch {
	case err != nil:
		return err
	case r != nil && whole.ordinal == 0: // the first segment is usually the largest, and is matched in place
		words := set.Words()[:metafile.Words(r.Rows)]
		err := r.Match(ctx, condition, words)
		words[len(words)-1] &= ^uint64(0) >> (64*len(words) - r.Rows)
		return err
	case r != nil:
		return r.matchInto(ctx, condition, []stretch{whole}, set)
	case condition.HoldsWithoutFields():
		set.FlipRange(uint(whole.ordinal), uint(whole.ordinal+whole.length))
	}
	return nil
}

// matchUpdates decides again for the older documents whose metadata a segment has changed.
func (c *Catalog) matchUpdates(ctx context.Context, seg int, condition *metadata.Condition, set *bitset.BitSet) error {
	r, err := c.open(seg, UpdatesComponent)
	if r == nil {
		return err
	}
	stretches, err := c.place(ctx, r, seg)
	if err != nil {
		return err
	}
	return r.matchInto(ctx, condition, stretches, set)
}

// stretch maps consecutive rows of a file to consecutive ordinals.
type stretch struct{ row, ordinal, length int }

// matchInto sets or clears the ordinal of each row in the stretches.
func (r *reader) matchInto(ctx context.Context, condition *metadata.Condition, stretches []stretch, set *bitset.BitSet) error {
	return metafile.WithBitmap(r.Rows, func(rows []uint64) error {
		if err := r.Match(ctx, condition, rows); err != nil {
			return err
		}
		for _, s := range stretches {
			s.copyBits(set.Words(), rows)
		}
		return nil
	})
}

func (s stretch) copyBits(ordinals, rows []uint64) {
	to, from, left := uint(s.ordinal), uint(s.row), uint(s.length)
	if to%64 == 0 && from%64 == 0 {
		done := 64 * uint(copy(ordinals[to/64:], rows[from/64:][:left/64]))
		to, from, left = to+done, from+done, left-done
	}
	for left > 0 {
		count := min(left, 64-to%64)
		bits := rows[from/64] >> (from % 64)
		if from%64+count > 64 {
			bits |= rows[from/64+1] << (64 - from%64)
		}
		mask := ^uint64(0) >> (64 - count) << (to % 64)
		ordinals[to/64] = ordinals[to/64]&^mask | bits<<(to%64)&mask
		to, from, left = to+count, from+count, left-count
	}
}

// placement says which ordinals the rows of an updates file describe. It holds for as long as the
// older segments stay the same, which is usually until a compaction.
type placement struct {
	older     []*segment.File // their data files, which are nil where there are no entries
	stretches []stretch
}

// place returns the stretches of a segment's updates file. It runs under View.
func (c *Catalog) place(ctx context.Context, r *reader, seg int) ([]stretch, error) {
	older := c.stack.Segments[:seg]
	known := r.shared.placement.Load()
	if known != nil && slices.EqualFunc(known.older, older, func(data *segment.File, g *segment.Segment) bool { return data == g.Data }) {
		return known.stretches, nil
	}
	p := new(placement)
	for _, g := range older {
		p.older = append(p.older, g.Data)
	}
	for row := range r.Rows {
		id, err := r.ID(row)
		if err = cmp.Or(err, context.Cause(ctx)); err != nil {
			return nil, err
		}
		holder, position, _, err := c.stack.Newest(seg, id)
		if err != nil {
			return nil, err
		}
		if holder >= 0 { // otherwise a compaction has dropped the document's record
			p.add(row, c.stack.FirstOrdinal(holder)+position)
		}
	}
	r.shared.placement.Store(p)
	return p.stretches, nil
}

func (p *placement) add(row, ordinal int) {
	if len(p.stretches) > 0 {
		if last := &p.stretches[len(p.stretches)-1]; last.row+last.length == row && last.ordinal+last.length == ordinal {
			last.length++
			return
		}
	}
	p.stretches = append(p.stretches, stretch{row, ordinal, 1})
}
