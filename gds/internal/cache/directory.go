package cache

import (
	"sync"
	"sync/atomic"

	"github.com/gdsembed/gdsembed/gds/internal/extent"
)

const (
	// alignment is that of every record in the slab.
	alignment = 16
	// lockedSteps is how many records a call handles before it lets others have the directory.
	lockedSteps = 2048
)

// Slot is a pin on a record, which keeps it in place until Release. The zero Slot pins nothing.
type Slot struct {
	Offset int64
	Tokens int32
	entry  int32
}

// Pinned reports whether the slot pins a record.
func (s Slot) Pinned() bool { return s.entry != 0 }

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

type entry struct {
	id, offset     int64
	since          uint64 // the version of the store that it was read from
	size, tokens   int32
	space          extent.Handle
	pins           int32
	older, younger int32 // in its queue
	queue          uint8
	uses           uint8
	filled         bool     // false from reserve to release
	tuned          bool     // its values may differ from the store's
	dropped        bool     // gone from the index and its queue, and freed with its last pin
	_              [11]byte // to a processor's cache line, so that a lookup misses once and not twice
}

// directory knows which record lies where in a slab, and which one to give up next. It never
// touches the slab, which may be on a GPU. It is safe for concurrent use.
type directory struct {
	capacity int64
	edits    *atomic.Uint64 // see Cache.Edits

	entriesMu sync.Mutex // guards the rest
	space     *extent.Allocator
	index     table
	entries   []entry // the first two are the queues' heads
	spare     []int32
	queued    [2]int64 // bytes in each queue
	ghosts    [2]map[int64]struct{}
	evictions int64
	bypass    bypass
	steps     int // of eviction, since others last had a chance at the lock

	// version is that of the store's latest snapshot. Only its readers may add records, and a reader
	// of an earlier one sees only the records that were there in its time.
	version uint64
}

func newDirectory(capacity int64, version uint64, edits *atomic.Uint64) *directory {
	return &directory{
		capacity: capacity, edits: edits, version: version, space: extent.New(capacity &^ (alignment - 1)), index: newTable(),
		entries: []entry{small: {older: small, younger: small}, main: {older: main, younger: main}},
		ghosts:  [2]map[int64]struct{}{{}, {}},
	}
}

// inSteps calls f on the ranges of n items, with the lock held for one range at a time.
func (d *directory) inSteps(n int, f func(from, to int)) {
	for from := 0; from < n; from += lockedSteps {
		d.entriesMu.Lock()
		f(from, min(from+lockedSteps, n))
		d.entriesMu.Unlock()
	}
}

// lookUp sets slots[i] to a pin on ids[i], or to the zero Slot, and returns the number pinned.
// With use, it counts towards the records' and the cache's worth.
func (d *directory) lookUp(version uint64, ids []int64, slots []Slot, use bool) (hits int) {
	d.inSteps(len(ids), func(from, to int) { hits += d.pin(version, ids[from:to], slots[from:to], use) })
	return hits
}

func (d *directory) pin(version uint64, ids []int64, slots []Slot, use bool) (hits int) {
	d.index.touch(ids)
	for i, id := range ids {
		slots[i].entry = d.index.get(id)
	}
	for i := range ids { // apart from the rest, so that these misses overlap too
		e := &d.entries[slots[i].entry]
		slots[i].Offset, slots[i].Tokens = e.offset, e.tokens
	}
	for i := range ids {
		e := &d.entries[slots[i].entry]
		if !e.filled || e.since > version {
			slots[i] = Slot{}
			continue
		}
		hits++
		e.pins++
		if use && e.uses < maxUses {
			e.uses++
		}
	}
	if use {
		d.bypass.observe(len(ids), hits, d.evictions)
	}
	return hits
}

// reserve sets slots[i] to room for wanted[i], which the caller fills and then releases. The Slot
// is zero for a record that is there already or that gets no room.
func (d *directory) reserve(version uint64, wanted []Wanted, slots []Slot, how Admission) {
	clear(slots)
	d.inSteps(len(wanted), func(from, to int) {
		var s search
		for i := from; i < to; i++ {
			slots[i] = d.reserveOne(version, wanted[i], how, &s)
		}
	})
}

