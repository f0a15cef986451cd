package scheduler

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/gdsembed/gdsembed/gds/internal/transport"
	"github.com/gdsembed/gdsembed/internal/directio"
	"golang.org/x/sys/unix"
)

const (
	// pollWait bounds how long a lane with reads in flight overlooks a new request.
	pollWait = time.Millisecond
	// wakeAfter keeps one straggling read from waking its lane at every other completion.
	wakeAfter = 16

	// A read that is interrupted, or told to try again, is repeated after a pause that grows each time.
	maxRetries = 8
	retryPause = 200 * time.Microsecond

	// stuckPoll is how often a lane looks at reads that it has given up on, and closeGrace is how
	// long it goes on doing so once the scheduler has stopped.
	stuckPoll  = 10 * time.Millisecond
	closeGrace = time.Second

	pieceBits = 16 // a tag is the batch's number and then the piece's
)

// lane submits batches to one queue and polls them. Both happen on one thread, because io_uring
// completes a read on the thread that submitted it: a separate poller would only add wake-ups.
type lane struct {
	s           *Scheduler
	newQueue    func() (transport.Queue, error)
	queue       transport.Queue // nil until it is needed
	batches     []*batch        // in flight, oldest first
	unsent      []transport.Read
	pausedUntil time.Time
	completions []transport.Completion
}

// piece is the unit that a queue reads. Most reads are one piece, and a read that crosses a multiple of
// MaxRead is several. After a short read, the piece is the part that has yet to arrive.
type piece struct {
	transport.Read
	read    int32
	retries int32
}

// startLane starts a lane. If opened is not nil, the lane opens its queue at once, and sends the outcome
// on opened.
func (s *Scheduler) startLane(newQueue func() (transport.Queue, error), opened chan<- error) {
	s.lanes.Go(func() error {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		l := &lane{s: s, newQueue: newQueue}
		if opened != nil {
			err := l.openQueue()
			opened <- err
			if err != nil {
				return err
			}
		}
		if err := l.serve(); err != nil {
			// This thread stays with the reads that it submitted, and a new lane takes its place.
			l.giveUp(err)
			s.startLane(newQueue, nil)
			l.drain()
		}
		l.closeQueue()
		return nil
	})
}

// serve reads batches until the scheduler stops or the queue fails.
func (l *lane) serve() error {
	for {
		if len(l.unsent) == 0 {
			b := l.s.take(len(l.batches) == 0)
			if b != nil {
				l.adopt(b)
			} else if len(l.batches) == 0 {
				return nil
			}
		}
		if err := l.step(pollWait); err != nil {
			return err
		}
	}
}

func (l *lane) openQueue() error {
	queue, err := l.newQueue()
	if err == nil {
		l.queue = queue
	}
	return err
}

func (l *lane) closeQueue() {
	if l.queue != nil {
		l.queue.Close()
		l.queue = nil
	}
}

// adopt takes a batch on, and cuts its reads wherever they cross a multiple of MaxRead in the arena.
func (l *lane) adopt(b *batch) {
	results, pieces, most := slices.Grow(b.results[:0], len(b.reads))[:len(b.reads)], b.pieces[:0], l.s.config.MaxRead
	clear(results)
	for i := range b.reads {
		read := &b.reads[i]
		results[i].bytes = read.Size
		for done := int32(0); done < read.Size; {
			// Filled in place, which is several times faster than a copy, and the disk is waiting.
			number := len(pieces)
			pieces = slices.Grow(pieces, 1)[:number+1]
			p := &pieces[number]
			p.File, p.Offset, p.At, p.Size = read.File, read.Offset+int64(done), read.At+int64(done), read.Size-done
			p.Tag, p.read, p.retries = b.number<<pieceBits|uint32(number), int32(i), 0
			if p.At+int64(p.Size) > most { // most reads are spared the division
				p.Size = int32(min(int64(p.Size), most-p.At%most))
			}
			done += p.Size
		}
	}
	unsent := l.unsent
	for i := range pieces {
		unsent = append(unsent, pieces[i].Read)
	}
	b.results, b.pieces, l.unsent = results, pieces, unsent
	b.remaining, b.sent = len(b.pieces), time.Now()
	l.batches = append(l.batches, b)
}

func advance(r *transport.Read, bytes int32) {
	r.Offset += int64(bytes)
	r.At += int64(bytes)
	r.Size -= bytes
}

