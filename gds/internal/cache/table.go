package cache

import (
	"math/bits"
	"runtime"
)

// table maps ids to entries, by linear probing. Unlike a Go map it can say where an id would be,
// so a request's thousand cache misses can overlap, and they are most of a cached query's time.
type table struct {
	cells []cell // a power of two of them, at most half in use
	count int
}

type cell struct {
	id    int64
	entry int32 // 0 in an empty cell
}

func newTable() table { return table{cells: make([]cell, 64)} }

func (t *table) home(id int64) int {
	const golden = 0x9E3779B97F4A7C15
	return int(uint64(id) * golden >> (64 - bits.TrailingZeros(uint(len(t.cells)))))
}

func (t *table) next(i int) int { return (i + 1) & (len(t.cells) - 1) }

// find returns the cell that has id, or the empty one where it would go.
func (t *table) find(id int64) int {
	i := t.home(id)
	for t.cells[i].entry != 0 && t.cells[i].id != id {
		i = t.next(i)
	}
	return i
}

func (t *table) get(id int64) int32 { return t.cells[t.find(id)].entry }

// touch loads the ids' cells, in a loop without a branch to wait for.
func (t *table) touch(ids []int64) {
	var sum int32
	for _, id := range ids {
		sum += t.cells[t.home(id)].entry
	}
	runtime.KeepAlive(sum)
}

// add maps an id that is absent.
func (t *table) add(id int64, entry int32) {
	if t.count++; 2*t.count > len(t.cells) {
		old := t.cells
		t.cells = make([]cell, 2*len(old))
		for _, c := range old {
			if c.entry != 0 {
				t.cells[t.find(c.id)] = c
			}
		}
	}
	t.cells[t.find(id)] = cell{id, entry}
}

// remove drops an id that is present, and closes the hole with cells that had to probe past it.
func (t *table) remove(id int64) {
	hole, mask := t.find(id), len(t.cells)-1
	for i := t.next(hole); t.cells[i].entry != 0; i = t.next(i) {
		if (i-t.home(t.cells[i].id))&mask >= (i-hole)&mask {
			t.cells[hole], hole = t.cells[i], i
		}
	}
	t.cells[hole] = cell{}
	t.count--
}
