package gds

import (
	"context"
	"sync/atomic"

	"github.com/gdsembed/gdsembed/internal/cache"
)

// Cache keeps whole records in the device's memory, under Read, Rerank and Prefetch. A scan does
// not flush it, a record in use is never evicted, and Put, Delete and Refresh keep it coherent.
// While it is disabled it behaves as one that has no room.
type Cache struct {
	e          *Engine
	noBypass   atomic.Bool
	generation atomic.Uint64
	edits      atomic.Uint64 // rises when a document's values may change without a commit
}

// CacheStats describes the cache. Hits and Misses count from Open.
type CacheStats struct {
	Capacity  int64 `json:"capacity"` // bytes; 0 when disabled
	Bytes     int64 `json:"bytes"`
	Documents int64 `json:"documents"`
	Hits      int64 `json:"hits"`
	Misses    int64 `json:"misses"`
	Evictions int64 `json:"evictions"` // since the last Resize
	// Generation rises whenever contents are invalidated: by Resize, Clear, Invalidate or a commit.
	Generation uint64 `json:"generation"`
	AutoBypass bool   `json:"auto_bypass"`
	Bypassed   bool   `json:"bypassed"` // now, by the automatic bypass
}

// HitRate is Hits as a share of all lookups, or 0 with none.
func (s CacheStats) HitRate() float64 { return share(s.Hits, s.Hits+s.Misses) }

// Cache returns the engine's cache. [Engine.Stats] describes it.
func (e *Engine) Cache() *Cache { return &e.cache }

// Resize replaces the cache with an empty one of so many bytes, or disables it with 0. Both exist
// for a moment; if there is no room for that, the old one stays.
func (h *Cache) Resize(bytes int64) error {
	if bytes < 0 {
		return invalid("a cache of %d bytes", bytes)
	}
	return h.change(func(old *slab) (err error) {
		e := h.e
		var next *slab
		if bytes > 0 {
			if next, err = e.newSlab(bytes); err != nil {
				return err
			}
			next.books.ResetBypass(!h.noBypass.Load())
		}
		e.view.Lock()
		e.slab = next
		e.view.Unlock()
		if old != nil {
			h.invalidated()
			old.release()
		}
		return nil
	})
}

// Clear empties the cache.
func (h *Cache) Clear() error {
	return h.change(func(s *slab) error {
		if s != nil {
			s.books.Advance(h.e.current.info.Generation, s.books.Freeze())
			h.invalidated()
		}
		return nil
	})
}

// Invalidate drops documents, and reports which were there.
func (h *Cache) Invalidate(ids []int64) (present []bool, err error) {
	err = h.change(func(s *slab) error {
		if present = make([]bool, len(ids)); s != nil {
			present = s.discard(ids)
		}
		return nil
	})
	return present, err
}

// SetAutoBypass switches the automatic bypass on, as it is by default, or off, and resets it.
// While under 2% of lookups hit a full cache, the bypass admits only one miss in 16, since
// admitting is what a cache costs. It ends when the hit rate passes 4%.
func (h *Cache) SetAutoBypass(on bool) error {
	h.noBypass.Store(!on)
	return h.ResetBypass()
}

// ResetBypass ends a bypass, and forgets the hit rate that led to it.
func (h *Cache) ResetBypass() error {
	return h.change(func(s *slab) error {
		if s != nil {
			s.books.ResetBypass(!h.noBypass.Load())
		}
		return nil
	})
}

// Contains reports which documents are cached. It does not count as a use of them.
func (h *Cache) Contains(ids []int64) (cached []bool, err error) {
	err = h.e.run(context.Background(), func(c *call) error {
		c.quiet = true
		err := c.setIDs(ids)
		c.lookUp()
		return err
	}, func(c *call) error {
		cached = held(c.slots)
		return nil
	})
	return cached, err
}

// Query returns the cached documents among ids, packed, and the other ids. It does no IO.
func (h *Cache) Query(ctx context.Context, ids []int64) (hits *Batch, missing []int64, err error) {
	err = h.e.run(ctx, func(c *call) error { return c.find(ids) }, func(c *call) (err error) {
		n := 0
		for doc, slot := range c.slots {
			if !slot.Held() {
				missing = append(missing, ids[doc])
				continue
			}
			c.moveDocument(n, doc)
			n++
		}
		c.keepDocuments(n)
		hits, err = c.fetchBatch(ctx, false)
		return err
	})
	return hits, missing, err
}

// Lookup is Read for documents that are expected to be cached. A miss is [ErrNotCached].
func (h *Cache) Lookup(ctx context.Context, ids []int64) (batch *Batch, err error) {
	err = h.e.run(ctx, func(c *call) error { return c.findAll(ids) }, func(c *call) (err error) {
		if err = c.requireCached(); err == nil {
			batch, err = c.fetchBatch(ctx, false)
		}
		return err
	})
	return batch, err
}

// ReadNoEvict is Read, except that misses are cached only in free space.
func (h *Cache) ReadNoEvict(ctx context.Context, ids []int64) (*Batch, error) {
	return h.e.read(ctx, ids, false, cache.IfRoom)
}

// PrefillOptions configures a prefill.
type PrefillOptions struct {
	// NoEvict uses free space only.
	NoEvict bool
}

func (o PrefillOptions) admission() cache.Admission {
	if o.NoEvict {
		return cache.IfRoom
	}
	return cache.Always
}

// Prefill reads documents into the cache, and reports which of them it holds afterwards.
func (h *Cache) Prefill(ctx context.Context, ids []int64, options PrefillOptions) (fitted []bool, err error) {
	err = h.e.run(ctx, func(c *call) error {
		c.quiet, c.admission = true, options.admission()
		return c.findAll(ids)
	}, func(c *call) error {
		if c.slab == nil {
			return nil
		}
		return c.fetch(ctx)
	})
	if err != nil {
		return nil, err
	}
	return h.Contains(ids)
}

// change runs f while no commit or other change can replace the slab, which may be nil.
func (h *Cache) change(f func(*slab) error) error {
	if err := h.e.enter(); err != nil {
		return err
	}
	defer h.e.calls.Done()
	h.e.changing.Lock()
	defer h.e.changing.Unlock()
	return f(h.e.slab)
}

func (h *Cache) invalidated() {
	h.generation.Add(1)
	h.edits.Add(1)
}

func (h *Cache) describe(stats *CacheStats) {
	h.e.view.RLock()
	defer h.e.view.RUnlock()
	stats.Generation, stats.AutoBypass = h.generation.Load(), !h.noBypass.Load()
	if s := h.e.slab; s != nil {
		counts := s.books.Counts()
		stats.Capacity, stats.Bytes, stats.Documents = s.memory.Size(), counts.Bytes, counts.Records
		stats.Evictions, stats.Bypassed = counts.Evictions, counts.Bypassed
	}
}

func held(slots []cache.Slot) []bool {
	mask := make([]bool, len(slots))
	for i, slot := range slots {
		mask[i] = slot.Held()
	}
	return mask
}
