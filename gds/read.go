package gds

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/gds/internal/fetch"
	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/half"
	"github.com/gdsembed/gdsembed/internal/invalid"
)

// Matrices are documents on the engine's device, in request order, as row-major fp16.
type Matrices struct {
	// CLS is [documents, CLS width]. It is empty if the store has no CLS vectors.
	CLS device.Buffer
	// BOW is [Σ Lengths, BOW width] when packed, and [documents, PadTo, BOW width] when padded.
	BOW device.Buffer
	// PadTo is 0 for packed. Otherwise each document has PadTo rows, zero beyond its tokens.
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
	return e.read(ctx, Keys{Numbers: ids}, false, fetch.Options{})
}

// ReadPadded is Read with every document padded to the longest.
func (e *Engine) ReadPadded(ctx context.Context, ids []int64) (*Batch, error) {
	return e.read(ctx, Keys{Numbers: ids}, true, fetch.Options{})
}

// ReadNames is Read by string id. The names are resolved in the commit that is read. In a store of
// numeric ids, a name is the id in decimal.
func (e *Engine) ReadNames(ctx context.Context, names []string) (*Batch, error) {
	return e.read(ctx, Keys{Names: names}, false, fetch.Options{})
}

// ReadKeys is Read, or ReadPadded, by the user's keys.
func (e *Engine) ReadKeys(ctx context.Context, keys Keys, padded bool) (*Batch, error) {
	return e.read(ctx, e.ownKind(keys), padded, fetch.Options{})
}

// ReadInto is Read into the caller's memory, which no other work may use meanwhile. The caller sets CLS,
// BOW and PadTo; the buffers may be larger than needed, and the rest is left alone. ReadInto sets Lengths,
// reusing its memory. A document that does not fit is an error before anything is written. After other
// errors the contents are undefined, but nothing is written later.
func (e *Engine) ReadInto(ctx context.Context, ids []int64, into *Matrices) (err error) {
	if into == nil {
		return invalid.Errorf("no matrices to read into")
	}
	r, err := e.begin(ctx)
	if err != nil {
		return err
	}
	defer r.end(&err)
	if err := cmp.Or(base.CheckCount(len(ids)), r.checkMatrices(into)); err != nil {
		return err
	}
	documents := r.Select(ids, fetch.Options{})
	defer documents.Close()
	lengths, err := documents.Lengths(into.Lengths)
	if err != nil {
		return err
	}
	into.Lengths = lengths
	for doc, tokens := range lengths {
		if into.PadTo > 0 && int(tokens) > into.PadTo {
			return &DocumentError{ID: ids[doc], Err: invalid.Errorf("it has %d tokens, and PadTo is %d", tokens, into.PadTo)}
		}
	}
	sink, err := into.asSink(e.shape())
	if err != nil {
		return err
	}
	return documents.Fetch(sink)
}

// checkMatrices refuses buffers that have been released, or that the engine's device cannot use.
func (r *call) checkMatrices(m *Matrices) error {
	if err := errors.Join(r.Device.Check(m.CLS), r.Device.Check(m.BOW)); err != nil {
		return invalid.Errorf("the matrices: %w", err)
	}
	if m.PadTo < 0 || m.PadTo > index.MaxTokens {
		return invalid.Errorf("PadTo is %d, outside 0 to %d", m.PadTo, index.MaxTokens)
	}
	return nil
}

// asSink returns the parts of the caller's buffers that documents of m.Lengths need.
func (m *Matrices) asSink(shape index.Shape) (*fetch.Matrices, error) {
	rows := fetch.NewRows(m.Lengths, m.PadTo)
	clsBytes, bowBytes := rows.Bytes(shape, half.Bytes)
	cls, clsErr := m.CLS.Slice(0, clsBytes)
	bow, bowErr := m.BOW.Slice(0, bowBytes)
	if clsErr != nil || bowErr != nil {
		return nil, invalid.Errorf("the documents need %d bytes of CLS and %d of BOW, and the buffers have %d and %d",
			clsBytes, bowBytes, m.CLS.Size(), m.BOW.Size())
	}
	if min(clsBytes, bowBytes) > 0 && cls.Ptr() < bow.Ptr()+uintptr(bowBytes) && bow.Ptr() < cls.Ptr()+uintptr(clsBytes) {
		return nil, invalid.Errorf("the CLS and BOW buffers overlap")
	}
	return &fetch.Matrices{CLS: cls, BOW: bow, Rows: rows}, nil
}

// Lengths returns documents' token counts without reading them, for sizing buffers.
func (e *Engine) Lengths(ids []int64) (_ []int32, err error) {
	r, err := e.begin(context.Background())
	if err != nil {
		return nil, err
	}
	defer r.end(&err)
	return r.lengths(ids)
}

// Contains reports which documents the store has.
func (e *Engine) Contains(ids []int64) (_ []bool, err error) {
	r, err := e.begin(context.Background())
	if err != nil {
		return nil, err
	}
	defer r.end(&err)
	if err := base.CheckCount(len(ids)); err != nil {
		return nil, err
	}
	present := make([]bool, len(ids))
	return present, r.Locate(ids, func(doc int, at index.Location) error {
		present[doc] = at.Segment >= 0
		return nil
	})
}

func (r *call) lengths(ids []int64) ([]int32, error) {
	if err := base.CheckCount(len(ids)); err != nil {
		return nil, err
	}
	return r.AppendLengths(make([]int32, 0, len(ids)), ids)
}

func (e *Engine) read(ctx context.Context, keys Keys, padded bool, options fetch.Options) (_ *Batch, err error) {
	r, err := e.begin(ctx)
	if err != nil {
		return nil, err
	}
	defer r.end(&err)
	ids, err := r.Snapshot.KnownNumbers(r.Ctx, keys)
	if err != nil {
		return nil, err
	}
	return r.read(ids, padded, options)
}

// read sizes a batch for the documents, and fetches them into it.
func (r *call) read(ids []int64, padded bool, options fetch.Options) (_ *Batch, err error) {
	if err := base.CheckCount(len(ids)); err != nil {
		return nil, err
	}
	documents := r.Select(ids, options)
	defer documents.Close()
	b := &Batch{IDs: make([]int64, 0, len(ids))}
	defer func() {
		if err != nil {
			_ = b.Release() // the first error is the one to report
		}
	}()
	if b.Lengths, err = documents.Lengths(nil); err != nil {
		return nil, err
	}
	if padded && len(ids) > 0 {
		b.PadTo = int(slices.Max(b.Lengths))
	}
	rows := fetch.NewRows(b.Lengths, b.PadTo)
	clsBytes, bowBytes := rows.Bytes(r.engine.shape(), half.Bytes)
	if b.CLS, err = r.Pool.Alloc(clsBytes); err != nil {
		return nil, err
	}
	if b.BOW, err = r.Pool.Alloc(bowBytes); err != nil {
		return nil, err
	}
	if err := documents.Fetch(&fetch.Matrices{CLS: b.CLS, BOW: b.BOW, Rows: rows}); err != nil {
		return nil, err
	}
	for part := range slices.Chunk(ids, fetch.Window) { // one copy of millions could not be cancelled
		if err := context.Cause(r.Ctx); err != nil {
			return nil, err
		}
		b.IDs = append(b.IDs, part...)
	}
	return b, nil
}
