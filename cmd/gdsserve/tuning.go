package main

import (
	"os"
	"runtime"
)

// addSpareThreads lets Go run a few more goroutines at once than there are CPUs, so that the kernel shares the
// CPUs among them. Go lets a goroutine run for 10 to 20 ms, and a search would wait that long, several times over,
// behind a large put and a retraining. The kernel runs a thread that has just woken much sooner.
//
// Under a cgroup's CPU quota, more threads would use up the quota early and then all be stopped.
func addSpareThreads() {
	const spare = 6
	if hasQuota := runtime.GOMAXPROCS(0) < runtime.NumCPU(); !hasQuota && os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(runtime.NumCPU() + spare)
	}
}

// heapPadding returns bytes that count as live heap, so that 32 MiB more garbage gathers between collections. Nothing
// touches them, so they take no memory themselves. Go collects whenever the heap has doubled, and a server of small
// stores would otherwise collect many times a second. Each collection delays the searches beside it by milliseconds.
func heapPadding() []byte {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return nil
	}
	return make([]byte, 32<<20)
}
