package scheduler

import (
	"container/list"
	"context"
	"runtime"
	"time"

	"github.com/gdsembed/gdsembed/gds/internal/transport"
	"github.com/gdsembed/gdsembed/internal/directio"
)

const (
	foreground = iota
	background
)

// Want is one record of a request. A Want of Size 0 needs no File, and is delivered without a read.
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
	return w.Offset &^ (directio.Block - 1), roundUp(w.Offset+int64(w.Size), directio.Block)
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
	// Background requests get turns only while no foreground request is waiting.
	Background bool
	// Meanwhile, if set, runs once the reads have been started.
	Meanwhile func() error
	// Use is given all the records that have arrived since its last call. They stay in the arena
	// until it returns.
	Use func(records []Record) error
	// Idle is called once no read of the request is or will be in flight, which after a failure
	// may be later than Read returns. It must not block.
	Idle func()

	report          Report
	started, landed time.Time     // the first turn, and the last arrival
	place           *list.Element // in Scheduler.waiting
	next            int           // the first Want that has not had its turn
	batchesInFlight int           // batches that its turns have made
	reading         int           // its parts in batches in flight, including other requests' batches
	unused          int           // parts that have arrived, and that Use has not finished with
	arrived         []arrival     // the unused parts that Use has not been given yet
	err             error
	idle            bool
	changed         chan struct{} // tells its goroutine to look again
}

type arrival struct {
	batch   *batch
	records []Record
}

// Report is what a request cost.
type Report struct {
	Reads, Bytes int64
	Shared       int64         // records that came with a read already in flight
	Queue, IO    time.Duration // until the first turn, and from then to the last arrival
}

// Add counts another request's cost in.
func (r *Report) Add(other Report) {
	r.Reads += other.Reads
	r.Bytes += other.Bytes
	r.Shared += other.Shared
	r.Queue += other.Queue
	r.IO += other.IO
}

// Read returns when every record has been used, or with the first error. It calls Meanwhile and Use
// on the caller's goroutine. After it returns, the scheduler does not look at Wants.
func (s *Scheduler) Read(ctx context.Context, r *Request) (Report, error) {
	queued := time.Now()
	if l := s.start(r, queued); l != nil {
		runtime.LockOSThread() // the kernel completes the reads on the thread that submits them
		err := l.step(0)
		s.runMeanwhile(r)
		s.drive(ctx, l, err)
		runtime.UnlockOSThread()
	} else if r.Meanwhile != nil {
		runtime.Gosched() // otherwise the lane that was just woken would wait behind Meanwhile
		s.runMeanwhile(r)
	}
	s.wait(ctx, r)
	s.stateMu.Lock()
	defer s.stateMu.Unlock()
	if r.err == nil {
		r.report.Queue, r.report.IO = r.started.Sub(queued), r.landed.Sub(r.started)
	}
	return r.report, r.err
}

// start queues a request. It returns the callers' lane if the request is to drive that.
func (s *Scheduler) start(r *Request, queued time.Time) *lane {
	r.changed = make(chan struct{}, 1)
	s.stateMu.Lock()
	defer s.stateMu.Unlock()
	s.lastQueued = queued
	l := s.claimCallerLane(r)
	s.requeue(r)
	s.wake()
	return l
}

func (s *Scheduler) runMeanwhile(r *Request) {
	if r.Meanwhile == nil {
		return
	}
	if err := r.Meanwhile(); err != nil {
		s.interrupt(r, err)
	}
}

// wait uses the request's records as they arrive, until it has used all or has failed.
func (s *Scheduler) wait(ctx context.Context, r *Request) {
	var records []Record
	for over := false; !over; {
		select {
		case <-r.changed:
		case <-ctx.Done():
			s.interrupt(r, context.Cause(ctx))
		case <-s.stopped:
			s.interrupt(r, ErrClosed)
		}
		records, over = s.useArrived(r, records[:0])
	}
}

// useArrived gives the records that have arrived to Use, gathered in records' memory, and reports
// whether the request is over.
func (s *Scheduler) useArrived(r *Request, records []Record) (_ []Record, over bool) {
	s.stateMu.Lock()
	arrived, err := r.arrived, r.err
	r.arrived = nil
	s.stateMu.Unlock()
	for _, a := range arrived {
		records = append(records, a.records...)
	}
	if err == nil && len(records) > 0 {
		err = r.Use(records)
	}

	s.stateMu.Lock()
	defer s.stateMu.Unlock()
	if err != nil {
		s.fail(r, err)
	}
	for _, a := range arrived {
		r.unused--
		s.leave(a.batch)
	}
	return records, r.unused == 0 && (r.err != nil || r.idle)
}

// interrupt ends a request early. Its reads in flight go on without it.
func (s *Scheduler) interrupt(r *Request, err error) {
	s.stateMu.Lock()
	defer s.stateMu.Unlock()
	s.fail(r, err)
}

func (s *Scheduler) fail(r *Request, err error) {
	if r.err != nil {
		return
	}
	r.err = err
	s.requeue(r)
	r.checkIdle()
	r.notify()
	s.wake()
}

func (r *Request) checkIdle() {
	if !r.idle && r.reading == 0 && (r.err != nil || r.next == len(r.Wants)) {
		r.idle = true
		r.Idle()
	}
}

// notify follows any change that may end the request or give it records to use.
func (r *Request) notify() {
	select {
	case r.changed <- struct{}{}:
	default: // an earlier notice is still waiting
	}
}

func (r *Request) holdsSlots() bool { return r.reading+r.unused > 0 }

func (r *Request) priority() int {
	if r.Background {
		return background
	}
	return foreground
}

func roundUp(n, multiple int64) int64 { return (n + multiple - 1) &^ (multiple - 1) }
