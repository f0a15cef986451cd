package cufile

import (
	"cmp"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// pollSlice bounds one wait in libcufile, so that Cancel and Close can get a turn.
const pollSlice = 10 * time.Millisecond

// maxBatchRequest is where libcufile cuts a batched transfer short, with no error.
const maxBatchRequest = 16 << 20

// cancelGrace is how long Cancel lets transfers finish by themselves.
var cancelGrace = 100 * time.Millisecond

// Batch runs many transfers at once. It carries one submission at a time, so keep
// several batches going to keep a disk busy.
type Batch struct {
	pending atomic.Int64 // inFlight + len(done), readable without mu

	mu       sync.Mutex
	driver   *Driver // nil once closed
	handle   uintptr
	memory   []byte     // holds params outside the Go heap, as libcufile keeps them
	params   []ioParams // the cookie of params[i] is i+1
	requests []Request  // the submission, each zeroed when it finishes
	inFlight int
	held     tally
	reaped   []ioEvent
	done     []Event // finished, and not yet polled
}

// NewBatch returns a batch for up to capacity requests, from 1 to [Properties.MaxBatch].
func (d *Driver) NewBatch(capacity int) (*Batch, error) {
	return adopt(d, func() (*Batch, error) {
		if capacity < 1 || capacity > d.properties.MaxBatch {
			return nil, invalid("a batch holds 1 to %d requests, not %d", d.properties.MaxBatch, capacity)
		}
		memory, err := unix.Mmap(-1, 0, capacity*int(unsafe.Sizeof(ioParams{})), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
		if err != nil {
			return nil, fmt.Errorf("allocate a cuFile batch: %w", err)
		}
		handle, err := d.session.setUpBatch(capacity)
		if err != nil {
			_ = unix.Munmap(memory)
			return nil, err
		}
		return &Batch{
			driver:   d,
			handle:   handle,
			memory:   memory,
			params:   unsafe.Slice((*ioParams)(unsafe.Pointer(&memory[0])), capacity),
			requests: make([]Request, 0, capacity),
			reaped:   make([]ioEvent, capacity),
			done:     make([]Event, 0, capacity),
		}, nil
	})
}

// Submit starts as many of reqs, from the front, as the batch and the process's
// bounce buffers have room for, and returns how many. It never waits for room and
// does not allocate. It accepts none while the batch has requests pending, or while
// other batches hold the buffers: poll, then try again.
//
// A request has 1 byte to 16 MiB, in a buffer that is on the GPU; see also
// [Driver.MaxRequest]. After an error none of reqs is pending. But if the error is an
// [Error], libcufile may have started some, and cannot say when they end: do not
// reuse their memory soon.
func (b *Batch) Submit(reqs []Request) (accepted int, err error) {
	if b.Pending() > 0 { // without waiting for a Poll to release the lock
		return 0, nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.driver == nil {
		return 0, ErrClosed
	}
	if b.Pending() > 0 {
		return 0, nil
	}
	if err := b.admit(reqs); err != nil || len(b.requests) == 0 {
		b.forget()
		return 0, err
	}
	n := len(b.requests)
	if err := b.driver.session.submit(b.handle, b.params[:n]); err != nil {
		_ = b.driver.session.cancel(b.handle) // libcufile may have started some
		b.forget()
		return 0, err
	}
	b.inFlight = n
	b.pending.Store(int64(n))
	return n, nil
}

// admit fills the submission from reqs until the batch or a pool is full.
func (b *Batch) admit(reqs []Request) error {
	b.requests = b.requests[:0]
	for i := range min(len(reqs), len(b.params)) {
		r := &reqs[i]
		if r.Size == 0 || r.Size > maxBatchRequest {
			return invalid("request %d of the batch has %d bytes, outside 1 to %d; split it, or use ReadAt or WriteAt", i, r.Size, maxBatchRequest)
		}
		if r.Buffer != nil && !r.Buffer.onGPU {
			return invalid("request %d of the batch is not for GPU memory; use ReadAt or WriteAt", i)
		}
		if err := r.begin(); err != nil {
			return err
		}
		if free, err := b.driver.credits.take(r, &b.held); !free {
			r.end()
			return err
		}
		b.requests = append(b.requests, *r)
		b.params[i] = r.params()
		b.params[i].cookie = uintptr(i + 1)
	}
	return nil
}

// forget drops a submission that libcufile no longer has, and all that it holds.
func (b *Batch) forget() {
	for i := range b.requests {
		if r := &b.requests[i]; r.File != nil {
			r.end()
		}
	}
	clear(b.requests)
	b.requests, b.done, b.inFlight = b.requests[:0], b.done[:0], 0
	b.driver.credits.give(&b.held)
	b.pending.Store(0)
}

// Poll fills events with finished requests, in any order, and returns how many. It
// returns once it has one or wait has passed, and at once if nothing is pending.
// A failed transfer is an Event with an Err. After an error from Poll itself the
// requests are still pending: poll again, or cancel.
func (b *Batch) Poll(events []Event, wait time.Duration) (int, error) {
	for start := time.Now(); ; {
		left := max(wait, 0) - time.Since(start)
		n, err := b.pollOnce(events, min(left, pollSlice))
		if n > 0 || err != nil || left <= 0 || len(events) == 0 || b.Pending() == 0 {
			return n, err
		}
	}
}

func (b *Batch) pollOnce(events []Event, wait time.Duration) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.driver == nil {
		return 0, ErrClosed
	}
	if len(b.done) == 0 && b.inFlight > 0 {
		if err := b.reap(wait); err != nil {
			return 0, err
		}
	}
	n := copy(events, b.done)
	b.done = append(b.done[:0], b.done[n:]...)
	b.pending.Add(int64(-n))
	return n, nil
}

// reap moves requests from in flight to done.
func (b *Batch) reap(wait time.Duration) error {
	n, err := b.driver.session.reap(b.handle, b.reaped[:len(b.requests)], max(wait, 0))
	if err != nil {
		return err
	}
	for _, e := range b.reaped[:n] {
		i := e.cookie - 1
		if e.status == eventWaiting || e.status == eventPending || i >= uintptr(len(b.requests)) || b.requests[i].File == nil {
			continue // not final, or not of a request in flight
		}
		r := &b.requests[i]
		b.done = append(b.done, r.outcome(e))
		r.end()
		*r = Request{}
		b.inFlight--
	}
	// libcufile does not promise to free a bounce buffer before its whole batch is done.
	if b.inFlight == 0 {
		b.driver.credits.give(&b.held)
	}
	return nil
}

// Pending returns how many accepted requests Poll has yet to report.
func (b *Batch) Pending() int { return int(b.pending.Load()) }

// Cancel abandons the pending requests. None of them is reported, what they were to
// overwrite is undefined, and the batch can be used again. After an error they are
// still pending.
//
// libcufile cancels only as best it can, so Cancel first gives transfers 100 ms to finish. A transfer that
// is stuck on a failing disk may still land afterwards.
func (b *Batch) Cancel() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.driver == nil {
		return ErrClosed
	}
	return b.cancel()
}

func (b *Batch) cancel() error {
	for start := time.Now(); b.inFlight > 0 && time.Since(start) < cancelGrace; {
		if b.reap(pollSlice) != nil {
			break
		}
	}
	if b.inFlight > 0 {
		if err := b.driver.session.cancel(b.handle); err != nil {
			return err
		}
	}
	b.forget()
	return nil
}

// Close cancels what is pending and frees the batch. If cancelling fails, the batch
// stays open. Closing twice is harmless.
func (b *Batch) Close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	d := b.driver
	if d == nil {
		return nil
	}
	if err := b.cancel(); err != nil {
		return err
	}
	defer d.guard.leave()
	b.driver, b.params = nil, nil
	return cmp.Or(d.session.destroyBatch(b.handle), unix.Munmap(b.memory))
}
