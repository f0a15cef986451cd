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

// heapPadding counts as live heap. Nothing touches it, so it takes no memory itself.
var heapPadding []byte

// collectGarbageLessOften lets 32 MiB more garbage gather between collections. Go collects whenever the heap has
// doubled, and a server of small stores has so little heap that it would collect many times a second. Each
// collection delays the searches beside it by milliseconds.
func collectGarbageLessOften() {
	if os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" {
		heapPadding = make([]byte, 32<<20)
	}
}
