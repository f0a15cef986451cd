package cache

import "runtime"

// key is a document of one of the stores that share the cache.
type key struct {
	id    int64
	store uint32
}

// table maps keys to entries, by linear probing. Unlike a Go map it can say where a key would be, so the
// processor can load a request's thousand cells at once. Waiting for those loads is much of a cached
// query's time.
type table struct {
	cells []cell // a power of two of them, at most half in use
	shift uint8  // shifting a hash right by this gives a cell's position
	count int
}

type cell struct {
	id    int64 // with store, a key; they are fields of their own so that a cell takes 16 bytes
	store uint32
	entry int32 // 0 in an empty cell
}

func (c cell) key() key { return key{c.id, c.store} }

func newTable() table { return table{cells: make([]cell, 1<<6), shift: 64 - 6} }

func (t *table) home(k key) int {
	const golden = 0x9E3779B97F4A7C15
	return int((uint64(k.id) + uint64(k.store)<<32) * golden >> (t.shift & 63))
}

func (t *table) next(i int) int { return (i + 1) & (len(t.cells) - 1) }

// find returns the cell that has a key, or the empty one where it would go.
func (t *table) find(k key) int {
	return t.findFrom(t.home(k), k)
}

func (t *table) findFrom(i int, k key) int {
	for t.cells[i].entry != 0 && t.cells[i].key() != k {
		i = t.next(i)
	}
	return i
}

func (t *table) get(k key) int32 { return t.cells[t.find(k)].entry }

// getAll sets each slot's entry to the entry of the id at the same position, or to 0. The first loop has no
// branch to wait for, so the processor loads many cells at once.
func (t *table) getAll(store uint32, ids []int64, slots []Slot) {
	own, sum := *t, int32(0)
	for _, id := range ids {
		sum += own.cells[own.home(key{id, store})].entry
	}
	runtime.KeepAlive(sum)
	for i, id := range ids {
		k := key{id, store}
		slots[i].entry = own.cells[own.findFrom(own.home(k), k)].entry // find itself is too long to be inlined
	}
}

// add maps a key that is absent.
func (t *table) add(k key, entry int32) {
	if t.count++; 2*t.count > len(t.cells) {
		old := t.cells
		t.cells, t.shift = make([]cell, 2*len(old)), t.shift-1
		for _, c := range old {
			if c.entry != 0 {
				t.cells[t.find(c.key())] = c
			}
		}
	}
	t.cells[t.find(k)] = cell{k.id, k.store, entry}
}

// remove drops a key that is present, and closes the hole with cells that had to probe past it.
func (t *table) remove(k key) {
	hole, mask := t.find(k), len(t.cells)-1
	for i := t.next(hole); t.cells[i].entry != 0; i = t.next(i) {
		if (i-t.home(t.cells[i].key()))&mask >= (i-hole)&mask {
			t.cells[hole], hole = t.cells[i], i
		}
	}
	t.cells[hole] = cell{}
	t.count--
}
