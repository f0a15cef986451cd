package device

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/dustin/go-humanize"
	"github.com/gdsembed/gdsembed/internal/invalid"
	"golang.org/x/sys/unix"
)

const (
	hugePage = 2 << 20
	// headroom is how much memory a host allocation must leave available. The Go runtime ends the
	// process when the kernel refuses it memory, so our allocations have to be refused first.
	headroom = 256 << 20
)

// Alloc returns size bytes of the device's memory, with undefined contents. On the host it lies
// outside the Go heap, so it is given back by Free or Close and never by the garbage collector.
func (d *Device) Alloc(size int64) (Buffer, error) {
	return d.allocate("allocate", size, func(b *Buffer) (func() error, error) {
		if d.gpu != nil {
			ptr, err := d.gpu.alloc(size)
			b.ptr = ptr
			return func() error { return d.gpu.free(ptr) }, err
		}
		host, err := mapPages(size)
		b.host, b.ptr = host, addressOf(host)
		return func() error { return unmapPages(host) }, err
	})
}

// AllocPinned returns page-aligned host memory outside the Go heap, which direct IO can fill and
// which a GPU's kernels can read and write in place.
func (d *Device) AllocPinned(size int64) (Buffer, error) {
	return d.allocate("pin", size, func(b *Buffer) (func() error, error) {
		host, err := mapPages(size)
		if err != nil {
			return nil, err
		}
		// After a fork, a write would move a page that the child shares, from under a read in flight.
		_ = unix.Madvise(host, unix.MADV_DONTFORK)
		if size >= hugePage {
			_ = unix.Madvise(host, unix.MADV_HUGEPAGE) // a hint: fewer DMA segments and TLB misses
		}
		b.host, b.ptr = host, addressOf(host)
		if d.gpu == nil {
			return func() error { return unmapPages(host) }, nil
		}
		b.ptr, err = d.gpu.pin(host)
		if err != nil {
			return nil, errors.Join(err, unmapPages(host))
		}
		return func() error { return errors.Join(d.gpu.unpin(host), unmapPages(host)) }, nil
	})
}

func (d *Device) allocate(op string, size int64, fill func(*Buffer) (release func() error, err error)) (Buffer, error) {
	if size < 0 {
		return Buffer{}, invalid.Errorf("%v: %s: negative size %d", d, op, size)
	}
	if size == 0 {
		return Buffer{}, nil
	}
	b := Buffer{size: size}
	r, err := d.acquire(op, size, func() (func() error, error) { return fill(&b) })
	if err != nil {
		return Buffer{}, fmt.Errorf("%w (%s wanted)", err, humanize.IBytes(uint64(size)))
	}
	b.lease = &lease{dev: d, free: func() error { return d.drop(r) }}
	return b, nil
}

// mapPages asks the kernel for size bytes and the headroom together, and gives the headroom back.
// It keeps the upper part, which adjoins the last allocation, so that the kernel can merge the two
// mappings instead of running out of them.
func mapPages(size int64) ([]byte, error) {
	whole, err := unix.MmapPtr(-1, 0, nil, uintptr(size)+headroom, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if errors.Is(err, unix.ENOMEM) {
		return nil, ErrOutOfMemory
	}
	if err != nil {
		return nil, err
	}
	host := unsafe.Slice((*byte)(unsafe.Add(whole, headroom)), size)
	if err := unix.MunmapPtr(whole, headroom); err != nil {
		return nil, errors.Join(ErrOutOfMemory, unix.MunmapPtr(whole, uintptr(size)+headroom))
	}
	return host, nil
}

func unmapPages(host []byte) error {
	return unix.MunmapPtr(unsafe.Pointer(unsafe.SliceData(host)), uintptr(len(host)))
}
