// Package cache keeps the books of a record cache: which record lies where in a slab of memory,
// and which one to give up next. It never touches the slab, which may be on a GPU.
//
// Eviction is S3-FIFO. A new record enters a small queue, and leaves the cache from there unless
// it is used again, so a scan displaces only that queue. Ids that left it recently are remembered
// as ghosts, and return straight to the main queue, where each use buys one more lap.
package cache

import (
	"sync"

	"github.com/gdsembed/gdsembed/internal/extent"
)

// Alignment is that of every record in the slab.
const Alignment = 16

// Slot is a hold on a record, which keeps it in place until Release. The zero Slot holds nothing.
type Slot struct {
	Offset int64
	Tokens int32
	entry  int32
}

// Held reports whether the slot holds a record.
func (s Slot) Held() bool { return s.entry != 0 }

type entry struct {
	id, offset     int64
	size, tokens   int32
	space          extent.Handle
	holds          int32
	older, younger int32 // in its queue
	queue          uint8
	uses           uint8
	filled         bool // false from Reserve to Release
	dropped        bool // gone from the index and its queue, and freed by the last Release
}

// Counts describes a cache.
type Counts struct {
	Records, Bytes, Evictions int64
	Bypassed                  bool
}

// Cache is safe for concurrent use.
type Cache struct {
	mu       sync.Mutex
	capacity int64
	space    *extent.Allocator
	index    table
	entries  []entry // the first two are the queues' heads
	spare    []int32
	queued   [2]int64 // bytes in each queue
	ghosts   [2]map[int64]struct{}
	counts   Counts
	bypass   bypass

	// version is the generation of the store that the records belong to. Only readers of that
	// generation may add any, and none may while it is frozen.
	version uint64
	frozen  bool
}

// New returns an empty cache of capacity bytes for a store at the given version.
func New(capacity int64, version uint64) *Cache {
	return &Cache{
		capacity: capacity, version: version, space: extent.New(capacity &^ (Alignment - 1)), index: newTable(),
		entries: []entry{small: {older: small, younger: small}, main: {older: main, younger: main}},
		ghosts:  [2]map[int64]struct{}{{}, {}},
	}
}

// Lookup sets slots[i] to a hold on ids[i], or to the zero Slot, and returns the number held.
// With use, it counts towards the records' and the cache's worth.
func (c *Cache) Lookup(ids []int64, slots []Slot, use bool) (hits int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.index.touch(ids)
	for i, id := range ids {
		slots[i].entry = c.index.get(id)
	}
	for i := range ids { // apart from the rest, so that these misses overlap too
		e := &c.entries[slots[i].entry]
		slots[i].Offset, slots[i].Tokens = e.offset, e.tokens
	}
	for i := range ids {
		e := &c.entries[slots[i].entry]
		if !e.filled {
			slots[i] = Slot{}
			continue
		}
		hits++
		e.holds++
		if use && e.uses < maxUses {
			e.uses++
		}
	}
	if use {
		c.bypass.observe(len(ids), hits, c.counts.Evictions)
	}
	return hits
}

// Admission says how hard Reserve tries.
type Admission int

// The kinds of admission.
const (
	OnMiss Admission = iota // evicts if need be, but takes only a sample while bypassed
	Always                  // evicts if need be, and enters the main queue
	IfRoom                  // uses free space only
)

// Wanted is a record to make room for.
type Wanted struct {
	ID           int64
	Size, Tokens int32
}

// Reserve sets slots[i] to room for wanted[i], which the caller fills and then releases. The Slot
// is zero for a record that is there already or that gets no room.
func (c *Cache) Reserve(version uint64, wanted []Wanted, slots []Slot, how Admission) {
	clear(slots)
	c.mu.Lock()
	defer c.mu.Unlock()
	if version != c.version || c.frozen {
		return
	}
	for i, w := range wanted {
		if how == OnMiss && !c.bypass.admit() || c.index.get(w.ID) != 0 {
			continue
		}
		size := max((w.Size+Alignment-1)&^(Alignment-1), Alignment)
		space, offset, ok := c.space.Alloc(int64(size))
		for evicted := int64(0); !ok && how != IfRoom && int64(size) <= c.capacity && (how == Always || evicted < evictionLimit*int64(size)); {
			freed := c.evict()
			if freed == 0 {
				break
			}
			evicted += freed
			space, offset, ok = c.space.Alloc(int64(size))
		}
		if ok {
			n := c.add(entry{id: w.ID, offset: offset, size: size, tokens: w.Tokens, space: space, holds: 1}, how != OnMiss || c.forgetGhost(w.ID))
			slots[i] = Slot{offset, w.Tokens, n}
		}
	}
}

// Release ends holds. For slots from Reserve, filled says whether their records were written.
func (c *Cache) Release(slots []Slot, filled bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, slot := range slots {
		if !slot.Held() {
			continue
		}
		e := &c.entries[slot.entry]
		e.holds--
		switch {
		case e.dropped:
			c.reclaim(slot.entry)
		case e.filled || filled:
			e.filled = true
		default:
			c.drop(slot.entry)
		}
	}
}

// Invalidate drops records, and reports which were there.
func (c *Cache) Invalidate(ids []int64) []bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	present := make([]bool, len(ids))
	for i, id := range ids {
		present[i] = c.entries[c.index.get(id)].filled
	}
	c.dropAll(ids)
	return present
}

// Freeze stops admissions until Advance, and lists the ids in the cache.
func (c *Cache) Freeze() []int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.frozen = true
	ids := make([]int64, 0, c.index.count)
	for _, cell := range c.index.cells {
		if cell.entry != 0 {
			ids = append(ids, cell.id)
		}
	}
	return ids
}

// Advance moves on to a later version of the store, in which the stale ids have changed.
// It returns the number of records dropped.
func (c *Cache) Advance(version uint64, stale []int64) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.version, c.frozen = version, false
	return c.dropAll(stale)
}

// Counts describes the cache now.
func (c *Cache) Counts() Counts {
	c.mu.Lock()
	defer c.mu.Unlock()
	counts := c.counts
	counts.Records, counts.Bytes, counts.Bypassed = int64(c.index.count), c.queued[small]+c.queued[main], c.bypass.active
	return counts
}

// ResetBypass ends any bypass, forgets the recent hit rate, and says whether another may begin.
func (c *Cache) ResetBypass(allowed bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.bypass = bypass{forbidden: !allowed, evictions: c.counts.Evictions}
}

func (c *Cache) add(e entry, proven bool) int32 {
	if len(c.spare) == 0 {
		c.spare, c.entries = append(c.spare, int32(len(c.entries))), append(c.entries, entry{})
	}
	n := c.spare[len(c.spare)-1]
	c.spare, c.entries[n] = c.spare[:len(c.spare)-1], e
	c.index.add(e.id, n)
	if proven {
		c.enqueue(n, main)
	} else {
		c.enqueue(n, small)
	}
	return n
}

func (c *Cache) dropAll(ids []int64) (dropped int) {
	for _, id := range ids {
		if n := c.index.get(id); n != 0 {
			c.drop(n)
			dropped++
		}
	}
	return dropped
}

func (c *Cache) drop(n int32) {
	c.dequeue(n)
	c.index.remove(c.entries[n].id)
	c.entries[n].dropped = true
	c.reclaim(n)
}

func (c *Cache) reclaim(n int32) {
	if e := &c.entries[n]; e.holds == 0 {
		c.space.Free(e.space)
		c.spare = append(c.spare, n)
	}
}
