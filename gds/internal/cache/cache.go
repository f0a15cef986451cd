// Package cache keeps whole records in a device's memory. A Cache owns all of it: the memory, the
// directory of records, their pins, and the tuning of their values.
package cache

import (
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/index"
)

// Cache is safe for concurrent use. With no size it behaves as one that has no room.
//
// Its locks are taken in this order: tuner.valuesMu, tuner.stepMu, slabMu, directory.entriesMu.
type Cache struct {
	dev   *device.Device
	log   *slog.Logger
	tuner tuner

	slabMu     sync.Mutex // guards the next three
	slab       *slab      // nil with no size
	version    uint64     // of the store's latest snapshot
	autoBypass bool

	generation, edits atomic.Uint64
}

// slab is the cache at one size. Resizing makes a new one, and the old one is freed when the last
// view of it closes.
type slab struct {
	memory    device.Buffer
	directory *directory
	users     atomic.Int64
}

// Stats describes a cache.
type Stats struct {
	Capacity, Bytes, Records int64
	Evictions                int64  // since the last Resize
	Generation               uint64 // rises whenever contents are invalidated
	AutoBypass, Bypassed     bool
}

// New returns a cache with no size, for version 0 of a store. It stages tuned values in pool.
func New(dev *device.Device, pool *device.Pool, shape index.Shape, log *slog.Logger) *Cache {
	return &Cache{dev: dev, log: log, autoBypass: true, tuner: tuner{dev: dev, pool: pool, shape: shape}}
}

// Close frees the cache. No view may be open.
func (c *Cache) Close() error { return errors.Join(c.tuner.close(), c.Resize(0)) }

// Resize replaces the cache with an empty one of so many bytes. If that fails, the old one stays.
func (c *Cache) Resize(bytes int64) error {
	var next *slab
	if bytes > 0 {
		memory, err := c.dev.Alloc(bytes)
		if err != nil {
			return err
		}
		next = &slab{memory: memory, directory: newDirectory(bytes, 0, &c.edits)}
		next.users.Store(1)
	}
	c.slabMu.Lock()
	old := View{cache: c, slab: c.slab}
	c.slab = next
	if next != nil {
		next.directory.setVersion(c.version)
		next.directory.resetBypass(c.autoBypass)
	}
	c.slabMu.Unlock()
	if old.Enabled() {
		c.generation.Add(1)
		c.edits.Add(1)
	}
	old.Close()
	return nil
}

// Clear empties the cache.
func (c *Cache) Clear() {
	v := c.View(0)
	defer v.Close()
	if v.Enabled() {
		v.slab.directory.clear()
		c.generation.Add(1)
	}
}

// Invalidate drops records, and reports which were there.
func (c *Cache) Invalidate(ids []int64) []bool {
	v := c.View(0)
	defer v.Close()
	return v.invalidate(ids)
}

// Advance prepares the cache for a new version of the store, before anyone can read that version.
// changed passes the ids that may have changed to drop, which says whether it wants more.
//
// Readers of the old version go on meanwhile. They can add nothing, and whatever they still find is
// right for them.
func (c *Cache) Advance(version uint64, changed func(drop func(ids []int64) bool) error) {
	c.slabMu.Lock()
	c.version = version
	if c.slab != nil {
		c.slab.directory.setVersion(version)
	}
	c.slabMu.Unlock()

	v := c.View(version)
	defer v.Close()
	if !v.Enabled() {
		return
	}
	err := changed(func(ids []int64) bool {
		v.invalidate(ids)
		return v.slab.directory.counts().Records > 0
	})
	if err != nil {
		c.log.Warn("emptying the cache, as the changed documents cannot be listed", "cause", err)
		c.Clear()
	}
}

// SetAutoBypass says whether a bypass may begin, and ends any.
func (c *Cache) SetAutoBypass(on bool) {
	c.slabMu.Lock()
	c.autoBypass = on
	c.slabMu.Unlock()
	c.ResetBypass()
}

// ResetBypass ends a bypass, and forgets the hit rate that led to it.
func (c *Cache) ResetBypass() {
	c.slabMu.Lock()
	defer c.slabMu.Unlock()
	if c.slab != nil {
		c.slab.directory.resetBypass(c.autoBypass)
	}
}

// Edits rises whenever a document's values change without a commit: when they are tuned, and when
// tuned ones leave the cache.
func (c *Cache) Edits() uint64 { return c.edits.Load() }

// Stats describes the cache now.
func (c *Cache) Stats() (s Stats) {
	c.slabMu.Lock()
	defer c.slabMu.Unlock()
	if c.slab != nil {
		s = c.slab.directory.counts()
		s.Capacity = c.slab.memory.Size()
	}
	s.Generation, s.AutoBypass = c.generation.Load(), c.autoBypass
	return s
}

// View is the cache as one request sees it: at one size, for one version of the store.
type View struct {
	cache   *Cache
	slab    *slab
	version uint64
}

// View returns a view for a reader of a version. Close it after releasing its pins.
func (c *Cache) View(version uint64) View {
	c.slabMu.Lock()
	defer c.slabMu.Unlock()
	return View{c, c.slab, version}.retain()
}

func (v View) retain() View {
	if v.Enabled() {
		v.slab.users.Add(1)
	}
	return v
}

// Close ends the view.
func (v View) Close() {
	if !v.Enabled() || v.slab.users.Add(-1) > 0 {
		return
	}
	if err := v.slab.memory.Free(); err != nil {
		v.cache.log.Warn("freeing a cache", "cause", err)
	}
}

// Enabled reports whether the cache has a size.
func (v View) Enabled() bool { return v.slab != nil }

// Memory is what the offsets of slots point into. The view must be enabled.
func (v View) Memory() device.Buffer { return v.slab.memory }

// Lookup sets slots[i] to a pin on ids[i], or to the zero Slot, and returns the number pinned.
// With use, it counts towards the records' and the cache's worth.
func (v View) Lookup(ids []int64, slots []Slot, use bool) (hits int) {
	if !v.Enabled() {
		clear(slots)
		return 0
	}
	return v.slab.directory.lookUp(v.version, ids, slots, use)
}

// Reserve sets slots[i] to room for wanted[i], which the caller fills and then releases. The Slot
// is zero for a record that is there already or that gets no room.
func (v View) Reserve(wanted []Wanted, slots []Slot, how Admission) {
	if !v.Enabled() {
		clear(slots)
		return
	}
	v.slab.directory.reserve(v.version, wanted, slots, how)
}

// Release ends pins, and zeroes the slots. For those from Reserve, filled says whether their records
// were written.
func (v View) Release(slots []Slot, filled bool) {
	if v.Enabled() {
		v.slab.directory.release(slots, filled)
		clear(slots)
	}
}

func (v View) invalidate(ids []int64) []bool {
	if !v.Enabled() {
		return make([]bool, len(ids))
	}
	present := v.slab.directory.invalidate(ids)
	if slices.Contains(present, true) {
		v.cache.generation.Add(1)
	}
	return present
}
