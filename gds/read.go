package gds

import (
	"context"
	"errors"
	"slices"

	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/cache"
)

const halfBytes = 2

// Matrices are documents on the engine's device, in request order, as row-major fp16.
type Matrices struct {
	// CLS is [documents, CLS width]. It is empty if the store has no CLS vectors.
	CLS device.Buffer
	// BOW is [Σ Lengths, BOW width] when packed, and [documents, PadTo, BOW width] when padded.
	BOW device.Buffer
	// PadTo is 0 for packed. Otherwise each document has so many rows, zero beyond its tokens.
	PadTo int
	// Lengths are the documents' token counts.
	Lengths []int32
}

// Batch is documents in the engine's own memory.
type Batch struct {
	Matrices
	IDs []int64
}

// Release gives the batch's memory back for reuse, so work on it must have finished. Releasing
// again does nothing.
func (b *Batch) Release() error {
	if b == nil {
		return nil
	}
	return errors.Join(b.CLS.Free(), b.BOW.Free())
}

// Read returns documents with their tokens packed, in the order of ids and with any duplicates.
// An unknown id is a [DocumentError].
func (e *Engine) Read(ctx context.Context, ids []int64) (*Batch, error) {
	return e.read(ctx, ids, false, cache.OnMiss)
}

// ReadPadded is Read with every document padded to the longest.
func (e *Engine) ReadPadded(ctx context.Context, ids []int64) (*Batch, error) {
	return e.read(ctx, ids, true, cache.OnMiss)
}

// ReadInto is Read into the caller's memory, which no other work may be using. The caller sets
// CLS, BOW and PadTo; the buffers may be larger than needed, and the rest is left alone. ReadInto
// sets Lengths, reusing its memory. A document that does not fit is an error before anything is
// written. After other errors the contents are undefined, but nothing is written later.
func (e *Engine) ReadInto(ctx context.Context, ids []int64, into *Matrices) error {
	if into == nil {
		return invalid("no matrices to read into")
	}
	if err := errors.Join(e.dev.Check(into.CLS), e.dev.Check(into.BOW)); err != nil && e.life.Err() == nil {
		return invalid("%v", err)
	}
	if into.PadTo < 0 || into.PadTo > index.MaxTokens {
		return invalid("PadTo is %d, outside 0 to %d", into.PadTo, index.MaxTokens)
	}
	return e.run(ctx, func(c *call) error { return c.findAll(ids) }, func(c *call) error {
		for doc, at := range c.locations {
			if into.PadTo > 0 && int(at.Tokens) > into.PadTo {
				return c.snap.documentError(ids[doc], invalid("it has %d tokens, and PadTo is %d", at.Tokens, into.PadTo))
			}
		}
		clsBytes, bowBytes := c.layOut(into)
		cls, clsErr := into.CLS.Slice(0, clsBytes)
		bow, bowErr := into.BOW.Slice(0, bowBytes)
		if clsErr != nil || bowErr != nil {
			return invalid("the documents need %d bytes of CLS and %d of BOW, and the buffers have %d and %d",
				clsBytes, bowBytes, into.CLS.Size(), into.BOW.Size())
		}
		if min(clsBytes, bowBytes) > 0 && cls.Ptr() < bow.Ptr()+uintptr(bowBytes) && bow.Ptr() < cls.Ptr()+uintptr(clsBytes) {
			return invalid("the CLS and BOW buffers overlap")
		}
		c.matrices = &Matrices{CLS: cls, BOW: bow, PadTo: into.PadTo}
		return c.fetch(ctx)
	})
}

// Lengths returns documents' token counts without reading them, for sizing buffers.
func (e *Engine) Lengths(ids []int64) ([]int32, error) {
	var m Matrices
	err := e.run(context.Background(), func(c *call) error {
		c.quiet = true
		return c.findAll(ids)
	}, func(c *call) error {
		c.layOut(&m)
		return nil
	})
	return m.Lengths, err
}

func (e *Engine) read(ctx context.Context, ids []int64, padded bool, admission cache.Admission) (batch *Batch, err error) {
	err = e.run(ctx, func(c *call) error { return c.findAll(ids) }, func(c *call) (err error) {
		c.admission = admission
		batch, err = c.fetchBatch(ctx, padded)
		return err
	})
	return batch, err
}

func (c *call) fetchBatch(ctx context.Context, padded bool) (_ *Batch, err error) {
	b := &Batch{IDs: slices.Clone(c.ids)}
	for _, at := range c.locations {
		if padded {
			b.PadTo = max(b.PadTo, int(at.Tokens))
		}
	}
	clsBytes, bowBytes := c.layOut(&b.Matrices)
	if b.CLS, err = c.e.pool.Alloc(clsBytes); err == nil {
		b.BOW, err = c.e.pool.Alloc(bowBytes)
	}
	if err == nil {
		c.matrices = &b.Matrices
		err = c.fetch(ctx)
	}
	if err != nil {
		_ = b.Release() // the first error is the one to report
		return nil, err
	}
	return b, nil
}

// layOut sets m's lengths and the documents' rows, and returns the bytes that m needs.
func (c *call) layOut(m *Matrices) (clsBytes, bowBytes int64) {
	m.Lengths, c.rows = resize(m.Lengths, len(c.ids)), resize(c.rows, len(c.ids))
	var rows int64
	for doc, at := range c.locations {
		m.Lengths[doc], c.rows[doc] = at.Tokens, rows
		rows += int64(max(int(at.Tokens), m.PadTo))
	}
	return int64(len(c.ids)) * int64(c.e.shape.CLS) * halfBytes, rows * int64(c.e.shape.BOW) * halfBytes
}
