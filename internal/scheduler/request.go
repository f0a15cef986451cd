package scheduler

import (
	"context"
	"slices"
	"time"

	"github.com/gdsembed/gdsembed/internal/transport"
)

const (
	foreground = iota
	background
)

// Want is one record of a request. One of Size 0 needs no File, and is delivered without a read.
type Want struct {
	File   *transport.File
	Offset int64 // a multiple of 16
	Size   int32
	Doc    int32 // the caller's name for it
}

// span is the part of the file that must be read for w.
func (w *Want) span() (start, end int64) {
	if w.Size == 0 || !w.File.Direct {
		return w.Offset, w.Offset + int64(w.Size)
	}
	return w.Offset &^ (transport.Block - 1), roundUp(w.Offset+int64(w.Size), transport.Block)
}

// Record is a Want that lies in the arena at At.
type Record struct {
	At  int64
	Doc int32

	size, read int32
}

// Error is the failure to read one record.
type Error struct {
	Doc int32
	Err error
}

func (e *Error) Error() string { return e.Err.Error() }
func (e *Error) Unwrap() error { return e.Err }

// Request is a set of records to read.
type Request struct {
	// Wants are in file order, so that neighbours can share a read. There is at least one.
	Wants []Want
	// Background requests get turns only while no other is waiting for one.
	Background bool
	// Deliver is given records that have arrived, from several goroutines at once. It should
	// pass them on quickly. They stay in the arena until done is called.
	Deliver func(records []Record, done func(error))
	// Use, if set, takes the place of Deliver. Wait calls it on its own goroutine, with all the
	// records that have arrived since the last call, which saves waking another.
	Use func(records []Record) error
	// Idle is called once no read of the request is or will be in flight, which after a failure
	// may be later than Wait returns. It must not block.
	Idle func()

	Report

	next       int // the first Want that has not had its turn
	reading    int // parts of batches in flight
	delivering int // calls of Deliver that are not done
	err        error
	idle, over bool
	done       chan struct{}
	arrived    []delivery // for Use
	arrival    chan struct{}
}

type delivery struct {
	batch   *batch
	records []Record
}

// Report is what a request cost.
type Report struct {
	Reads, Bytes    int64
	Shared          int64     // records that came with a read already in flight
	Started, Landed time.Time // the first turn, and the last arrival
}

// Start queues a request. Wait must follow.
func (s *Scheduler) Start(r *Request) {
	r.done, r.arrival = make(chan struct{}), make(chan struct{}, 1)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.waiting[r.level()] = append(s.waiting[r.level()], r)
	s.work.Signal()
}

// Wait returns when every record has been delivered, or with the first error. From then on the
// scheduler neither reads Wants nor calls Deliver or Use, and every earlier delivery is done.
func (s *Scheduler) Wait(ctx context.Context, r *Request) (Report, error) {
	cancelled, stopped := ctx.Done(), s.stopped
	var joined []Record
	for {
		select {
		case <-r.arrival:
			joined = s.useArrived(r, joined[:0])
		case <-cancelled:
			s.Fail(r, context.Cause(ctx))
			cancelled = nil
		case <-stopped:
			s.Fail(r, ErrClosed)
			stopped = nil
		case <-r.done:
			s.mu.Lock()
			defer s.mu.Unlock()
			return r.Report, r.err
		}
	}
}

func (s *Scheduler) useArrived(r *Request, joined []Record) []Record {
	s.mu.Lock()
	arrived, err := r.arrived, r.err
	r.arrived = nil
	s.mu.Unlock()
	for _, d := range arrived {
		joined = append(joined, d.records...)
	}
	if err == nil && len(joined) > 0 {
		err = r.Use(joined)
	}
	for _, d := range arrived {
		s.delivered(d.batch, r, err)
	}
	return joined
}

// Fail ends a request early. Its reads in flight go on without it.
func (s *Scheduler) Fail(r *Request, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fail(r, err)
}

func (s *Scheduler) fail(r *Request, err error) {
	if r.over || r.err != nil {
		return
	}
	r.err = err
	s.waiting[r.level()] = slices.DeleteFunc(s.waiting[r.level()], func(other *Request) bool { return other == r })
	r.settle()
	s.wake()
}

func (r *Request) level() int {
	if r.Background {
		return background
	}
	return foreground
}

func (r *Request) settle() {
	if !r.idle && r.reading == 0 && (r.err != nil || r.next == len(r.Wants)) {
		r.idle = true
		r.Idle()
	}
	if !r.over && r.delivering == 0 && (r.err != nil || r.idle) {
		r.over = true
		close(r.done)
	}
}

func roundUp(n, multiple int64) int64 { return (n + multiple - 1) &^ (multiple - 1) }