func (d *directory) reserveOne(version uint64, w Wanted, how Admission, s *search) Slot {
	admissible := func() bool { return version == d.version && d.index.get(w.ID) == 0 }
	if !admissible() || how == OnMiss && !d.bypass.admit() {
		return Slot{}
	}
	size := max((int64(w.Size)+alignment-1)&^(alignment-1), alignment)
	space, offset, ok := d.space.Alloc(size)
	for evicted := int64(0); !ok; {
		if how == IfRoom || size > d.capacity || how == OnMiss && evicted >= evictionLimit*size {
			return Slot{}
		}
		freed := d.evict(s)
		if freed == 0 || !admissible() { // evict may have let others have the lock
			return Slot{}
		}
		evicted += freed
		space, offset, ok = d.space.Alloc(size)
	}
	proven := how != OnMiss || d.forgetGhost(w.ID)
	n := d.add(entry{id: w.ID, offset: offset, since: version, size: int32(size), tokens: w.Tokens, space: space, pins: 1}, proven)
	return Slot{offset, w.Tokens, n}
}

// release ends pins. For slots from reserve, filled says whether their records were written.
func (d *directory) release(slots []Slot, filled bool) {
	d.inSteps(len(slots), func(from, to int) {
		for _, slot := range slots[from:to] {
			if !slot.Pinned() {
				continue
			}
			e := &d.entries[slot.entry]
			e.pins--
			switch {
			case e.dropped:
				d.reclaim(slot.entry)
			case e.filled || filled:
				e.filled = true
			default:
				d.drop(slot.entry)
			}
		}
	})
}

// markTuned notes that the pinned records' values are about to differ from the store's.
func (d *directory) markTuned(slots []Slot) {
	d.inSteps(len(slots), func(from, to int) {
		for _, slot := range slots[from:to] {
			d.entries[slot.entry].tuned = slot.Pinned()
		}
	})
}

// invalidate drops records, and reports which were there. A repeated id may be reported only once.
func (d *directory) invalidate(ids []int64) []bool {
	present := make([]bool, len(ids))
	d.inSteps(len(ids), func(from, to int) {
		for i := from; i < to; i++ {
			present[i] = d.entries[d.index.get(ids[i])].filled
		}
		for _, id := range ids[from:to] {
			if n := d.index.get(id); n != 0 {
				d.drop(n)
			}
		}
	})
	return present
}

// clear drops every record that was there when it began.
func (d *directory) clear() {
	d.entriesMu.Lock()
	count := len(d.entries)
	d.entriesMu.Unlock()
	d.inSteps(count, func(from, to int) {
		for n := max(from, main+1); n < to; n++ {
			if !d.entries[n].dropped {
				d.drop(int32(n))
			}
		}
	})
}

func (d *directory) setVersion(version uint64) {
	d.entriesMu.Lock()
	defer d.entriesMu.Unlock()
	d.version = version
}

// counts fills in the directory's part of the Stats.
func (d *directory) counts() Stats {
	d.entriesMu.Lock()
	defer d.entriesMu.Unlock()
	return Stats{Records: int64(d.index.count), Bytes: d.queued[small] + d.queued[main], Evictions: d.evictions, Bypassed: d.bypass.active}
}

// resetBypass ends any bypass, forgets the recent hit rate, and says whether another may begin.
func (d *directory) resetBypass(allowed bool) {
	d.entriesMu.Lock()
	defer d.entriesMu.Unlock()
	d.bypass = bypass{forbidden: !allowed, evictions: d.evictions}
}

func (d *directory) add(e entry, proven bool) int32 {
	if len(d.spare) == 0 {
		d.spare, d.entries = append(d.spare, int32(len(d.entries))), append(d.entries, entry{})
	}
	n := d.spare[len(d.spare)-1]
	d.spare, d.entries[n] = d.spare[:len(d.spare)-1], e
	d.index.add(e.id, n)
	if proven {
		d.enqueue(n, main)
	} else {
		d.enqueue(n, small)
	}
	return n
}

func (d *directory) drop(n int32) {
	d.dequeue(n)
	d.index.remove(d.entries[n].id)
	d.entries[n].dropped = true
	if d.entries[n].tuned {
		d.edits.Add(1)
	}
	d.reclaim(n)
}

func (d *directory) reclaim(n int32) {
	if e := &d.entries[n]; e.pins == 0 {
		d.space.Free(e.space)
		d.spare = append(d.spare, n)
	}
}
