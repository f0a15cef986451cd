// Package scheduler turns the records that requests want into batches of reads, keeps a transport
// busy with them, and hands each finished batch on while later ones are still on the disk.
//
//	Start ─▶ queue ─▶ take ─▶ lane: submit, poll ─▶ land ─▶ Request.Deliver ─▶ slot freed
//
// Requests take turns, a batch each. A batch in flight owns a slot of the arena, which bounds
// memory whatever the requests' sizes, and is freed only when no read can land in it and nobody
// is looking at it. One mutex guards all of this; it is taken a few times a batch, not a read.
package scheduler

import (
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/gdsembed/gdsembed/internal/extent"
	"github.com/gdsembed/gdsembed/internal/transport"
	"golang.org/x/sync/errgroup"
)

var (
	// ErrClosed ends the requests of a stopped scheduler.
	ErrClosed = errors.New("the engine is closed")
	// ErrTimeout ends requests whose reads did not finish in time.
	ErrTimeout = errors.New("read timed out")
)

// Config describes a scheduler.
type Config struct {
	NewQueue   func(lane int) (transport.Queue, error)
	ArenaBytes int64
	Lanes      int   // threads that submit and poll, each with a queue of its own
	Depth      int   // the most reads in flight on all lanes together
	Gap        int64 // the longest gap that is read through to save a read
	Timeout    time.Duration
	Log        *slog.Logger
}

// Scheduler is safe for concurrent use.
type Scheduler struct {
	config  Config
	lanes   errgroup.Group
	stopped chan struct{}

	mu                sync.Mutex
	work              sync.Cond // idle lanes wait here
	stopping          bool
	waiting           [2][]*Request // by priority, in the order of their turns
	reads             [2]int        // in flight, by priority
	backgroundBatches int           // in flight
	arena             *extent.Allocator
	quarantined       bool
	batches           [maxBatches]*batch // by number; made on demand
	spare             []*batch
	busy              int // batches that are not spare
	shares            shareTable
}

// New starts the lanes, or fails if one cannot open its queue.
func New(c Config) (*Scheduler, error) {
	s := &Scheduler{config: c, stopped: make(chan struct{}), arena: extent.New(c.ArenaBytes)}
	s.work.L = &s.mu
	opened := make(chan error)
	for number := range c.Lanes {
		s.lanes.Go(func() error { return (&lane{s: s, number: number}).run(opened) })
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
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.stopping {
		s.stopping = true
		close(s.stopped)
		s.work.Broadcast()
	}
}

// Drain waits, after Stop, for the reads in flight. It reports whether the arena may be freed,
// which it may not if some reads were given up on and could still land.
func (s *Scheduler) Drain() (drained bool) {
	_ = s.lanes.Wait() // a lane fails only at its start, which New has reported
	s.mu.Lock()
	defer s.mu.Unlock()
	return !s.quarantined
}

// take returns the next batch to read, or nil. With block it returns nil only when stopping.
func (s *Scheduler) take(block bool) *batch {
	s.mu.Lock()
	defer s.mu.Unlock()
	for !s.stopping {
		b, progressed := s.turn()
		switch {
		case b != nil:
			s.wake()
			return b
		case progressed:
		case block:
			s.work.Wait()
		default:
			return nil
		}
	}
	return nil
}

// turn gives the first waiting request its turn, if there is room for it. Nobody overtakes a
// request that has to wait for room, so a large record cannot be starved by small ones.
func (s *Scheduler) turn() (b *batch, progressed bool) {
	level, limit := foreground, limits{min(batchReads, s.config.Depth), batchBytes}
	if len(s.waiting[foreground]) == 0 {
		// Two half batches keep the disk busy, and delay a foreground read by one batch at most.
		level, limit = background, limits{(limit.reads + 1) / 2, limit.bytes / 2}
	}
	if len(s.waiting[level]) == 0 || s.busy == maxBatches || s.reads[foreground]+s.reads[background]+limit.reads > s.config.Depth ||
		level == background && s.backgroundBatches == 2 {
		return nil, false
	}
	r, room := s.waiting[level][0], s.arena.Available()
	if start, end := r.Wants[r.next].span(); end-start > room {
		if s.busy > 0 {
			return nil, false
		}
		s.fail(r, &Error{Doc: r.Wants[r.next].Doc, Err: fmt.Errorf("it needs %s of the arena, which has %s: raise ArenaBytes",
			humanize.IBytes(uint64(end-start)), humanize.IBytes(uint64(room)))})
		return nil, true
	}
	limit.bytes = min(limit.bytes, room)
	b = s.form(r, limit)
	queue := s.waiting[level]
	copy(queue, queue[1:])
	if queue[len(queue)-1] = r; r.next == len(r.Wants) {
		queue[len(queue)-1], s.waiting[level] = nil, queue[:len(queue)-1]
	}
	return b, true
}

// wake rouses an idle lane if a request is waiting.
func (s *Scheduler) wake() {
	if len(s.waiting[foreground])+len(s.waiting[background]) > 0 {
		s.work.Signal()
	}
}

// land ends a batch's reads and delivers its parts. A non-nil err is why some reads never ended.
// With quarantine the batch's slot is never used again.
func (s *Scheduler) land(b *batch, err error, quarantine bool) {
	s.mu.Lock()
	b.open = false
	s.reads[b.level] -= len(b.reads)
	if b.level == background {
		s.backgroundBatches--
	}
	if quarantine {
		b.slot, s.quarantined = 0, true
	}
	now := time.Now()
	for i := range b.parts {
		p := &b.parts[i]
		r := p.request
		if failure := b.check(p, err); failure != nil {
			s.fail(r, failure)
		}
		r.reading--
		r.Landed = now
		if p.deliver = r.err == nil; p.deliver {
			r.delivering++
			b.users++
			if r.Use != nil {
				r.arrived = append(r.arrived, delivery{b, p.records})
			}
		}
		r.settle()
	}
	s.wake()
	s.mu.Unlock()

	for _, p := range b.parts {
		switch r := p.request; {
		case !p.deliver:
		case r.Use == nil:
			r.Deliver(p.records, func(err error) { s.delivered(b, r, err) })
		default:
			select {
			case r.arrival <- struct{}{}:
			default: // it has yet to look at an earlier one
			}
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.leave(b)
}

func (s *Scheduler) delivered(b *batch, r *Request, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		s.fail(r, err)
	}
	r.delivering--
	r.settle()
	s.leave(b)
}

// leave drops one user of a batch. The last one frees its slot.
func (s *Scheduler) leave(b *batch) {
	if b.users--; b.users > 0 {
		return
	}
	s.arena.Free(b.slot)
	for i := range b.parts {
		b.parts[i].request = nil
	}
	s.spare = append(s.spare, b)
	s.busy--
	s.wake()
}
