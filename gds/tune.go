package gds

import (
	"context"
	"errors"
	"math"
	"slices"

	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/gds/internal/cache"
	"github.com/gdsembed/gdsembed/gds/internal/fetch"
	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/invalid"
)

// Gradient is fp32 on the engine's device, laid out as Read would lay out the same ids: CLS is
// [documents, CLS width] and BOW is packed, [Σ tokens, BOW width].
type Gradient struct {
	CLS, BOW device.Buffer
}

// PrefillValues caches the given values instead of reading the store's, and reports which fitted. The
// store must have a document with the same ID and the same number of tokens. Values that differ from the
// store's are served until they are evicted or invalidated: only [Engine.Put] makes them last.
func (h *Cache) PrefillValues(docs []index.Document, options PrefillOptions) (fitted []bool, err error) {
	err = h.setValues(docs, func(t *tuning) error {
		t.reserveMisses(options.admission())
		fitted = pinned(t.slots)
		return nil
	})
	return fitted, err
}

// Replace overwrites cached documents with values of the same size. If any document is not cached, it
// fails with [ErrNotCached] and changes nothing. The new values last until they are evicted or
// invalidated.
func (h *Cache) Replace(docs []index.Document) error {
	return h.setValues(docs, func(t *tuning) error { return t.requireCached(t.ids, t.slots) })
}

// ApplyGradient does value -= rate × gradient to cached documents, on the device, and waits for it. If any
// document is not cached, it fails with [ErrNotCached] and changes nothing. The new values last until they
// are evicted or invalidated. They are clamped to ±65,504, and a NaN in the gradient leaves its value
// alone.
func (h *Cache) ApplyGradient(ids []int64, gradient Gradient, rate float32) error {
	return h.tune(ids, func(t *tuning) error {
		if err := t.requireCached(ids, t.slots); err != nil {
			return err
		}
		if err := t.descend(gradient, rate); err != nil {
			return err
		}
		return h.engine.cache.Sync()
	})
}

// TryGradient is ApplyGradient that skips misses, reports which documents it changes, and does not
// wait for the GPU. Later requests see the change. Leave the gradient alone until Sync returns.
func (h *Cache) TryGradient(ids []int64, gradient Gradient, rate float32) (applied []bool, err error) {
	err = h.tune(ids, func(t *tuning) error {
		applied = pinned(t.slots)
		return t.descend(gradient, rate)
	})
	if err != nil {
		return nil, err
	}
	return applied, nil
}

// Sync waits for the work of TryGradient.
func (h *Cache) Sync() error { return h.engine.whileOpen(h.engine.cache.Sync) }

// tuning is a request to change distinct stored documents, with a pin on each document that is cached.
type tuning struct {
	*call
	ids    []int64
	tokens []int32
	slots  []cache.Slot
}

func (h *Cache) tune(ids []int64, change func(*tuning) error) (err error) {
	r, err := h.engine.begin(context.Background())
	if err != nil {
		return err
	}
	defer r.end(&err)
	if r.Snapshot.Info.Encoding != index.EncodingFP16 {
		return invalid.Errorf("the cache holds %s records, and only fp16 records can be tuned or prefilled with given values", r.Snapshot.Info.Encoding)
	}
	t := &tuning{call: r, ids: ids}
	if t.tokens, err = r.lengths(ids); err != nil {
		return err
	}
	sorted := slices.Sorted(slices.Values(ids))
	for i := 1; i < len(sorted); i++ {
		if sorted[i] == sorted[i-1] {
			return &DocumentError{ID: sorted[i], Err: invalid.Errorf("it is given twice")}
		}
	}
	if t.slots, err = r.pinAll(ids, false); err != nil {
		return err
	}
	defer r.Cache.Release(t.slots, false)
	return change(t)
}

// setValues runs claim, and then writes each document whose slot is pinned into the cache.
func (h *Cache) setValues(docs []index.Document, claim func(*tuning) error) error {
	shape, ids := h.engine.shape(), make([]int64, len(docs))
	for i, doc := range docs {
		if err := shape.Check(doc); err != nil {
			return err
		}
		ids[i] = doc.ID
	}
	return h.tune(ids, func(t *tuning) error {
		for i, doc := range docs {
			if len(doc.BOW) != int(t.tokens[i])*shape.BOW {
				return &DocumentError{ID: doc.ID, Err: invalid.Errorf("the store has %d tokens for it, and only Put can change that", t.tokens[i])}
			}
		}
		if err := claim(t); err != nil {
			return err
		}
		return t.Cache.Overwrite(ids, t.slots, docs)
	})
}

// reserveMisses reserves and pins room in the cache for the documents that are not cached.
func (t *tuning) reserveMisses(admission cache.Admission) {
	wanted, room := make([]cache.Wanted, len(t.ids)), make([]cache.Slot, len(t.ids))
	for i, tokens := range t.tokens {
		wanted[i] = cache.Wanted{ID: t.ids[i], Size: int32(t.engine.shape().RecordBytes(int(tokens))), Tokens: tokens}
	}
	t.Cache.Reserve(wanted, room, admission)
	for i, slot := range room {
		if slot.Pinned() {
			t.Cache.Release(t.slots[i:i+1], false) // if it has a pin, that record was invalidated just now
			t.slots[i] = slot
		}
	}
}

// descend checks a gradient, and starts a step on the pinned documents.
func (t *tuning) descend(g Gradient, rate float32) error {
	const floatBytes = 4
	rows := fetch.NewRows(t.tokens, 0)
	clsBytes, bowBytes := rows.Bytes(t.engine.shape(), floatBytes)
	if err := errors.Join(t.Device.Check(g.CLS), t.Device.Check(g.BOW)); err != nil {
		return invalid.Errorf("gradient: %w", err)
	}
	if g.CLS.Size() != clsBytes || g.BOW.Size() != bowBytes || (g.CLS.Ptr()|g.BOW.Ptr())%floatBytes != 0 {
		return invalid.Errorf("the gradient has %d bytes of CLS and %d of BOW, and these documents need %d and %d of aligned fp32",
			g.CLS.Size(), g.BOW.Size(), clsBytes, bowBytes)
	}
	if math.IsNaN(float64(rate)) || math.IsInf(float64(rate), 0) {
		return invalid.Errorf("the rate is %v, and must be a finite number", rate)
	}
	return t.Cache.Descend(t.ids, t.slots, cache.Gradient{CLS: g.CLS, BOW: g.BOW, BOWRow: rows.Start, Rate: rate})
}
