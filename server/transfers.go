package server

import (
	"fmt"
	"sync"
	"time"

	"github.com/gdsembed/gdsembed/server/internal/failure"
)

const (
	// slowAfter is how long a transfer may last before it can be cut off to make room for a large one.
	slowAfter = time.Second
	// smallTransfer is the size up to which a transfer is never refused.
	smallTransfer = 128 << 10
)

// transfers bounds the memory of the bodies that are arriving and the answers that are leaving. Clients
// decide how long this memory is held, so it is counted apart from the memory for serving requests. When
// it runs out, the slow clients lose their requests, and the others go on.
type transfers struct {
	mu           sync.Mutex
	active       map[*transfer]bool
	bytes, limit int64
}

// transfer is one body or answer on its way. The mutex of transfers guards its fields.
type transfer struct {
	// setDeadline sets the deadline of the reads or writes that wait for the client.
	setDeadline func(time.Time) error
	began       time.Time
	bytes       int64
	cutOff      bool
}

// grow counts more bytes for a transfer. An urgent or small transfer is never refused: it may cut off even
// clients that are not yet slow. To make that rare, the other transfers may use only three quarters of the
// limit. No transfer counts for more than half of those three quarters, so one client cannot use them up.
func (all *transfers) grow(t *transfer, bytes int64, urgent bool) error {
	all.mu.Lock()
	defer all.mu.Unlock()
	if t.cutOff {
		return failure.ErrSlow
	}
	if t.began.IsZero() {
		t.began = time.Now()
	}
	urgent = urgent || t.bytes+bytes <= smallTransfer
	limit := all.limit / 4 * 3
	bytes = min(bytes, limit/2-t.bytes)
	if urgent {
		limit = all.limit
	}
	for all.bytes+bytes > limit {
		slowest := all.slowest(t, urgent)
		if slowest == nil {
			return fmt.Errorf("%w: other clients' transfers hold its memory; try again", failure.ErrBusy)
		}
		slowest.cutOff = true
		_ = slowest.setDeadline(time.Unix(1, 0)) // fails only if the client has gone
		all.remove(slowest)
	}
	all.active[t] = true
	all.bytes, t.bytes = all.bytes+bytes, t.bytes+bytes
	return nil
}

// slowest returns the transfer to cut off so that needy gets room. It has the greatest product of bytes and age.
func (all *transfers) slowest(needy *transfer, urgent bool) (slowest *transfer) {
	now := time.Now()
	cost := func(t *transfer) float64 { return float64(t.bytes) * now.Sub(t.began).Seconds() }
	for t := range all.active {
		if t != needy && (urgent || now.Sub(t.began) > slowAfter) && (slowest == nil || cost(t) > cost(slowest)) {
			slowest = t
		}
	}
	return slowest
}

func (all *transfers) remove(t *transfer) {
	delete(all.active, t)
	all.bytes, t.bytes = all.bytes-t.bytes, 0
}

// end stops counting a transfer. It fails if the transfer was cut off.
func (all *transfers) end(t *transfer) error {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.remove(t); t.cutOff {
		return failure.ErrSlow
	}
	return nil
}

func (all *transfers) held() int64 {
	all.mu.Lock()
	defer all.mu.Unlock()
	return all.bytes
}
