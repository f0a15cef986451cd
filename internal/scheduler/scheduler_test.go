package scheduler

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/gdsembed/gdsembed/internal/transport"
)

var file = &transport.File{Direct: true}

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

func (*heldQueue) Close() bool { return true }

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

func start(t *testing.T, depth int, arenaBytes int64) (*Scheduler, *heldQueue) {
	q := &heldQueue{}
	s, err := New(Config{
		NewQueue:   func(int) (transport.Queue, error) { return q, nil },
		ArenaBytes: arenaBytes, Lanes: 1, Depth: depth, Timeout: time.Minute, Log: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		s.Stop()
		q.finish()
		s.Drain()
	})
	return s, q
}

// scattered starts a request for n records that are too far apart to share reads, from a base in GiB.
func scattered(s *Scheduler, base, n int, background bool) *Request {
	r := &Request{Background: background, Deliver: func(_ []Record, done func(error)) { done(nil) }, Idle: func() {}}
	for i := range n {
		r.Wants = append(r.Wants, Want{File: file, Offset: int64(base)<<30 + int64(i)<<16, Size: 100, Doc: int32(i)})
	}
	s.Start(r)
	return r
}

func countByBase(reads []transport.Read) (counts [3]int) {
	for _, r := range reads {
		counts[r.Offset>>30]++
	}
	return counts
}

func TestRequestsTakeTurns(t *testing.T) {
	s, q := start(t, 4*batchReads, 64<<20)
	scattered(s, 0, 100*batchReads, false)
	q.holding(t, 4*batchReads)
	scattered(s, 1, 100*batchReads, false)
	q.finish()
	if counts := countByBase(q.holding(t, 4*batchReads)); counts[0] != counts[1] {
		t.Errorf("the two requests have %v reads in flight", counts)
	}
}

func TestBackgroundDelaysTheForegroundByOneBatchAtMost(t *testing.T) {
	s, q := start(t, 4*batchReads, 64<<20)
	scattered(s, 0, 100*batchReads, true)
	scattered(s, 1, 100*batchReads, true)
	q.holding(t, batchReads)
	scattered(s, 2, 100*batchReads, false)
	q.holding(t, 4*batchReads)
	q.finish()
	if counts := countByBase(q.holding(t, 4*batchReads)); counts[2] != 4*batchReads {
		t.Errorf("reads in flight: %v", counts)
	}
}

func TestRequestsShareAReadInFlightEvenIfItsOwnerLeaves(t *testing.T) {
	s, q := start(t, 1024, 64<<20)
	owner := scattered(s, 0, 10, false)
	q.holding(t, 10)
	rider := scattered(s, 0, 12, false)
	q.holding(t, 12)
	s.Fail(owner, context.Canceled)
	if _, err := s.Wait(t.Context(), owner); !errors.Is(err, context.Canceled) {
		t.Errorf("the owner: %v", err)
	}
	q.finish()
	if report, err := s.Wait(t.Context(), rider); err != nil || report.Shared != 10 || report.Reads != 2 {
		t.Errorf("the rider: %+v, %v", report, err)
	}
}

func TestASlotIsNotReusedWhileReadsCanLandInIt(t *testing.T) {
	s, q := start(t, 1024, 16*transport.Block)
	first := scattered(s, 0, 16, false)
	q.holding(t, 16)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := s.Wait(ctx, first); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled request: %v", err)
	}
	scattered(s, 1, 3, false)
	q.holding(t, 16)
	q.finish()
	q.holding(t, 3)
}
