package server

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/gdsembed/gdsembed/server/internal/failure"
)

const (
	// writesEach is how many writes may wait for a commit, for each place that reads have.
	writesEach = 4
	// A quarter of the memory is kept for small requests, so that large or slow ones cannot keep ordinary
	// queries out. One is small up to so much memory, and up to so much of a body that is still arriving.
	smallRequest, smallBody = 2 << 20, 128 << 10
)

// pool is a limited amount of places or of bytes.
type pool struct {
	taken atomic.Int64
	limit int64
}

func (p *pool) take(amount int64) bool {
	for {
		was := p.taken.Load()
		if was+amount > p.limit {
			return false
		}
		if p.taken.CompareAndSwap(was, was+amount) {
			return true
		}
	}
}

// giveBack does nothing to a nil pool.
func (p *pool) giveBack(amount int64) {
	if p != nil {
		p.taken.Add(-amount)
	}
}

// admission bounds the work and the memory in flight. Nothing waits for either: the excess is refused.
type admission struct {
	// Other nodes' calls have places of their own. Otherwise nodes that were full of requests would all
	// refuse the calls that those requests wait for.
	reads, writes, forPeers  pool
	smallMemory, otherMemory pool
}

func newAdmission(o Options) *admission {
	a := new(admission)
	a.reads.limit, a.writes.limit = int64(o.MaxRequests), writesEach*int64(o.MaxRequests)
	a.forPeers.limit = a.reads.limit
	a.smallMemory.limit, a.otherMemory.limit = o.MemoryBytes/4, o.MemoryBytes-o.MemoryBytes/4
	return a
}

// ticket is what one request holds. Only its own goroutine uses it.
type ticket struct {
	admission *admission
	place     *pool // nil while it has none
	memory    *pool // that its bytes are from
	bytes     int64
	failure   error // what the request was answered with
}

type ticketKey struct{}

func ticketOf(ctx context.Context) *ticket { return ctx.Value(ticketKey{}).(*ticket) }

// reserve sets more memory aside.
func (t *ticket) reserve(bytes int64) error { return t.grow(bytes, smallRequest) }

// grow counts a request as no larger than its pool, so that the largest can be served when it is alone.
func (t *ticket) grow(bytes, mostIfSmall int64) error {
	small, other := &t.admission.smallMemory, &t.admission.otherMemory
	total := min(t.bytes+bytes, other.limit)
	if total <= mostIfSmall && t.moveTo(small, total) || t.moveTo(other, total) {
		return nil
	}
	return fmt.Errorf("%w: other requests hold its memory; try again", failure.ErrBusy)
}

func (t *ticket) moveTo(memory *pool, total int64) bool {
	needed := total
	if memory == t.memory {
		needed -= t.bytes
	}
	if !memory.take(needed) {
		return false
	}
	if memory != t.memory {
		t.memory.giveBack(t.bytes)
	}
	t.memory, t.bytes = memory, total
	return true
}

func (t *ticket) leavePlace() {
	t.place.giveBack(1)
	t.place = nil
}

func (t *ticket) end() {
	t.leavePlace()
	t.memory.giveBack(t.bytes)
	t.bytes = 0
}
