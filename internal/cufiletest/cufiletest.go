// Package cufiletest stands in for libcufile and the CUDA driver in tests.
//
// The double reads and writes host memory. Like the real library it completes
// batches in parts and out of order, has bounded pools of bounce buffers, says
// nothing after a cancel, drops a log in the working directory and closes standard
// input. Where the real one would hang on an empty pool, it counts an overdraft
// and fails the call.
//
// A process has one double, so tests that set faults or read counts must not run
// in parallel, and it cannot share a process with a real CUDA driver.
package cufiletest

import (
	"embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
)

//go:embed c
var source embed.FS

// Faults are the ways in which the double can misbehave.
type Faults struct {
	RefuseFiles   bool // with status 5027, as without udev
	RefuseBuffers bool // with status 5036, as without BAR1 space
	NvidiaFS      bool // drivers opened from now report nvidia-fs for NVMe, its rules hold, and cufile.MayDMA is true
	HostMemory    bool // buffers made from now are seen as the host's; otherwise they pass for a GPU's
	TryAgain      bool // FailSubmit and FailPoll give the statuses that mean "retry later"

	// Each of these strikes once, on the Nth call or read from now. 0 is never.
	FailSubmit int // its first read goes on landing until the next Set
	FailPoll   int
	FailRead   int // with EIO
	ShortRead  int // half of the bytes arrive
	LoseRead   int // a read of a batch stays in flight until it is cancelled
}

// Counts is the double's state.
type Counts struct {
	Opens                   int // calls of cuFileDriverOpen in this process
	Files, Buffers, Batches int // open now
	InFlight                int // transfers now
	PeakInFlight            int // since Install
	Overdrafts              int // calls since Install that would have hung
	Violations              int // transfers since Install that broke the rules of nvidia-fs
}

// Double controls the stand-in.
type Double struct {
	path string
	library
}

var (
	installMu sync.Mutex
	installed *Double
)

// Install makes cufile.Open use the double for the rest of the process, and clears
// its faults when the test ends. It skips the test without cgo or a C compiler.
func Install(tb testing.TB) *Double {
	tb.Helper()
	if !haveCgo {
		tb.Skip("the cuFile double needs cgo")
	}
	installMu.Lock()
	defer installMu.Unlock()
	if installed == nil {
		if _, err := exec.LookPath("cc"); err != nil {
			tb.Skipf("the cuFile double needs a C compiler: %v", err)
		}
		d, err := build(tb.TempDir())
		if err != nil {
			tb.Fatalf("building the cuFile double: %v", err)
		}
		installed = d
	}
	d := installed
	setenv("GDSEMBED_LIBCUFILE", d.path)
	d.restart()
	d.Set(Faults{})
	tb.Cleanup(func() { d.Set(Faults{}) })
	return d
}

// build compiles and loads the double. From then on the loader knows it by its path
// and as libcuda.so.1, even after dir is removed.
func build(dir string) (*Double, error) {
	if err := os.CopyFS(dir, source); err != nil {
		return nil, err
	}
	d := &Double{path: filepath.Join(dir, "libcufile-double.so")}
	cc := exec.Command("cc", "-shared", "-fPIC", "-pthread", "-Wl,-soname,libcuda.so.1", "-o", d.path, filepath.Join(dir, "c", "double.c"))
	if out, err := cc.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("%w: %s", err, out)
	}
	return d, d.load(d.path)
}

// Set replaces the faults.
func (d *Double) Set(f Faults) {
	// A test cannot load the kernel module, so it takes cufile.MayDMA's other way to true.
	setenv("CUFILE_USE_PCIP2PDMA", fmt.Sprint(f.NvidiaFS))
	d.set(f)
}

// Counts returns the double's state.
func (d *Double) Counts() Counts { return d.counts() }

// setenv outlasts the test, as the loaded library does. It fails only on a malformed name.
func setenv(name, value string) { _ = os.Setenv(name, value) }
