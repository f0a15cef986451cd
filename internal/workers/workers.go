// Package workers runs tasks on a fixed set of goroutines, each task with a workspace to itself.
package workers

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// Available is the number of CPUs that the process may use. GOMAXPROCS follows the cgroup's
// quota unless the program sets it, and NumCPU is the affinity mask.
func Available() int { return min(runtime.GOMAXPROCS(0), runtime.NumCPU()) }

// Config says where tasks run.
type Config struct {
	// CPUs, if set, are the only processors that workers run on.
	CPUs []int
	// Executor, if set, is handed each task and runs it wherever it likes.
	Executor func(task func())
	// Patience is how long Executor may leave a task unstarted before its worker runs it.
	Patience time.Duration
	// Backlog is the most tasks that can wait without Go blocking.
	Backlog int
}

// Pool has one worker for each workspace.
type Pool[W any] struct {
	config  Config
	tasks   chan func(W)
	spaces  chan W
	running sync.WaitGroup
}

// Start starts the workers, or says why they cannot be pinned.
func Start[W any](spaces []W, c Config) (*Pool[W], error) {
	if len(c.CPUs) > 0 && c.Executor != nil {
		return nil, errors.New("give either CPUs to pin workers to or an executor, not both")
	}
	p := &Pool[W]{config: c, tasks: make(chan func(W), c.Backlog), spaces: make(chan W, len(spaces))}
	started := make(chan error)
	var err error
	for _, w := range spaces {
		p.spaces <- w
		p.running.Go(func() { p.work(started) })
		if failure := <-started; failure != nil {
			err = failure
		}
	}
	if err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

// Go queues a task for a worker.
func (p *Pool[W]) Go(task func(W)) { p.tasks <- task }

// Do runs a task on the calling goroutine, as soon as a workspace is free.
func (p *Pool[W]) Do(task func(W)) {
	w := <-p.spaces
	defer func() { p.spaces <- w }()
	task(w)
}

// Close runs the queued tasks and stops the workers.
func (p *Pool[W]) Close() {
	close(p.tasks)
	p.running.Wait()
}

func (p *Pool[W]) work(started chan<- error) {
	if len(p.config.CPUs) > 0 {
		unpin, err := pin(p.config.CPUs)
		if err != nil {
			started <- fmt.Errorf("cannot pin workers to CPUs %v: %w", p.config.CPUs, err)
			return
		}
		defer unpin()
	}
	started <- nil
	for task := range p.tasks {
		if p.config.Executor == nil {
			p.Do(task)
		} else {
			p.delegate(task)
		}
	}
}

// delegate hands a task to the executor, and waits until it has run. An executor that has been
// shut down, or whose threads all wait for this very task, must not hang the engine.
func (p *Pool[W]) delegate(task func(W)) {
	var claimed atomic.Bool
	done := make(chan struct{})
	once := func() {
		if !claimed.Swap(true) {
			defer close(done)
			p.Do(task)
		}
	}
	rescue := time.AfterFunc(p.config.Patience, once)
	defer rescue.Stop()
	go p.config.Executor(once)
	<-done
}

// pin ties the calling goroutine to a thread, and the thread to cpus.
func pin(cpus []int) (unpin func(), err error) {
	runtime.LockOSThread()
	var before, want, got unix.CPUSet
	if err := unix.SchedGetaffinity(0, &before); err != nil {
		runtime.UnlockOSThread()
		return nil, err
	}
	unpin = func() {
		// A thread that cannot be restored stays locked, and so ends with its goroutine.
		if unix.SchedSetaffinity(0, &before) == nil {
			runtime.UnlockOSThread()
		}
	}
	for _, cpu := range cpus {
		if cpu < 0 || !before.IsSet(cpu) {
			unpin()
			return nil, fmt.Errorf("CPU %d is not among the %d that the process may use", cpu, before.Count())
		}
		want.Set(cpu)
	}
	if err = errors.Join(unix.SchedSetaffinity(0, &want), unix.SchedGetaffinity(0, &got)); err == nil && got != want {
		err = errors.New("the kernel granted a different set")
	}
	if err != nil {
		unpin()
		return nil, err
	}
	return unpin, nil
}
