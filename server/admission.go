package server

import (
	"context"
	"fmt"
	"net/http"
	"sync"

	"github.com/gdsembed/gdsembed/server/internal/failure"
)

const (
	// The number of writes that may wait for a commit is writesEach times MaxRequests.
	writesEach = 4
	// A quarter of the memory is kept for requests that need at most smallRequest bytes, so that large
	// requests cannot keep ordinary queries out.
	smallRequest = 2 << 20
)

// pool is a limited amount of bytes, or of places for requests in progress.
//
// A collection may hold at most fairShare times the amount that is still free. So one busy collection leaves a quarter
// to the others, two leave a seventh, and so on. A collection's only request is always served if it fits.
type pool struct {
	limit int64

	mu           sync.Mutex
	taken        int64
	byCollection map[string]int64
}

const fairShare = 3

// hasRoom reports whether a request may take a further amount, given its own amount so far. It is called under mu.
func (p *pool) hasRoom(collection string, own, amount int64) bool {
	free, held := p.limit-p.taken-amount, p.byCollection[collection]
	return free >= 0 && (collection == wholeServer || held == own || held+amount <= fairShare*free)
}

func (p *pool) isFull(collection string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return !p.hasRoom(collection, 0, 1)
}

func (p *pool) take(collection string, own, amount int64) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.hasRoom(collection, own, amount) {
		return false
	}
	if p.byCollection == nil {
		p.byCollection = map[string]int64{}
	}
	p.taken += amount
	p.byCollection[collection] += amount
	return true
}

// giveBack does nothing to a nil pool.
func (p *pool) giveBack(collection string, amount int64) {
	if p == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.taken -= amount
	if p.byCollection[collection] -= amount; p.byCollection[collection] == 0 {
		delete(p.byCollection, collection)
	}
}

func (p *pool) held() int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.taken
}

// admission bounds the work and the memory in flight. Nothing waits for either: the excess is refused.
type admission struct {
	// Other nodes' calls have places of their own. Otherwise nodes that were full of requests would all
	// refuse the calls that those requests wait for.
	reads, writes, forPeers  pool
	smallMemory, otherMemory pool
	transfers                transfers
}

func newAdmission(o Options) *admission {
	a := new(admission)
	a.reads.limit, a.writes.limit = int64(o.MaxRequests), writesEach*int64(o.MaxRequests)
	a.forPeers.limit = a.reads.limit
	a.smallMemory.limit, a.otherMemory.limit = o.MemoryBytes/4, o.MemoryBytes-o.MemoryBytes/4
	a.transfers.limit, a.transfers.active = o.MemoryBytes/2, map[*transfer]bool{}
	return a
}

// memoryHeld returns the bytes that are set aside for all requests.
func (a *admission) memoryHeld() int64 {
	return a.smallMemory.held() + a.otherMemory.held() + a.transfers.held()
}

// ticket records the place and the memory that one request holds. Only the request's goroutine uses it.
type ticket struct {
	admission  *admission
	grant      grant
	collection string       // the collection whose share its place and memory come from
	store      *servedStore // the store that the request is for
	leaveStore func()       // nil unless it holds a collection open
	place      *pool        // nil while it has none
	memory     *pool        // the pool that bytes were taken from
	bytes      int64
	writes     bool
	header     http.Header // of the answer
	answer     transfer
	failure    error // what the request was answered with
}

type ticketKey struct{}

func ticketOf(ctx context.Context) *ticket { return ctx.Value(ticketKey{}).(*ticket) }

// reserve sets more memory aside. It never reserves more than one request may hold, so even the largest
// request can be served when it is alone.
func (t *ticket) reserve(bytes int64) error {
	small, other := &t.admission.smallMemory, &t.admission.otherMemory
	total := min(t.bytes+bytes, other.limit)
	if t.collection != wholeServer {
		total = min(total, other.limit/(fairShare+1)*fairShare)
	}
	if total <= smallRequest && t.moveTo(small, total) || t.moveTo(other, total) {
		return nil
	}
	return fmt.Errorf("%w: other requests hold its memory; try again", failure.ErrBusy)
}

func (t *ticket) moveTo(memory *pool, total int64) bool {
	var own int64
	if memory == t.memory {
		own = t.bytes
	}
	if !memory.take(t.collection, own, total-own) {
		return false
	}
	if memory != t.memory {
		t.memory.giveBack(t.collection, t.bytes)
	}
	t.memory, t.bytes = memory, total
	return true
}

// end gives back the request's place, its memory for serving and its collection.
func (t *ticket) end() {
	t.place.giveBack(t.collection, 1)
	t.memory.giveBack(t.collection, t.bytes)
	if t.leaveStore != nil {
		t.leaveStore()
	}
	t.place, t.bytes, t.leaveStore = nil, 0, nil
}

// finish is called when a request's answer of answerBytes, or its failure, is ready to be sent. From then
// on the request counts only as a transfer. finish returns the failure to send, if any. The answer to a
// write is never refused, since the write has been made.
func (t *ticket) finish(answerBytes int, err error) error {
	if err == nil {
		err = t.admission.transfers.grow(&t.answer, int64(answerBytes), t.writes)
	}
	t.end()
	t.failure = err
	t.header.Del(classHeader) // admit set it for errUndecodable
	return err
}
