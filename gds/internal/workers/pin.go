package workers

import (
	"errors"
	"fmt"
	"runtime"

	"github.com/gdsembed/gdsembed/internal/invalid"
	"golang.org/x/sys/unix"
)

func (p *Pool[W]) servePinned(started chan<- error) {
	unpin, err := pin(p.config.CPUs)
	if err != nil {
		started <- invalid.Errorf("cannot pin workers to CPUs %v: %w", p.config.CPUs, err)
		return
	}
	defer unpin()
	started <- nil
	for task := range p.pinned {
		task()
	}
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
		err = errors.New("the kernel granted a different set of CPUs")
	}
	if err != nil {
		unpin()
		return nil, err
	}
	return unpin, nil
}
