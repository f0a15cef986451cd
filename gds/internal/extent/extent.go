// Package extent hands out ranges of one block of memory in constant time. Its lists are kept
// outside the block, which may be on a GPU.
package extent

import "math/bits"

const (
	// Free ranges are listed by size, in 32 bins for each power of two.
	subBits = 5
	bins    = 64 << subBits
	none    = Handle(0)
)

// Handle names an allocated range. The zero Handle names none.
type Handle int32

type node struct {
	offset, size int64
	before, next Handle // neighbours in memory
	left, right  Handle // neighbours in a bin, while free
	free         bool
}

// Allocator divides a block. It is not safe for concurrent use. If every size is a multiple of an
// alignment, so is every range's offset.
type Allocator struct {
	nodes    []node // nodes[0] absorbs writes to missing neighbours
	spare    []Handle
	heads    [bins]Handle
	occupied [bins / 64]uint64
}

// New returns an allocator for a block of size bytes.
func New(size int64) *Allocator {
	a := &Allocator{nodes: []node{{}, {size: size}}}
	a.link(1)
	return a
}

// Alloc reserves size bytes, which must be positive. It succeeds whenever size ≤ Available().
func (a *Allocator) Alloc(size int64) (h Handle, offset int64, ok bool) {
	if h = a.find(size); h == none {
		return none, 0, false
	}
	a.unlink(h)
	if whole := a.nodes[h]; whole.size > size {
		rest := a.newNode(node{offset: whole.offset + size, size: whole.size - size, before: h, next: whole.next})
		a.nodes[whole.next].before = rest
		a.nodes[h].size, a.nodes[h].next = size, rest
		a.link(rest)
	}
	return h, a.nodes[h].offset, true
}

// Free gives a range back and joins it to its free neighbours. The zero Handle is ignored.
func (a *Allocator) Free(h Handle) {
	if h == none {
		return
	}
	if next := a.nodes[h].next; a.nodes[next].free {
		a.unlink(next)
		a.absorb(h, next)
	}
	if before := a.nodes[h].before; a.nodes[before].free {
		a.unlink(before)
		a.absorb(before, h)
		h = before
	}
	a.link(h)
}

// Available is a size that Alloc can certainly supply. It is within about 3% of the largest free range.
func (a *Allocator) Available() int64 {
	for word := len(a.occupied) - 1; word >= 0; word-- {
		if set := a.occupied[word]; set != 0 {
			return a.nodes[a.heads[word*64+bits.Len64(set)-1]].size
		}
	}
	return 0
}

func (a *Allocator) find(size int64) Handle {
	bin := binOf(size)
	if h := a.heads[bin]; a.nodes[h].size >= size {
		return h
	}
	bin++ // every range in a higher bin is large enough
	for word, mask := bin/64, ^uint64(0)<<(bin%64); word < len(a.occupied); word, mask = word+1, ^uint64(0) {
		if set := a.occupied[word] & mask; set != 0 {
			return a.heads[word*64+bits.TrailingZeros64(set)]
		}
	}
	return none
}

func (a *Allocator) newNode(n node) Handle {
	if last := len(a.spare) - 1; last >= 0 {
		h := a.spare[last]
		a.spare, a.nodes[h] = a.spare[:last], n
		return h
	}
	a.nodes = append(a.nodes, n)
	return Handle(len(a.nodes) - 1)
}

func (a *Allocator) absorb(h, next Handle) {
	gone := a.nodes[next]
	a.nodes[h].size += gone.size
	a.nodes[h].next, a.nodes[gone.next].before = gone.next, h
	a.spare = append(a.spare, next)
}

func (a *Allocator) link(h Handle) {
	n := &a.nodes[h]
	bin := binOf(n.size)
	n.free, n.left, n.right = true, none, a.heads[bin]
	a.nodes[n.right].left, a.heads[bin] = h, h
	a.occupied[bin/64] |= 1 << (bin % 64)
}

func (a *Allocator) unlink(h Handle) {
	n := &a.nodes[h]
	n.free = false
	a.nodes[n.right].left = n.left
	if n.left != none {
		a.nodes[n.left].right = n.right
		return
	}
	bin := binOf(n.size)
	if a.heads[bin] = n.right; n.right == none {
		a.occupied[bin/64] &^= 1 << (bin % 64)
	}
}

func binOf(size int64) int {
	shift := max(bits.Len64(uint64(size))-1-subBits, 0)
	return shift<<subBits + int(size>>shift)
}
