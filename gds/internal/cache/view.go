package cache

import (
	"slices"

	"github.com/gdsembed/gdsembed/device"
)

// View is the cache as one request sees it: at one size, for one version of the store.
type View struct {
	cache  *Cache
	slab   *slab
	reader reader
}

// View returns a view for a reader of a version. Close it after releasing its pins.
func (c *Cache) View(version uint64) View {
	c.slabMu.Lock()
	defer c.slabMu.Unlock()
	return View{c, c.slab, reader{&c.tenant, version}}.retain()
}

func (v View) retain() View {
	if v.Enabled() {
		v.slab.users.Add(1)
	}
	return v
}

// Close ends the view.
func (v View) Close() {
	if v.Enabled() {
		v.cache.release(v.slab)
	}
}

// Enabled reports whether the cache has a size.
func (v View) Enabled() bool { return v.slab != nil }

// Memory is what the offsets of slots point into. The view must be enabled.
func (v View) Memory() device.Buffer { return v.slab.memory }

// Lookup sets slots[i] to a pin on ids[i], or to the zero Slot, and returns the number pinned. If use is
// true, the lookup counts towards the hit rate and makes the records less likely to be evicted.
func (v View) Lookup(ids []int64, slots []Slot, use bool) (hits int) {
	if !v.Enabled() {
		clear(slots)
		return 0
	}
	return v.slab.directory.lookUp(v.reader, ids, slots, use)
}

// Reserve sets slots[i] to room for wanted[i], which the caller fills and then releases. The Slot
// is zero for a record that is there already or that gets no room.
func (v View) Reserve(wanted []Wanted, slots []Slot, how Admission) {
	if !v.Enabled() {
		clear(slots)
		return
	}
	v.slab.directory.reserve(v.reader, wanted, slots, how)
}

// Release ends pins, and zeroes the slots. For slots from Reserve, filled says whether their records were
// written.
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
	present := v.slab.directory.invalidate(v.reader.number, ids)
	if slices.Contains(present, true) {
		v.cache.generation.Add(1)
	}
	return present
}
