package gds

import (
	"context"
	"slices"

	"github.com/gdsembed/gdsembed/gds/internal/cache"
	"github.com/gdsembed/gdsembed/gds/internal/fetch"
	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/invalid"
)

// Cache keeps whole records in the device's memory, where Read, Rerank and Prefetch find them. Records
// keep the store's encoding, and only fp16 records can be tuned. A scan does not flush the cache, a record
// in use is never evicted, and Put, Delete and Refresh keep it coherent. Engines that share a [Runtime]
// share the cache's size, its order of eviction and its bypass, unless they have Options.OwnCache. A
// disabled cache behaves as if it had no room.
type Cache struct{ engine *Engine }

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
	Bypassed   bool   `json:"bypassed"` // whether the automatic bypass is active now
}

// HitRate is Hits as a share of all lookups, or 0 if there were no lookups.
func (s CacheStats) HitRate() float64 { return share(s.Hits, s.Hits+s.Misses) }

// Cache returns the engine's cache. [Engine.Stats] describes it.
func (e *Engine) Cache() *Cache { return &Cache{e} }

// Resize replaces the cache with an empty cache of the given size, or disables it with 0. The old and the
// new cache both exist for a moment. If memory is too short for both, Resize fails and the old cache
// stays.
func (h *Cache) Resize(bytes int64) error {
	if bytes < 0 {
		return invalid.Errorf("a cache of %d bytes", bytes)
	}
	return h.engine.whileOpen(func() error { return h.engine.cache.Resize(bytes) })
}

// Clear empties the cache.
func (h *Cache) Clear() error { return h.change(h.engine.cache.Clear) }

// Invalidate drops documents, and reports which were there.
func (h *Cache) Invalidate(ids []int64) (present []bool, err error) {
	err = h.change(func() { present = h.engine.cache.Invalidate(ids) })
	return present, err
}

// SetAutoBypass turns the automatic bypass on (the default) or off, and ends any current bypass. While
// under 2% of lookups hit a full cache, the bypass admits only one miss in 16, because admitting records
// is the cache's main cost. The bypass ends when the hit rate passes 4%.
func (h *Cache) SetAutoBypass(on bool) error {
	return h.change(func() { h.engine.cache.SetAutoBypass(on) })
}

// ResetBypass ends a bypass, and forgets the hit rate that led to it.
func (h *Cache) ResetBypass() error { return h.change(h.engine.cache.ResetBypass) }

func (h *Cache) change(f func()) error {
	return h.engine.whileOpen(func() error {
		f()
		return nil
	})
}

// Contains reports which documents are cached. It does not count as a use of them.
func (h *Cache) Contains(ids []int64) (_ []bool, err error) {
	r, err := h.engine.begin(context.Background())
	if err != nil {
		return nil, err
	}
	defer r.end(&err)
	if err := base.CheckCount(len(ids)); err != nil {
		return nil, err
	}
	return r.contains(ids)
}

func (r *call) contains(ids []int64) ([]bool, error) {
	cached, slots := make([]bool, 0, len(ids)), make([]cache.Slot, min(len(ids), fetch.Window))
	for part := range slices.Chunk(ids, fetch.Window) {
		if err := context.Cause(r.Ctx); err != nil {
			return nil, err
		}
		slots = slots[:len(part)]
		r.Cache.Lookup(part, slots, false)
		cached = append(cached, pinned(slots)...)
		r.Cache.Release(slots, false)
	}
	return cached, nil
}

// Query returns the cached documents among ids, packed, and the ids that are not cached. It does no IO.
func (h *Cache) Query(ctx context.Context, ids []int64) (hits *Batch, missing []int64, err error) {
	r, err := h.engine.begin(ctx)
	if err != nil {
		return nil, nil, err
	}
	defer r.end(&err)
	slots, err := r.pinAll(ids, true)
	if err != nil {
		return nil, nil, err
	}
	defer r.Cache.Release(slots, false)
	var cached []int64
	for i, slot := range slots {
		if slot.Pinned() {
			cached = append(cached, ids[i])
		} else {
			missing = append(missing, ids[i])
		}
	}
	hits, err = r.read(cached, false, fetch.Options{Quiet: true})
	return hits, missing, err
}

// Lookup is Read for documents that are expected to be cached. A miss is [ErrNotCached].
func (h *Cache) Lookup(ctx context.Context, ids []int64) (_ *Batch, err error) {
	r, err := h.engine.begin(ctx)
	if err != nil {
		return nil, err
	}
	defer r.end(&err)
	slots, err := r.pinAll(ids, true)
	if err != nil {
		return nil, err
	}
	defer r.Cache.Release(slots, false)
	if err := r.requireCached(ids, slots); err != nil {
		return nil, err
	}
	return r.read(ids, false, fetch.Options{Quiet: true})
}

// pinAll keeps the cached documents among ids from being evicted until the caller releases the slots. If
// use is true, the lookup counts towards the hit rate and makes the documents less likely to be evicted.
func (r *call) pinAll(ids []int64, use bool) ([]cache.Slot, error) {
	if err := base.CheckCount(len(ids)); err != nil {
		return nil, err
	}
	slots := make([]cache.Slot, len(ids))
	r.Pin(ids, slots, use)
	return slots, nil
}

// requireCached fails unless every slot is pinned. If the store lacks an id, that is reported in place of
// a mere cache miss.
func (r *call) requireCached(ids []int64, slots []cache.Slot) error {
	miss := slices.IndexFunc(slots, func(slot cache.Slot) bool { return !slot.Pinned() })
	if miss < 0 {
		return nil
	}
	if _, err := r.lengths(ids); err != nil {
		return err
	}
	return &DocumentError{ID: ids[miss], Err: ErrNotCached}
}

// ReadNoEvict is Read, except that misses are cached only in free space.
func (h *Cache) ReadNoEvict(ctx context.Context, ids []int64) (*Batch, error) {
	return h.engine.read(ctx, Keys{Numbers: ids}, false, fetch.Options{Admission: cache.IfRoom})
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
	r, err := h.engine.begin(ctx)
	if err != nil {
		return nil, err
	}
	defer r.end(&err)
	if _, err := r.lengths(ids); err != nil { // an unknown id must evict nothing
		return nil, err
	}
	if r.Cache.Enabled() {
		documents := r.Select(ids, fetch.Options{Admission: options.admission(), Quiet: true})
		defer documents.Close()
		if err := documents.Fetch(fetch.Discard{}); err != nil {
			return nil, err
		}
	}
	return r.contains(ids)
}

func pinned(slots []cache.Slot) []bool {
	mask := make([]bool, len(slots))
	for i, slot := range slots {
		mask[i] = slot.Pinned()
	}
	return mask
}
