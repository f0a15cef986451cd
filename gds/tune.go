package gds

import (
	"context"
	"errors"
	"math"
	"slices"

	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/cache"
	"github.com/gdsembed/gdsembed/internal/descent"
	"github.com/gdsembed/gdsembed/internal/view"
	"github.com/gdsembed/gdsembed/parse"
)

// Gradient is fp32 on the engine's device, laid out as Read would lay out the same ids: CLS is
// [documents, CLS width] and BOW is packed, [Σ tokens, BOW width].
type Gradient struct {
	CLS, BOW device.Buffer
}

// PrefillValues caches the given values instead of reading the store's, and reports which fitted.
// Each document must be in the store, by its ID, with as many tokens. Values that differ from the
// store's are served until they are evicted or invalidated: only [Engine.Put] makes them last.
func (h *Cache) PrefillValues(docs []index.Document, options PrefillOptions) (fitted []bool, err error) {
	err = h.setValues(docs, func(c *call) error {
		c.reserveMisses(options.admission())
		fitted = held(c.slots)
		return nil
	})
	return fitted, err
}

// Replace overwrites cached documents with values of the same size. If one is not cached, it fails
// with [ErrNotCached] and changes none. The values last as those of PrefillValues do.
func (h *Cache) Replace(docs []index.Document) error {
	return h.setValues(docs, (*call).requireCached)
}

// ApplyGradient does value -= rate × gradient to cached documents, on the device, and waits for
// it. If one is not cached, it fails with [ErrNotCached] and changes none. The values last as those
// of PrefillValues do. They stop at ±65,504, and a NaN in the gradient leaves its value alone.
func (h *Cache) ApplyGradient(ids []int64, gradient Gradient, rate float32) error {
	return h.tune(ids, func(c *call) error {
		if err := c.requireCached(); err != nil {
			return err
		}
		if err := c.descend(gradient, rate); err != nil || c.slab == nil {
			return err
		}
		return c.slab.settle()
	})
}

// TryGradient is ApplyGradient that skips misses, reports which documents it changes, and does not
// wait for the GPU. Later requests see the change. Leave the gradient alone until Sync returns.
func (h *Cache) TryGradient(ids []int64, gradient Gradient, rate float32) (applied []bool, err error) {
	err = h.tune(ids, func(c *call) error {
		applied = held(c.slots)
		return c.descend(gradient, rate)
	})
	if err != nil {
		return nil, err
	}
	return applied, nil
}

// Sync waits for the work of TryGradient.
func (h *Cache) Sync() error {
	return h.change(func(s *slab) error {
		if s == nil {
			return nil
		}
		s.values.RLock()
		defer s.values.RUnlock()
		return s.settle()
	})
}

// tune runs f on distinct documents, with the cached values to itself.
func (h *Cache) tune(ids []int64, f func(*call) error) error {
	sorted := slices.Sorted(slices.Values(ids))
	for i := 1; i < len(sorted); i++ {
		if sorted[i] == sorted[i-1] {
			return &DocumentError{ID: sorted[i], Err: invalid("it is given twice")}
		}
	}
	return h.e.run(context.Background(), func(c *call) error {
		c.quiet = true
		return c.findAll(ids)
	}, func(c *call) error {
		if c.slab != nil {
			c.slab.values.Lock()
			defer c.slab.values.Unlock()
			if err := c.slab.settle(); err != nil {
				return err
			}
		}
		defer h.edits.Add(1)
		return f(c)
	})
}

// setValues writes docs into the slots that the call holds once claim has run.
func (h *Cache) setValues(docs []index.Document, claim func(*call) error) error {
	ids := make([]int64, len(docs))
	for i, doc := range docs {
		if err := h.e.shape.Check(doc); err != nil {
			return err
		}
		ids[i] = doc.ID
	}
	return h.tune(ids, func(c *call) error {
		for i, doc := range docs {
			if tokens := int(c.locations[i].Tokens); len(doc.BOW) != tokens*h.e.shape.BOW {
				return c.snap.documentError(doc.ID, invalid("the store has %d tokens for it, and only Put can change that", tokens))
			}
		}
		if err := claim(c); err != nil || c.slab == nil {
			return err
		}
		err := c.overwrite(docs)
		if err != nil {
			c.slab.discard(ids)
		}
		c.slab.books.Release(c.slots, err == nil)
		c.slots = c.slots[:0]
		return err
	})
}

// reserveMisses adds holds on room for the documents that are not cached.
func (c *call) reserveMisses(admission cache.Admission) {
	if c.slab == nil {
		return
	}
	wanted, room := make([]cache.Wanted, len(c.ids)), make([]cache.Slot, len(c.ids))
	for doc := range c.ids {
		wanted[doc] = c.wanted(int32(doc))
	}
	c.slab.books.Reserve(c.snap.info.Generation, wanted, room, admission)
	for doc, slot := range room {
		if slot.Held() {
			c.slab.books.Release(c.slots[doc:doc+1], false) // if it holds one, that was invalidated just now
			c.slots[doc] = slot
		}
	}
}

// overwrite uploads the held documents in one piece, and has the device scatter them.
func (c *call) overwrite(docs []index.Document) (err error) {
	job := parse.Job{Copy: c.slab.memory}
	var image []byte
	for i, doc := range docs {
		if slot := c.slots[i]; slot.Held() {
			job.Records = append(job.Records, parse.Record{Offset: int64(len(image)), CopyTo: slot.Offset, Tokens: c.locations[i].Tokens})
			image = append(append(image, view.Bytes(doc.CLS)...), view.Bytes(doc.BOW)...)
			image = append(image, make([]byte, -len(image)&(cache.Alignment-1))...)
		}
	}
	if job.Source, err = c.e.pool.Alloc(int64(len(image))); err != nil {
		return err
	}
	if err = job.Source.Upload(image); err == nil {
		c.e.workers.Do(func(w *workspace) { err = w.splitter.Split(&job) })
	}
	return errors.Join(err, job.Source.Free())
}

// descend starts a gradient step on the held documents, and leaves their holds with the slab.
func (c *call) descend(g Gradient, rate float32) error {
	const floatBytes = 4
	clsBytes, bowBytes := c.layOut(&Matrices{})
	clsBytes, bowBytes = clsBytes/halfBytes*floatBytes, bowBytes/halfBytes*floatBytes
	switch err := errors.Join(c.e.dev.Check(g.CLS), c.e.dev.Check(g.BOW)); {
	case err != nil:
		return invalid("gradient: %v", err)
	case g.CLS.Size() != clsBytes || g.BOW.Size() != bowBytes || (g.CLS.Ptr()|g.BOW.Ptr())%floatBytes != 0:
		return invalid("the gradient has %d bytes of CLS and %d of BOW, and these documents need %d and %d of aligned fp32",
			g.CLS.Size(), g.BOW.Size(), clsBytes, bowBytes)
	case math.IsNaN(float64(rate)) || math.IsInf(float64(rate), 0):
		return invalid("the rate is %v", rate)
	}
	var steps []descent.Step
	for doc, slot := range c.slots {
		if slot.Held() {
			steps = append(steps, descent.Step{Record: slot.Offset, CLSRow: int64(doc), BOWRow: c.rows[doc], Tokens: int64(c.locations[doc].Tokens)})
		}
	}
	if len(steps) == 0 {
		return nil
	}
	s := c.slab
	if err := s.stepper.Start(s.memory, g.CLS, g.BOW, steps, rate); err != nil {
		s.discard(c.ids)
		return err
	}
	s.unsettled, s.changed, c.slots = slices.Clone(c.slots), slices.Clone(c.ids), c.slots[:0]
	return nil
}
