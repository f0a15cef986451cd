package scheduler

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/gdsembed/gdsembed/internal/transport"
	"golang.org/x/sys/unix"
)

const (
	// pollWait bounds how long a lane with reads in flight overlooks a new request.
	pollWait = time.Millisecond
	// wakeAfter keeps one straggling read from waking its lane at every other completion.
	wakeAfter = 16
	// maxRetries is how often each read of a batch may be interrupted, on average.
	maxRetries = 4
)

// lane submits batches to one queue and polls them. Both happen on one thread, because io_uring
// completes a read on the thread that submitted it: a separate poller would only add wake-ups.
type lane struct {
	s           *Scheduler
	number      int
	queue       transport.Queue // nil after a failure, until the next batch
	batches     []*batch        // in flight, oldest first
	unsent      []transport.Read
	sent        int // reads in the queue
	completions []transport.Completion
}

func (l *lane) run(opened chan<- error) (err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	l.queue, err = l.s.config.NewQueue(l.number)
	if opened <- err; err != nil {
		return err
	}
	for {
		if len(l.unsent) == 0 {
			if b := l.s.take(len(l.batches) == 0); b != nil {
				l.adopt(b)
			} else if len(l.batches) == 0 {
				l.abandon(nil)
				return nil
			}
		}
		if len(l.batches) > 0 {
			if err := l.step(); err != nil {
				l.s.config.Log.Warn("reopening an IO queue", "cause", err)
				l.abandon(err)
			}
		}
	}
}

func (l *lane) adopt(b *batch) {
	if len(b.reads) == 0 {
		l.s.land(b, nil, false)
		return
	}
	b.results = slices.Grow(b.results[:0], len(b.reads))[:len(b.reads)]
	clear(b.results)
	b.remaining, b.retries, b.sent = len(b.reads), maxRetries*len(b.reads), time.Now()
	l.batches, l.unsent = append(l.batches, b), append(l.unsent, b.reads...)
}

// step submits what it can and collects what has finished. It waits only if it submitted nothing.
func (l *lane) step() (err error) {
	if l.queue == nil {
		if l.queue, err = l.s.config.NewQueue(l.number); err != nil {
			return err
		}
	}
	wait := pollWait
	if len(l.unsent) > 0 {
		accepted, err := l.queue.Submit(l.unsent)
		if err != nil {
			return err
		}
		if accepted > 0 {
			l.unsent, l.sent, wait = slices.Delete(l.unsent, 0, accepted), l.sent+accepted, 0
		}
	}
	want := max(min(max(l.batches[0].remaining, wakeAfter), l.sent), 1)
	if l.completions, err = l.queue.Poll(l.completions[:0], want, wait); err != nil {
		return err
	}
	for _, c := range l.completions {
		l.complete(c)
	}
	if timeout := l.s.config.Timeout; len(l.batches) > 0 && time.Since(l.batches[0].sent) > timeout {
		return fmt.Errorf("%w after %v", ErrTimeout, timeout)
	}
	return nil
}

func (l *lane) complete(c transport.Completion) {
	b, read := l.s.batches[c.Tag>>readBits], c.Tag&(1<<readBits-1)
	l.sent--
	if c.Err != nil && b.retries > 0 && (errors.Is(c.Err, unix.EINTR) || errors.Is(c.Err, unix.EAGAIN)) {
		b.retries--
		l.unsent = append(l.unsent, b.reads[read])
		return
	}
	b.results[read] = c
	if b.remaining--; b.remaining == 0 {
		l.batches = slices.DeleteFunc(l.batches, func(other *batch) bool { return other == b })
		l.s.land(b, nil, false)
	}
}

// abandon closes the queue and fails the batches in it.
func (l *lane) abandon(cause error) {
	drained := l.queue == nil || l.queue.Close()
	for _, b := range l.batches {
		l.s.land(b, cause, !drained)
	}
	l.queue, l.batches, l.unsent, l.sent = nil, nil, nil, 0
}
