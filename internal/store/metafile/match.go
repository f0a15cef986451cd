package metafile

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/gdsembed/gdsembed/internal/metadata"
)

// Match sets the bit of each row that meets a condition. The bitmap must be clear, and have Words(Rows)
// words. Its bits beyond the last row mean nothing.
func (r *Reader) Match(ctx context.Context, c *metadata.Condition, bitmap []uint64) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	switch c.Kind {
	case metadata.Has:
		return r.addSpans(c.Spans, bitmap)
	case metadata.LongText:
		return r.addLongTexts(ctx, c, bitmap)
	case metadata.Or:
		return r.combine(ctx, c.Parts, bitmap, union)
	case metadata.Not:
		err := r.Match(ctx, &c.Parts[0], bitmap)
		invert(bitmap)
		return err
	case metadata.Between:
		at, err := r.cursorAt(c.Spans[1].From)
		if err != nil {
			return err
		}
		if !at.before(c.Spans[1].To) {
			return r.addSpans(c.Spans[:1], bitmap)
		}
	case metadata.And:
	}
	if len(c.Parts) == 0 {
		invert(bitmap)
	}
	return r.combine(ctx, c.Parts, bitmap, intersect)
}

var spareBitmaps = sync.Pool{New: func() any { return new([]uint64) }}

// WithBitmap lends use a clear bitmap for a number of rows.
func WithBitmap(rows int, use func(bitmap []uint64) error) error {
	spare := spareBitmaps.Get().(*[]uint64)
	defer spareBitmaps.Put(spare)
	*spare = slices.Grow((*spare)[:0], Words(rows))[:Words(rows)]
	clear(*spare)
	return use(*spare)
}

func (r *Reader) combine(ctx context.Context, parts []metadata.Condition, bitmap []uint64, join func(into, other []uint64)) (err error) {
	for i := 0; i < len(parts) && err == nil; i++ {
		if i == 0 {
			err = r.Match(ctx, &parts[i], bitmap)
			continue
		}
		err = WithBitmap(r.Rows, func(other []uint64) error {
			defer join(bitmap, other)
			return r.Match(ctx, &parts[i], other)
		})
	}
	return err
}

func union(into, other []uint64) {
	other = other[:len(into)]
	for len(into) >= 4 && len(other) >= 4 { // the compiler does not unroll, and this loop is most of a wide filter's time
		into[0], into[1], into[2], into[3] = into[0]|other[0], into[1]|other[1], into[2]|other[2], into[3]|other[3]
		into, other = into[4:], other[4:]
	}
	for i, word := range other {
		into[i] |= word
	}
}

func intersect(into, other []uint64) {
	for i, word := range other[:len(into)] {
		into[i] &= word
	}
}

func invert(bitmap []uint64) {
	for i := range bitmap {
		bitmap[i] = ^bitmap[i]
	}
}

// addSpans adds the rows that have a term in any of some ascending spans.
func (r *Reader) addSpans(spans []metadata.Span, bitmap []uint64) error {
	c, err := r.cursorAt("")
	var from, to int64 // postings that are still to be added, which the next span may continue
	for i := 0; i < len(spans) && err == nil && c.term != nil; i++ {
		if err = c.seek(spans[i].From); err == nil && c.first > to {
			err = r.addPostings(levels-1, from, to, bitmap)
			from = c.first
		}
		if err == nil {
			err = c.seek(spans[i].To)
			to = c.first
		}
	}
	if err != nil {
		return err
	}
	return r.addPostings(levels-1, from, to, bitmap)
}

// addPostings adds the rows of a stretch of postings. It uses the bitmaps of a level that lie wholly in
// the stretch, and leaves both ends to the levels below.
func (r *Reader) addPostings(level int, from, to int64, bitmap []uint64) error {
	if from >= to {
		return nil
	}
	if level < 0 {
		return r.addRows(from, to, bitmap)
	}
	size := chunkPostings(r.Rows)
	for range level {
		size *= fanOut
	}
	first, end := (from+size-1)/size, to/size
	if first >= end {
		return r.addPostings(level-1, from, to, bitmap)
	}
	for chunk := first; chunk < end; chunk++ {
		stored, err := read[uint64](r, bitmapsSection+level, chunk*int64(len(bitmap)), int64(len(bitmap)))
		if err != nil {
			return err
		}
		union(bitmap, stored)
	}
	return cmp.Or(r.addPostings(level-1, from, first*size, bitmap), r.addPostings(level-1, end*size, to, bitmap))
}

func (r *Reader) addRows(from, to int64, bitmap []uint64) error {
	rows, err := read[uint32](r, postingsSection, from, to-from)
	for _, row := range rows {
		word := int(row / 64)
		if word >= len(bitmap) {
			return r.malformed()
		}
		bitmap[word] |= 1 << (row % 64)
	}
	return err
}

// addLongTexts reads one object for each distinct text, because a term holds only a long text's head.
func (r *Reader) addLongTexts(ctx context.Context, c *metadata.Condition, bitmap []uint64) error {
	return r.eachTerm(c.Spans[0], func(at *cursor, rows []uint32) error {
		object, err := r.Object(int(rows[0]))
		if err = cmp.Or(err, context.Cause(ctx)); err != nil || !c.Accepts(metadata.TextOf(object, at.term)) {
			return err
		}
		return r.addPostings(levels-1, at.first, at.next, bitmap)
	})
}
