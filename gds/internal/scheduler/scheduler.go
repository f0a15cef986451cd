// Package scheduler turns the records that requests want into batches of reads, keeps a transport
// busy with them, and hands each finished batch on while later ones are still on the disk.
//
//	Read ─▶ waiting ─▶ turn ─▶ lane: submit, poll ─▶ land ─▶ Request.Use ─▶ slot freed
//
// Requests take turns, a batch each. A batch in flight owns a slot of the arena, which bounds memory
// whatever the requests' sizes, and is freed only when no read can land in it and nobody is looking at it.
// Records are used on their request's own goroutine, so a lane never waits while they are used.
package scheduler

import (
	"container/list"
	"log/slog"
	"sync"
	"time"

	"github.com/gdsembed/gdsembed/gds/internal/extent"
	"github.com/gdsembed/gdsembed/gds/internal/transport"
	"github.com/gdsembed/gdsembed/internal/base"
	"golang.org/x/sync/errgroup"
)

var (
	// ErrClosed ends the requests of a stopped scheduler.
	ErrClosed = base.ErrEngineClosed
	// ErrTimeout ends requests whose reads did not finish in time.
	ErrTimeout = base.ErrTimeout
)

// Config describes a scheduler.
type Config struct {
	NewQueue func(lane int) (transport.Queue, error)
	// NewMovableQueue, if set, makes the queue that small requests drive themselves.
	NewMovableQueue func(depth int) (transport.Queue, error)

	ArenaBytes         int64
	Alignment, MaxRead int64 // the transport's
	Lanes              int   // threads that submit and poll, each with a queue of its own
	Depth              int   // the most reads in flight on all lanes together
	DepthEach          int   // the most reads in flight for one request
	Gap                int64 // the longest gap that is read through to save a read
	Timeout            time.Duration
	Log                *slog.Logger
}

// Scheduler is safe for concurrent use.
type Scheduler struct {
	config  Config
	lanes   errgroup.Group
	stopped chan struct{}

	// stateMu guards the rest, and the scheduler's fields of every request and batch. It is taken a
	// few times a batch, not a read.
	stateMu           sync.Mutex
	work              sync.Cond // idle lanes wait here
	stopping          bool
	waiting           [2]list.List // of *Request, by priority, in the order of their turns
	lastQueued        time.Time    // when the latest request came
	reads             int          // in flight
	backgroundBatches int          // in flight
	callerLane        *lane        // nil while a request drives it, or if there is none

	arena     *extent.Allocator
	freeBytes int64
	batches   [maxBatches]*batch // by number; made on demand
	spare     []*batch
	busy      int  // batches that are not spare
	stuck     int  // busy batches whose reads were given up on and may still land
	undrained bool // a lane has closed its queue with reads pending
	shares    shareTable
}

// IsInUse reports whether a request has come so lately that more are to be expected.
func (s *Scheduler) IsInUse() bool {
	const lately = 5 * time.Second
	s.stateMu.Lock()
	defer s.stateMu.Unlock()
	return time.Since(s.lastQueued) < lately
}

// New starts the lanes, or fails if one cannot open its queue.
func New(c Config) (*Scheduler, error) {
	s := &Scheduler{config: c, stopped: make(chan struct{}), arena: extent.New(c.ArenaBytes), freeBytes: c.ArenaBytes}
	s.work.L = &s.stateMu
	if c.NewMovableQueue != nil {
		s.callerLane = &lane{s: s, newQueue: func() (transport.Queue, error) { return c.NewMovableQueue(callerReads) }}
		if err := s.callerLane.openQueue(); err != nil {
			return nil, err
		}
	}
	for number := range c.Lanes {
		opened := make(chan error)
		s.startLane(func() (transport.Queue, error) { return c.NewQueue(number) }, opened)
		if err := <-opened; err != nil {
			s.Stop()
			s.Drain()
			return nil, err
		}
	}
	return s, nil
}

// Stop ends every request, present and future, with ErrClosed.
func (s *Scheduler) Stop() {
	s.stateMu.Lock()
	defer s.stateMu.Unlock()
	if !s.stopping {
		s.stopping = true
		close(s.stopped)
		s.work.Broadcast()
	}
}

// Drain waits for the reads in flight, after Stop and once every Read has returned. It reports
// whether the arena may be freed, which it may not if reads that were given up on could still land.
func (s *Scheduler) Drain() (drained bool) {
	_ = s.lanes.Wait() // a lane's failures go to its requests
	s.stateMu.Lock()
	defer s.stateMu.Unlock()
	if s.callerLane != nil {
		s.callerLane.closeQueue()
	}
	return s.stuck == 0 && !s.undrained
}

// wake rouses an idle lane if a request is waiting.
func (s *Scheduler) wake() {
	if s.waiting[foreground].Len()+s.waiting[background].Len() > 0 {
		s.work.Signal()
	}
}

// closeBatch stops counting a batch as in flight, and lets no more requests join it.
func (s *Scheduler) closeBatch(b *batch) {
	if !b.inFlight {
		return
	}
	b.inFlight, b.shared = false, false
	s.reads -= len(b.reads)
	b.owner.batchesInFlight--
	if b.owner.Background {
		s.backgroundBatches--
	}
	s.wake()
}

// giveUp fails the requests of a batch whose reads have not all ended. It keeps its slot until land.
func (s *Scheduler) giveUp(b *batch, cause error) {
	s.stateMu.Lock()
	defer s.stateMu.Unlock()
	s.closeBatch(b)
	s.markStuck(b)
	for i := range b.parts {
		p := &b.parts[i]
		failure := b.check(p, cause)
		if failure == nil {
			failure = &Error{p.records[0].Doc, cause}
		}
		s.fail(p.request, failure)
	}
}

func (s *Scheduler) markStuck(b *batch) {
	if !b.stuck {
		b.stuck = true
		s.stuck++
	}
}

// land hands a batch's records to their requests, once its lane has done with it.
func (s *Scheduler) land(b *batch) {
	var room [4]*Request
	// Waking a goroutine takes long, so it is done once the other lanes can have the lock.
	for _, r := range s.handOver(b, room[:0]) {
		r.notify()
	}
}

// handOver gives each request its part of the batch, and appends those requests to requests.
func (s *Scheduler) handOver(b *batch, requests []*Request) []*Request {
	s.stateMu.Lock()
	defer s.stateMu.Unlock()
	s.closeBatch(b)
	now := time.Now()
	for i := range b.parts {
		p := &b.parts[i]
		r := p.request
		if failure := b.check(p, nil); failure != nil {
			s.fail(r, failure)
		}
		r.reading--
		r.landed = now
		if r.err == nil {
			r.arrived = append(r.arrived, arrival{b, p.records})
			r.unused++
			b.users++
		}
		r.checkIdle()
		requests = append(requests, r)
	}
	if !b.mayStillLand {
		s.leave(b)
		return requests
	}
	// Nothing will tell when those reads end, so the slot rests for as long as a read may take.
	s.markStuck(b)
	time.AfterFunc(s.config.Timeout, func() {
		s.stateMu.Lock()
		defer s.stateMu.Unlock()
		s.leave(b)
	})
	return requests
}

// leave drops one user of a batch. When the last user leaves, the batch's slot is freed.
func (s *Scheduler) leave(b *batch) {
	b.users--
	if b.users > 0 {
		return
	}
	s.arena.Free(b.slot)
	s.freeBytes += b.slotBytes
	if b.stuck {
		s.stuck--
	}
	b.owner = nil
	for i := range b.parts {
		b.parts[i].request = nil
	}
	s.spare = append(s.spare, b)
	s.busy--
	s.wake()
}
