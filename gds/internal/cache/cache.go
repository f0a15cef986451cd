// Package cache keeps whole records in a device's memory. A [Pool] owns the memory and the directory of
// records, and each store that shares the pool has a [Cache].
package cache

import (
	"sync/atomic"

	"github.com/gdsembed/gdsembed/index"
)

// Cache is one store's records in a pool, and the tuning of their values. It is safe for concurrent use.
//
// Its locks are taken in this order: tuner.valuesMu, tuner.stepMu, Pool.slabMu, directory.entriesMu.
type Cache struct {
	*Pool
	tenant     tenant
	tuner      tuner
	generation atomic.Uint64
}

// Stats describes a cache. Bytes and Records count its own store's records, and the rest is the pool's.
type Stats struct {
	Capacity, Bytes, Records int64
	Evictions                int64  // since the last Resize
	Generation               uint64 // rises whenever contents are invalidated
	AutoBypass, Bypassed     bool
}

// NewCache returns an empty cache for version 0 of a store.
func (p *Pool) NewCache() *Cache {
	return &Cache{Pool: p, tenant: tenant{number: p.tenants.Add(1)}, tuner: tuner{dev: p.dev, pool: p.staging}}
}

// SetShape gives the widths of the store's records. It is called once, before any record is cached.
func (c *Cache) SetShape(shape index.Shape) { c.tuner.shape = shape }

// Close gives the store's share of the pool back. No view may be open.
func (c *Cache) Close() error {
	err := c.tuner.close()
	if c.Stats().Records > 0 {
		c.Clear()
	}
	return err
}

// Clear empties the cache.
func (c *Cache) Clear() {
	v := c.View(0)
	defer v.Close()
	if v.Enabled() {
		v.slab.directory.clear(c.tenant.number)
		c.generation.Add(1)
	}
}

// Invalidate drops records, and reports which were there.
func (c *Cache) Invalidate(ids []int64) []bool {
	v := c.View(0)
	defer v.Close()
	return v.invalidate(ids)
}

// Advance prepares the cache for a new version of the store, before anyone can read that version. changed
// must pass the ids that may have changed to drop, and may stop when drop returns false.
//
// Readers of the old version go on meanwhile. They can add no records, and any record that they still find
// is right for their version.
func (c *Cache) Advance(version uint64, changed func(drop func(ids []int64) bool) error) {
	c.tenant.latest.Store(version)
	v := c.View(version)
	defer v.Close()
	if !v.Enabled() {
		return
	}
	err := changed(func(ids []int64) bool {
		v.invalidate(ids)
		return v.slab.directory.counts(c.tenant.number).Records > 0
	})
	if err != nil {
		c.log.Warn("emptying the cache, as the changed documents cannot be listed", "cause", err)
		c.Clear()
	}
}

// Stats describes the cache now.
func (c *Cache) Stats() (s Stats) {
	c.slabMu.Lock()
	defer c.slabMu.Unlock()
	if c.slab != nil {
		s = c.slab.directory.counts(c.tenant.number)
		s.Capacity = c.slab.memory.Size()
	}
	s.Generation, s.AutoBypass = c.generation.Load()+c.resizes.Load(), c.autoBypass
	return s
}
