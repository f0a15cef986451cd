package cpus

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"syscall"
)

// lowerBy is how much nicer a background thread is than its process. Beside a search, such a thread gets a
// quarter of a CPU, so writes still make progress on a server that searches keep busy.
const lowerBy = 5

var errClosed = errors.New("the background threads have been closed")

// Background is a few threads of low priority. The kernel favours searches over their work.
type Background struct {
	work    chan func()
	closed  <-chan struct{}
	stop    context.CancelFunc
	threads sync.WaitGroup
}

// NewBackground starts the given number of threads.
func NewBackground(threads int) *Background {
	open, stop := context.WithCancel(context.Background())
	b := &Background{work: make(chan func()), closed: open.Done(), stop: stop}
	for range threads {
		b.threads.Go(b.serve)
	}
	return b
}

func (b *Background) serve() {
	runtime.LockOSThread()
	if syscall.Gettid() == syscall.Getpid() {
		// The main thread cannot end, and its priority is shown as the process's. So hold it while another takes over.
		defer runtime.UnlockOSThread()
		var other sync.WaitGroup
		other.Go(b.serve)
		other.Wait()
		return
	}
	// The thread stays locked, so that Go ends it with this goroutine: only a privileged process may raise a priority again.
	if inverted, err := syscall.Getpriority(syscall.PRIO_PROCESS, 0); err == nil { // Linux returns 20 minus the niceness
		_ = syscall.Setpriority(syscall.PRIO_PROCESS, 0, 20-inverted+lowerBy) // if a sandbox refuses, the work is still bounded
	}
	for {
		select {
		case work := <-b.work:
			work()
		case <-b.closed:
			return
		}
	}
}

// Run waits for a free thread, and runs work on it. The context ends only that wait.
func (b *Background) Run(ctx context.Context, work func() error) error {
	done := make(chan error, 1)
	select {
	case b.work <- func() { done <- work() }:
		return <-done
	case <-ctx.Done():
		return ctx.Err()
	case <-b.closed:
		return errClosed
	}
}

// Close ends the threads, after the work that they have begun.
func (b *Background) Close() {
	b.stop()
	b.threads.Wait()
}