// step submits what it can and collects what has finished. It waits only if it submitted nothing.
func (l *lane) step(wait time.Duration) error {
	if l.queue == nil {
		if err := l.openQueue(); err != nil {
			return err
		}
	}
	if len(l.unsent) > 0 && time.Now().After(l.pausedUntil) {
		accepted, err := l.queue.Submit(l.unsent)
		l.unsent = slices.Delete(l.unsent, 0, accepted)
		if err != nil {
			return err
		}
		if accepted > 0 {
			wait = 0
		}
	}
	if err := l.poll(wait); err != nil {
		return err
	}
	if timeout := l.s.config.Timeout; len(l.batches) > 0 && time.Since(l.batches[0].sent) > timeout {
		return fmt.Errorf("%w after %v", ErrTimeout, timeout)
	}
	return nil
}

// poll takes completions, and lands the batches that have no reads left.
func (l *lane) poll(wait time.Duration) (err error) {
	if oldest := l.batches[0]; oldest.remaining > 0 {
		want := max(min(max(oldest.remaining, wakeAfter), l.queue.Pending()), 1)
		l.completions, err = l.queue.Poll(l.completions[:0], want, wait)
		for _, c := range l.completions {
			l.complete(c)
		}
	}
	l.batches = slices.DeleteFunc(l.batches, func(b *batch) bool {
		if b.remaining > 0 {
			return false
		}
		l.s.land(b)
		return true
	})
	return err
}

// complete sends the rest of a piece again if that may help, and otherwise ends it.
func (l *lane) complete(c transport.Completion) {
	b := l.s.batches[c.Tag>>pieceBits]
	p := &b.pieces[c.Tag&(1<<pieceBits-1)]
	b.mayStillLand = b.mayStillLand || c.MayStillLand
	if !b.abandoned && l.prepareRetry(p, c) {
		l.unsent = append(l.unsent, p.Read)
		return
	}
	advance(&p.Read, c.Bytes)
	b.endPiece(p, c.Err)
	b.remaining--
}

// prepareRetry reports whether a piece that failed or stopped short should be sent again, and moves
// it past what has arrived.
func (l *lane) prepareRetry(p *piece, c transport.Completion) bool {
	endOfFile := c.Bytes == 0 || p.Offset+int64(c.Bytes) >= p.File.Size
	if c.Err == nil && (c.Bytes == p.Size || endOfFile) || c.Err != nil && !temporary(c.Err) {
		return false
	}
	progress := c.Bytes
	if p.File.Direct {
		progress &^= directio.Block - 1
	}
	if progress > 0 {
		advance(&p.Read, progress)
		return true
	}
	if p.retries == maxRetries {
		return false
	}
	l.pausedUntil = time.Now().Add(retryPause << p.retries)
	p.retries++
	return true
}

// temporary reports whether a read may succeed next time. EBUSY is from nvidia-fs, while an earlier
// read is still landing in the buffer. ECANCELED is from io_uring, when the submitting thread has exited.
func temporary(err error) bool {
	return errors.Is(err, unix.EINTR) || errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EBUSY) || errors.Is(err, unix.ECANCELED)
}

// giveUp fails the lane's batches, and sends no more of their reads.
func (l *lane) giveUp(cause error) {
	l.s.config.Log.Warn("giving up on an IO queue", "cause", cause)
	for _, read := range l.unsent {
		l.s.batches[read.Tag>>pieceBits].remaining--
	}
	l.unsent = l.unsent[:0]
	for _, b := range l.batches {
		b.abandoned = true
		for i := range b.pieces {
			b.endPiece(&b.pieces[i], nil)
		}
		l.s.giveUp(b, cause)
	}
}

// drain waits for the reads that were given up on, so that their slots return as they end. Then it
// closes the queue. Once the scheduler has stopped, it waits only a little longer.
func (l *lane) drain() {
	pending := func() bool { return l.queue != nil && l.queue.Pending() > 0 }
	for lastWanted := time.Now(); len(l.batches) > 0 && pending() && time.Since(lastWanted) < closeGrace; {
		if l.poll(stuckPoll) != nil {
			time.Sleep(stuckPoll)
		}
		if !l.s.isStopped() {
			lastWanted = time.Now()
		}
	}
	if pending() {
		l.s.stateMu.Lock()
		l.s.undrained = true
		l.s.stateMu.Unlock()
	}
	l.closeQueue()
	for _, b := range l.batches {
		l.s.land(b)
	}
	l.batches = nil
}
