package scheduler

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gdsembed/gdsembed/gds/internal/transport"
	"github.com/gdsembed/gdsembed/internal/directio"
)

var file = &transport.File{Direct: true, Size: 1 << 40}

// heldQueue is a disk whose reads finish only when the test says so.
type heldQueue struct {
	mu       sync.Mutex
	held     []transport.Read
	finished []transport.Completion
}

func (q *heldQueue) Submit(reads []transport.Read) (int, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.held = append(q.held, reads...)
	return len(reads), nil
}

func (q *heldQueue) Poll(into []transport.Completion, _ int, wait time.Duration) ([]transport.Completion, error) {
	time.Sleep(wait)
	q.mu.Lock()
	defer q.mu.Unlock()
	into, q.finished = append(into, q.finished...), nil
	return into, nil
}

func (q *heldQueue) Pending() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.held) + len(q.finished)
}

func (*heldQueue) Close() {}

// holding waits until the disk has n reads, and makes sure that no more follow.
func (q *heldQueue) holding(t *testing.T, n int) []transport.Read {
	t.Helper()
	reads := func() []transport.Read { q.mu.Lock(); defer q.mu.Unlock(); return q.held }
	for deadline := time.Now().Add(10 * time.Second); len(reads()) < n && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	if time.Sleep(10 * time.Millisecond); len(reads()) != n {
		t.Fatalf("the disk has %d reads, want %d", len(reads()), n)
	}
	return reads()
}

func (q *heldQueue) finish() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, r := range q.held {
		q.finished = append(q.finished, transport.Completion{Tag: r.Tag, Bytes: r.Size})
	}
	q.held = nil
}

// disk is every queue of a scheduler. The newest is the one in use.
type disk struct{ queues chan *heldQueue }

func (d disk) newQueue(int) (transport.Queue, error) {
	q := &heldQueue{}
	d.queues <- q
	return q, nil
}

func startWith(t *testing.T, c Config) (*Scheduler, disk) {
	d := disk{make(chan *heldQueue, 100)}
	c.NewQueue, c.Lanes, c.Log = d.newQueue, 1, slog.New(slog.DiscardHandler)
	c.Alignment, c.MaxRead, c.Timeout = directio.Block, math.MaxInt32, cmp.Or(c.Timeout, time.Minute)
	c.DepthEach = 3 * batchReads
	if c.NewMovableQueue != nil {
		c.NewMovableQueue = d.newQueue
	}
	s, err := New(c)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		s.Stop()
		s.Drain()
	})
	return s, d
}

func start(t *testing.T, depth int, arenaBytes int64) (*Scheduler, *heldQueue) {
	s, d := startWith(t, Config{Depth: depth, ArenaBytes: arenaBytes})
	q := <-d.queues
	t.Cleanup(func() {
		s.Stop()
		q.finish()
	})
	return s, q
}

// newRequest wants n records that are too far apart to share reads, from a base in GiB.
func newRequest(base, n int) *Request {
	r := &Request{Use: func([]Record) error { return nil }, Idle: func() {}}
	for i := range n {
		r.Wants = append(r.Wants, Want{File: file, Offset: int64(base)<<30 + int64(i)<<16, Size: 100, Doc: int32(i)})
	}
	return r
}

// scattered starts such a request, which uses no records until the test waits for it.
func scattered(s *Scheduler, base, n int, background bool) *Request {
	r := newRequest(base, n)
	r.Background = background
	s.start(r, time.Now())
	return r
}

func countByBase(reads []transport.Read) (counts [4]int) {
	for _, r := range reads {
		counts[r.Offset>>30]++
	}
	return counts
}

func TestRequestsTakeTurns(t *testing.T) {
	s, q := start(t, 4*batchReads, 64<<20)
	for base := range 4 {
		scattered(s, base, 100*batchReads, false)
	}
	q.holding(t, 4*batchReads)
	q.finish()
	counts := countByBase(q.holding(t, 4*batchReads))
	if slices.Min(counts[:]) != batchReads {
		t.Errorf("the requests have %v reads in flight", counts)
	}
}

