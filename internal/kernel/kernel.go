// Package kernel runs our GPU kernels, which all have one form: a block of threads, or a warp, for
// each row of a table. The table is in pinned memory, where the kernel reads its work and writes its
// results in place, so a run costs one launch and no copy.
package kernel

import (
	"errors"

	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/internal/view"
)

// Runner owns a stream and a table. Row has the layout of the kernel's own struct. One goroutine
// may use a Runner at a time.
type Runner[Row any] struct {
	Stream *device.Stream

	dev     *device.Device
	kernel  device.Kernel
	threads int
	table   device.Buffer
	args    []uint64
}

// New loads a kernel, and makes its table of rows. threads is the size of each block.
func New[Row any](dev *device.Device, ptx, name string, threads, rows int) (*Runner[Row], error) {
	r := &Runner[Row]{dev: dev, threads: threads}
	var err error
	if r.kernel, err = dev.Load(ptx, name); err != nil {
		return nil, err
	}
	if r.Stream, err = dev.NewStream(); err != nil {
		return nil, err
	}
	if r.table, err = dev.AllocPinned(int64(rows * view.Size[Row]())); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

// Table returns all the rows. They must be left alone while a launch is running.
func (r *Runner[Row]) Table() ([]Row, error) {
	if err := r.dev.Check(r.table); err != nil {
		return nil, err
	}
	return view.As[Row](r.table.Bytes()), nil
}

// Start launches the kernel on the rows from first up to end. The kernel's arguments are the address of
// row first, and then args.
func (r *Runner[Row]) Start(first, end int, args ...uint64) error {
	if first == end {
		return nil
	}
	r.args = append(append(r.args[:0], Address(r.table)+uint64(first*view.Size[Row]())), args...)
	if err := r.Stream.Launch(r.kernel, end-first, r.threads, r.args...); err != nil {
		// Whatever is queued must end before the caller lets go of its memory.
		return errors.Join(err, r.Stream.Wait())
	}
	return nil
}

// Run starts the first n rows, and waits for them.
func (r *Runner[Row]) Run(n int, args ...uint64) error {
	if err := r.Start(0, n, args...); err != nil {
		return err
	}
	return r.Stream.Wait()
}

// Close frees the stream and the table. A nil Runner is the host's, and has nothing to free.
func (r *Runner[Row]) Close() error {
	if r == nil {
		return nil
	}
	return errors.Join(r.Stream.Close(), r.table.Free())
}

// Address is a buffer as a kernel argument: its address, or null if it is empty.
func Address(b device.Buffer) uint64 {
	if b.Size() == 0 {
		return 0
	}
	return uint64(b.Ptr())
}
