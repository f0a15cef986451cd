package device

import (
	"errors"
	"fmt"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"
)

const (
	hostAlignment = 64
	hugePage      = 2 << 20
	// The Go runtime ends the process when the kernel refuses it memory, so host allocations of
	// this size or more are tried with mmap first.
	probeFrom = 64 << 20
)

// Alloc returns size bytes of the device's memory, with undefined contents.
func (d *Device) Alloc(size int64) (Buffer, error) {
	return d.allocate("allocate", size, func(b *Buffer) (func() error, error) {
		if d.gpu != nil {
			ptr, err := d.gpu.alloc(size)
			b.ptr = ptr
			return func() error { return d.gpu.free(ptr) }, err
		}
		var err error
		b.host, err = allocHeap(size)
		b.ptr = addressOf(b.host)
		return func() error { return nil }, err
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
		if size >= hugePage {
			_ = unix.Madvise(host, unix.MADV_HUGEPAGE) // a hint: fewer DMA segments and TLB misses
		}
		b.host, b.ptr = host, addressOf(host)
		if d.gpu == nil {
			return func() error { return unix.Munmap(host) }, nil
		}
		if b.ptr, err = d.gpu.pin(host); err != nil {
			return nil, errors.Join(err, unix.Munmap(host))
		}
		return func() error { return errors.Join(d.gpu.unpin(host), unix.Munmap(host)) }, nil
	})
}

func (d *Device) allocate(op string, size int64, fill func(*Buffer) (release func() error, err error)) (Buffer, error) {
	if size < 0 {
		return Buffer{}, fmt.Errorf("%v: %s: negative size %d", d, op, size)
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

// allocHeap takes memory from the Go heap, where a slice that outlives Free is harmless.
func allocHeap(size int64) ([]byte, error) {
	if size >= probeFrom {
		probe, err := mapPages(size)
		if err != nil {
			return nil, err
		}
		if err := unix.Munmap(probe); err != nil {
			return nil, err
		}
	}
	memory := make([]byte, size+hostAlignment)
	skip := int64(-addressOf(memory) % hostAlignment)
	return memory[skip : skip+size : skip+size], nil
}

func mapPages(size int64) ([]byte, error) {
	host, err := unix.Mmap(-1, 0, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if errors.Is(err, unix.ENOMEM) {
		return nil, ErrOutOfMemory
	}
	return host, err
}