func TestALargeRequestLeavesTheDiskAndTheArenaToOthers(t *testing.T) {
	s, q := start(t, 1024, 8*batchReads*directio.Block)
	scattered(s, 0, 100*batchReads, false)
	for range 2 {
		q.holding(t, 3*batchReads)
		q.finish()
	}
	q.holding(t, 0) // it has used none of its records, and they fill three quarters of the arena
	scattered(s, 1, 10, false)
	q.holding(t, 10)
}

func TestBackgroundDelaysTheForegroundByOneBatchAtMost(t *testing.T) {
	s, q := start(t, 1024, 64<<20)
	scattered(s, 0, 100*batchReads, true)
	scattered(s, 1, 100*batchReads, true)
	q.holding(t, batchReads)
	scattered(s, 2, 100*batchReads, false)
	q.holding(t, 4*batchReads)
	q.finish()
	if counts := countByBase(q.holding(t, 3*batchReads)); counts[2] != 3*batchReads {
		t.Errorf("reads in flight: %v", counts)
	}
}

func TestRequestsShareAReadInFlightEvenIfItsOwnerLeaves(t *testing.T) {
	s, q := start(t, 1024, 64<<20)
	owner := scattered(s, 0, 10, false)
	q.holding(t, 10)
	rider := scattered(s, 0, 12, false)
	q.holding(t, 12)
	s.interrupt(owner, context.Canceled)
	s.wait(t.Context(), owner)
	q.finish()
	if s.wait(t.Context(), rider); rider.err != nil || rider.report.Shared != 10 || rider.report.Reads != 2 {
		t.Errorf("the rider: %+v, %v", rider.report, rider.err)
	}
}

func TestASlotIsNotReusedWhileReadsCanLandInIt(t *testing.T) {
	s, q := start(t, 1024, directio.Block)
	first := scattered(s, 0, 1, false)
	q.holding(t, 1)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if s.wait(ctx, first); !errors.Is(first.err, context.Canceled) {
		t.Errorf("a cancelled request: %v", first.err)
	}
	scattered(s, 1, 1, false)
	if counts := countByBase(q.holding(t, 1)); counts[0] != 1 {
		t.Errorf("reads in flight: %v", counts)
	}
	q.finish()
	if counts := countByBase(q.holding(t, 1)); counts[1] != 1 {
		t.Errorf("reads in flight: %v", counts)
	}
}

// idle waits until every slot of the arena is free.
func idle(t *testing.T, s *Scheduler) {
	t.Helper()
	for deadline := time.Now().Add(10 * time.Second); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		s.stateMu.Lock()
		free := s.freeBytes
		s.stateMu.Unlock()
		if free == s.config.ArenaBytes {
			return
		}
	}
	t.Fatal("the arena was not given back")
}

func TestSlotsReturnWhenStalledReadsEnd(t *testing.T) {
	s, d := startWith(t, Config{Depth: 1024, ArenaBytes: directio.Block, Timeout: 20 * time.Millisecond})
	for range 10 {
		if _, err := s.Read(t.Context(), newRequest(0, 1)); !errors.Is(err, ErrTimeout) {
			t.Fatalf("a stalled read: %v", err)
		}
		if _, err := s.Read(t.Context(), newRequest(1, 1)); !errors.Is(err, ErrTimeout) || !strings.Contains(err.Error(), "hold the arena") {
			t.Fatalf("a read without room: %v", err)
		}
		(<-d.queues).finish()
		idle(t, s)
	}
}

func TestACallerThatLeavesItsOwnQueueLosesNoSlot(t *testing.T) {
	s, d := startWith(t, Config{Depth: 1024, ArenaBytes: 1 << 20, NewMovableQueue: disk{}.newQueue})
	own, lane := <-d.queues, <-d.queues
	ctx, cancel := context.WithCancel(t.Context())
	r := newRequest(0, 5)
	r.Meanwhile = func() error {
		cancel()
		return nil
	}
	if _, err := s.Read(ctx, r); !errors.Is(err, context.Canceled) {
		t.Fatalf("a cancelled request: %v", err)
	}
	own.holding(t, 5)
	lane.holding(t, 0)
	own.finish()
	idle(t, s)
}
