package device

import (
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/gdsembed/gdsembed/internal/fault"
	"github.com/gdsembed/gdsembed/internal/invalid"
)

var (
	// ErrNoGPU is returned when CUDA is asked for and the build, the driver or the machine lacks it.
	ErrNoGPU = errors.New("no usable GPU")
	// ErrOutOfMemory is returned when the device cannot supply an allocation.
	ErrOutOfMemory = errors.New("out of memory")
	// ErrClosed is returned on use of a closed device or stream, or of a freed buffer.
	ErrClosed = errors.New("already closed or freed")
	// ErrInvalid is returned for an argument that breaks a rule. It is also gds.ErrInvalid.
	ErrInvalid = invalid.Err
	// ErrFailed is returned when the driver or the operating system fails a call for another cause.
	// After some failures of a GPU, such as an illegal address, the process must restart.
	ErrFailed = errors.New("the device failed")
)

func init() {
	fault.Attach = func(d any, hook fault.Hook) { d.(*Device).faults = hook }
}

// Device is the host or one GPU. It is safe for concurrent use.
type Device struct {
	gpu      driver // nil on the host
	ordinal  int
	fallback error
	faults   fault.Hook

	// openMu is taken before ownedMu. Calls hold it shared, so Close never frees memory that a call is
	// using.
	openMu sync.RWMutex
	closed atomic.Bool

	ownedMu sync.Mutex
	owned   map[*resource]struct{}
	bytes   int64
}

// resource is something that Close must give back if its user has not.
type resource struct {
	bytes   int64
	release func() error
}

// Open opens "cpu", "cuda" (the first GPU), "cuda:N", or "auto" (also ""), which takes the first
// GPU where there is one and the host otherwise.
func Open(spec string) (*Device, error) {
	switch spec {
	case "cpu":
		return newDevice(nil, 0), nil
	case "cuda":
		return Open("cuda:0")
	case "", "auto":
		d, err := Open("cuda:0")
		if err != nil {
			d = newDevice(nil, 0)
			d.fallback = err
		}
		return d, nil
	}
	number, isCUDA := strings.CutPrefix(spec, "cuda:")
	ordinal, err := strconv.ParseUint(number, 10, 16)
	if !isCUDA || err != nil {
		return nil, invalid.Errorf("unknown device %q: use auto, cpu or cuda:N", spec)
	}
	gpu, err := openCUDA(int(ordinal))
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNoGPU, err)
	}
	return newDevice(gpu, int(ordinal)), nil
}

func newDevice(gpu driver, ordinal int) *Device {
	return &Device{gpu: gpu, ordinal: ordinal, owned: map[*resource]struct{}{}}
}

// IsGPU reports whether the device is a GPU.
func (d *Device) IsGPU() bool { return d.gpu != nil }

// Ordinal is the N of "cuda:N", and 0 on the host.
func (d *Device) Ordinal() int { return d.ordinal }

// String returns "cpu" or "cuda:N".
func (d *Device) String() string {
	if d.gpu == nil {
		return "cpu"
	}
	return "cuda:" + strconv.Itoa(d.ordinal)
}

// Model describes the hardware: a GPU's name and its driver's CUDA version, or the host's CPUs.
func (d *Device) Model() string {
	if d.gpu == nil {
		return fmt.Sprintf("%d %s CPUs", runtime.NumCPU(), runtime.GOARCH)
	}
	return d.gpu.model()
}

// Capability is a GPU's compute capability as major × 10 + minor, such as 90, and 0 on the host.
func (d *Device) Capability() int {
	if d.gpu == nil {
		return 0
	}
	return d.gpu.capability()
}

// Fallback says why "auto" took the host. It is nil in every other case.
func (d *Device) Fallback() error { return d.fallback }

// Allocated is the number of bytes allocated and not yet freed, including pinned and pooled memory.
func (d *Device) Allocated() int64 {
	d.ownedMu.Lock()
	defer d.ownedMu.Unlock()
	return d.bytes
}

// Wait returns when the GPU has finished all that this process has queued for it, on any stream of any
// library. On the host it returns at once.
func (d *Device) Wait() error {
	return d.call("wait", func() error {
		if d.gpu == nil {
			return nil
		}
		return d.gpu.wait()
	})
}

// Close frees every buffer and stream that is still open. Closing again does nothing.
func (d *Device) Close() error {
	d.openMu.Lock()
	defer d.openMu.Unlock()
	if d.closed.Swap(true) {
		return nil
	}
	d.ownedMu.Lock()
	left := slices.Collect(maps.Keys(d.owned))
	d.ownedMu.Unlock()
	var errs []error
	for _, r := range left {
		errs = append(errs, d.inContext(func() error { return d.disown(r) }))
	}
	if d.gpu != nil {
		errs = append(errs, d.gpu.close())
	}
	return errors.Join(errs...)
}

// call runs f while the device is open, and names the device and op in its error.
func (d *Device) call(op string, f func() error) error {
	d.openMu.RLock()
	defer d.openMu.RUnlock()
	err := ErrClosed
	if !d.closed.Load() {
		// The injected fault comes after the call, as the failure of asynchronous work does.
		err = d.inContext(f)
		if err == nil {
			err = d.faults.At(op)
		}
	}
	if err != nil {
		return fmt.Errorf("%v: %s: %w", d, op, classify(err))
	}
	return nil
}

// classify gives ErrFailed to an error of the driver or the operating system that has no class yet.
func classify(err error) error {
	for _, class := range []error{ErrNoGPU, ErrOutOfMemory, ErrClosed, ErrInvalid} {
		if errors.Is(err, class) {
			return err
		}
	}
	return fmt.Errorf("%w: %w", ErrFailed, err)
}

func (d *Device) inContext(f func() error) error {
	if d.gpu == nil {
		return f()
	}
	if err := d.gpu.enter(); err != nil {
		return err
	}
	defer d.gpu.leave()
	return f()
}

// acquire runs create, and remembers what it made until drop or Close.
func (d *Device) acquire(op string, bytes int64, create func() (release func() error, err error)) (*resource, error) {
	r := &resource{bytes: bytes}
	err := d.call(op, func() (err error) {
		if r.release, err = create(); err != nil {
			return err
		}
		d.ownedMu.Lock()
		defer d.ownedMu.Unlock()
		d.owned[r] = struct{}{}
		d.bytes += bytes
		return nil
	})
	if err != nil {
		return nil, errors.Join(err, d.drop(r))
	}
	return r, nil
}

// drop releases r, unless that has happened already.
func (d *Device) drop(r *resource) error {
	d.openMu.RLock()
	defer d.openMu.RUnlock()
	if d.closed.Load() {
		return nil
	}
	return d.inContext(func() error { return d.disown(r) })
}

func (d *Device) disown(r *resource) error {
	d.ownedMu.Lock()
	_, owned := d.owned[r]
	if owned {
		delete(d.owned, r)
		d.bytes -= r.bytes
	}
	d.ownedMu.Unlock()
	if !owned {
		return nil
	}
	return r.release()
}
