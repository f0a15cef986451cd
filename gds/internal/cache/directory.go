package cache

import (
	"sync"
	"sync/atomic"

	"github.com/gdsembed/gdsembed/gds/internal/extent"
)

const (
	// Every record in the slab starts at a multiple of alignment.
	alignment = 16
	// lockedSteps is how many records a call handles before it unlocks the directory for other calls.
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
	OnMiss Admission = iota // evicts if need be; during a bypass, admits only a sample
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
	store          uint32
	size, tokens   int32
	space          extent.Handle
	pins           int32
	older, younger int32 // in its queue
	queue          uint8
	uses           uint8
	filled         bool    // false from reserve to release
	tuned          bool    // its values may differ from the store's
	dropped        bool    // gone from the index and its queue, and freed with its last pin
	_              [7]byte // pads to a processor's cache line, so that a lookup loads only one line
}

func (e *entry) key() key { return key{e.id, e.store} }

// tenant is one of the stores that share a directory.
type tenant struct {
	number uint32
	// latest is the version of the store's latest snapshot. Only readers of that version may add records.
	latest atomic.Uint64
}

// reader is a request on one version of a store. It does not see records that were read from a later
// version.
type reader struct {
	*tenant
	version uint64
}

// usage is what one store has in the cache.
type usage struct{ records, bytes int64 }

// directory knows which record lies where in a slab, and which record to evict next. It never touches the
// slab, which may be on a GPU. It is safe for concurrent use.
type directory struct {
	capacity int64
	edits    *atomic.Uint64 // see Cache.Edits

	entriesMu sync.Mutex // guards the rest
	space     *extent.Allocator
	index     table
	entries   []entry // the first two are the queues' heads
	spare     []int32
	queued    [2]int64 // bytes in each queue
	ghosts    [2]map[key]struct{}
	usage     map[uint32]usage // by store
	evictions int64
	bypass    bypass
	steps     int // eviction steps since the lock was last released
}

func newDirectory(capacity int64, edits *atomic.Uint64) *directory {
	return &directory{
		capacity: capacity, edits: edits, space: extent.New(capacity &^ (alignment - 1)), index: newTable(),
		entries: []entry{small: {older: small, younger: small}, main: {older: main, younger: main}},
		ghosts:  [2]map[key]struct{}{{}, {}}, usage: map[uint32]usage{},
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

// lookUp sets slots[i] to a pin on ids[i], or to the zero Slot, and returns the number pinned. If use is
// true, the lookup counts towards the hit rate and makes the records less likely to be evicted.
func (d *directory) lookUp(r reader, ids []int64, slots []Slot, use bool) (hits int) {
	d.inSteps(len(ids), func(from, to int) { hits += d.pin(r, ids[from:to], slots[from:to], use) })
	return hits
}

func (d *directory) pin(r reader, ids []int64, slots []Slot, use bool) (hits int) {
	d.index.getAll(r.number, ids, slots)
	entries := d.entries
	for i := range slots { // a loop of its own, so that the processor loads many entries at once
		e := &entries[slots[i].entry]
		slots[i].Offset, slots[i].Tokens = e.offset, e.tokens
	}
	for i := range slots {
		e := &entries[slots[i].entry]
		if !e.filled || e.since > r.version {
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
func (d *directory) reserve(r reader, wanted []Wanted, slots []Slot, how Admission) {
	clear(slots)
	d.inSteps(len(wanted), func(from, to int) {
		var s search
		for i := from; i < to; i++ {
			slots[i] = d.reserveOne(r, wanted[i], how, &s)
		}
	})
}

func (d *directory) reserveOne(r reader, w Wanted, how Admission, s *search) Slot {
	k := key{w.ID, r.number}
	admissible := func() bool { return r.version == r.latest.Load() && d.index.get(k) == 0 }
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
	proven := how != OnMiss || d.forgetGhost(k)
	n := d.add(entry{id: w.ID, offset: offset, store: r.number, since: r.version, size: int32(size), tokens: w.Tokens, space: space, pins: 1}, proven)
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
func (d *directory) invalidate(store uint32, ids []int64) []bool {
	present := make([]bool, len(ids))
	d.inSteps(len(ids), func(from, to int) {
		for i := from; i < to; i++ {
			present[i] = d.entries[d.index.get(key{ids[i], store})].filled
		}
		for _, id := range ids[from:to] {
			if n := d.index.get(key{id, store}); n != 0 {
				d.drop(n)
			}
		}
	})
	return present
}

// clear drops a store's records. Records that are added meanwhile may stay.
func (d *directory) clear(store uint32) {
	d.entriesMu.Lock()
	count := len(d.entries)
	d.entriesMu.Unlock()
	d.inSteps(count, func(from, to int) {
		for n := max(from, main+1); n < to; n++ {
			if e := &d.entries[n]; !e.dropped && e.store == store {
				d.drop(int32(n))
			}
		}
	})
}

// counts fills in the directory's part of the Stats.
func (d *directory) counts(store uint32) Stats {
	d.entriesMu.Lock()
	defer d.entriesMu.Unlock()
	return Stats{Records: d.usage[store].records, Bytes: d.usage[store].bytes, Evictions: d.evictions, Bypassed: d.bypass.active}
}

// resetBypass ends any bypass and forgets the recent hit rate. allowed says whether a new bypass may
// begin.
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
	d.index.add(e.key(), n)
	d.account(&e, 1)
	if proven {
		d.enqueue(n, main)
	} else {
		d.enqueue(n, small)
	}
	return n
}

func (d *directory) drop(n int32) {
	d.dequeue(n)
	d.index.remove(d.entries[n].key())
	d.account(&d.entries[n], -1)
	d.entries[n].dropped = true
	if d.entries[n].tuned {
		d.edits.Add(1)
	}
	d.reclaim(n)
}

// account adds a record to its store's usage, or with a sign of -1 takes it away.
func (d *directory) account(e *entry, sign int64) {
	was := d.usage[e.store]
	if now := (usage{was.records + sign, was.bytes + sign*int64(e.size)}); now.records > 0 {
		d.usage[e.store] = now
	} else {
		delete(d.usage, e.store)
	}
}

func (d *directory) reclaim(n int32) {
	if e := &d.entries[n]; e.pins == 0 {
		d.space.Free(e.space)
		d.spare = append(d.spare, n)
	}
}
