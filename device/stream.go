package device

import (
	"fmt"
	"sync/atomic"

	"github.com/gdsembed/gdsembed/internal/invalid"
)

// Kernel is a GPU function, valid until its device closes.
type Kernel struct {
	dev      *Device
	function any
}

// Load returns the kernel called name in a PTX module. A device compiles each module once.
func (d *Device) Load(ptx, name string) (Kernel, error) {
	k := Kernel{dev: d}
	err := d.call("load", func() (err error) {
		if d.gpu == nil {
			return ErrNoGPU
		}
		k.function, err = d.gpu.load(ptx, name)
		return err
	})
	if err != nil {
		return Kernel{}, fmt.Errorf("kernel %s: %w", name, err)
	}
	return k, nil
}

// Stream is a queue of GPU work that runs in order, and is not ordered against any other stream.
// One goroutine may use it at a time.
type Stream struct {
	dev    *Device
	raw    driverStream
	held   *resource
	closed atomic.Bool
}

// NewStream makes a stream. The host has none, and returns [ErrNoGPU].
func (d *Device) NewStream() (*Stream, error) {
	s := &Stream{dev: d}
	var err error
	s.held, err = d.acquire("create stream", 0, func() (release func() error, err error) {
		if d.gpu == nil {
			return nil, ErrNoGPU
		}
		if s.raw, err = d.gpu.newStream(); err != nil {
			return nil, err
		}
		return s.raw.close, nil
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}

// Launch queues k on a one-dimensional grid. Each of the kernel's parameters is 8 bytes wide.
func (s *Stream) Launch(k Kernel, blocks, threads int, args ...uint64) error {
	if k.dev != s.dev {
		return invalid.Errorf("%v: launch: the kernel was not loaded on this device", s.dev)
	}
	return s.call("launch", func() error { return s.raw.launch(k.function, blocks, threads, args) })
}

// Copy queues a copy of src to the start of dst.
func (s *Stream) Copy(dst, src Buffer) error {
	return s.call("copy", func() error {
		if src.size > dst.size {
			return invalid.Errorf("%d bytes do not fit a buffer of %d", src.size, dst.size)
		}
		if err := s.dev.Check(dst); err != nil {
			return err
		}
		if err := s.dev.Check(src); err != nil {
			return err
		}
		return s.raw.copy(dst.ptr, src.ptr, src.size)
	})
}

// Wait returns when all queued work has finished.
func (s *Stream) Wait() error { return s.call("wait", s.raw.wait) }

// Close waits for queued work and destroys the stream. Closing again does nothing.
func (s *Stream) Close() error {
	s.closed.Store(true)
	return s.dev.drop(s.held)
}

func (s *Stream) call(op string, f func() error) error {
	if s.closed.Load() {
		return fmt.Errorf("%v: %s: stream %w", s.dev, op, ErrClosed)
	}
	return s.dev.call(op, f)
}
