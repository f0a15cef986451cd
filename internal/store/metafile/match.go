package metafile

import (
	"cmp"
	"context"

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
		return r.combine(ctx, c.Parts, bitmap, func(into, other []uint64) { union(into, other) })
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

// addSpans adds the rows that have a term in any of the spans, which ascend.
func (r *Reader) addSpans(spans []metadata.Span, bitmap []uint64) error {
	c, err := r.cursorAt("")
	sum := rowSum{Reader: r, bitmap: bitmap}
	var waiting postingRange // not added yet, since the next span may continue it
	for i := 0; i < len(spans) && err == nil && c.term != nil; i++ {
		if err = c.seek(spans[i].From); err == nil && c.first > waiting.to {
			err = sum.add(waiting)
			waiting.from = c.first
		}
		if err == nil {
			err = c.seek(spans[i].To)
			waiting.to = c.first
		}
	}
	if err != nil {
		return err
	}
	defer sum.finish()
	return sum.add(waiting)
}

// addLongTexts reads one object for each distinct text, because a term holds only a long text's head.
func (r *Reader) addLongTexts(ctx context.Context, c *metadata.Condition, bitmap []uint64) error {
	return r.eachTerm(c.Spans[0], func(at *cursor, rows []uint32) error {
		object, err := r.Object(int(rows[0]))
		if err == nil && c.Accepts(metadata.TextOf(object, at.term)) {
			setBits(bitmap, rows)
		}
		return cmp.Or(err, context.Cause(ctx))
	})
}
