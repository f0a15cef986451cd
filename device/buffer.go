package device

import (
	"fmt"
	"sync/atomic"
	"unsafe"

	"github.com/gdsembed/gdsembed/internal/invalid"
)

// Buffer is a range of memory on a device. It is a small value: copies and slices of it share
// the memory, and all of them become invalid when one is freed. The zero Buffer is empty.
type Buffer struct {
	lease *lease
	ptr   uintptr
	size  int64
	host  []byte // nil where the host cannot address the memory
}

// lease is one user's hold on memory. A pool hands the same memory out under a new lease, so a
// stale Buffer cannot reach its next user's data.
type lease struct {
	dev   *Device      // nil for the caller's own host memory
	free  func() error // nil for the caller's own memory
	ended atomic.Bool
}

// HostBuffer wraps the caller's host memory, for use with the "cpu" device.
func HostBuffer(memory []byte) Buffer {
	return Buffer{&lease{}, addressOf(memory), int64(len(memory)), memory}
}

// Wrap wraps size bytes of GPU memory that the caller allocated, with any library, and still
// owns. It fails unless the range lies in memory that CUDA knows on this GPU.
func (d *Device) Wrap(ptr uintptr, size int64) (Buffer, error) {
	err := d.call("wrap", func() error {
		switch {
		case d.gpu == nil:
			return invalid.Errorf("wrap host memory with HostBuffer")
		case size < 0:
			return invalid.Errorf("negative size %d", size)
		case size == 0:
			return nil
		}
		return d.gpu.checkRange(ptr, size)
	})
	if err != nil {
		return Buffer{}, err
	}
	return Buffer{&lease{dev: d}, ptr, size, nil}, nil
}

// Size is the buffer's length in bytes.
func (b Buffer) Size() int64 { return b.size }

// Ptr is the buffer's address on its device, for passing to other libraries.
func (b Buffer) Ptr() uintptr { return b.ptr }

// Bytes returns the memory itself for host and pinned buffers. It is nil for GPU memory and
// after Free. Do not keep the slice beyond Free or the device's Close.
func (b Buffer) Bytes() []byte {
	if b.freed() {
		return nil
	}
	return b.host
}

// Slice returns size bytes of b, from offset on.
func (b Buffer) Slice(offset, size int64) (Buffer, error) {
	if offset < 0 || size < 0 || size > b.size-offset {
		return Buffer{}, invalid.Errorf("%d bytes at offset %d do not fit a buffer of %d", size, offset, b.size)
	}
	b.ptr += uintptr(offset)
	b.size = size
	if b.host != nil {
		b.host = b.host[offset : offset+size : offset+size]
	}
	return b, nil
}

// Upload copies src to the start of the buffer, and returns when it has arrived.
func (b Buffer) Upload(src []byte) error {
	return b.transfer("upload", len(src), func() error {
		if b.host == nil {
			return b.lease.dev.gpu.upload(b.ptr, src)
		}
		copy(b.host, src)
		return nil
	})
}

// Download fills dst from the start of the buffer.
func (b Buffer) Download(dst []byte) error {
	return b.transfer("download", len(dst), func() error {
		if b.host == nil {
			return b.lease.dev.gpu.download(dst, b.ptr)
		}
		copy(dst, b.host)
		return nil
	})
}

func (b Buffer) transfer(op string, size int, move func() error) error {
	switch {
	case b.freed():
		return fmt.Errorf("%s: buffer %w", op, ErrClosed)
	case int64(size) > b.size:
		return invalid.Errorf("%s of %d bytes: the buffer holds %d", op, size, b.size)
	case size == 0:
		return nil
	case b.lease.dev == nil:
		return move()
	}
	return b.lease.dev.call(op, move)
}

// Free gives the memory back. Wrapped memory stays the caller's. Freeing again does nothing.
func (b Buffer) Free() error {
	if b.lease == nil || b.lease.ended.Swap(true) || b.lease.free == nil {
		return nil
	}
	return b.lease.free()
}

func (b Buffer) freed() bool {
	return b.lease != nil && (b.lease.ended.Load() || b.lease.dev != nil && b.lease.dev.closed.Load())
}

// Check returns an error unless work on d can use b: it must not be freed, and must lie in d's
// memory. Two Devices opened on the same GPU share their memory.
func (d *Device) Check(b Buffer) error {
	switch {
	case b.freed():
		return fmt.Errorf("buffer %w", ErrClosed)
	case b.size == 0, d.gpu == nil && b.host != nil:
		return nil
	}
	home := b.lease.dev
	if home == nil || home.gpu == nil {
		return invalid.Errorf("the buffer is in host memory, but the work runs on %v", d)
	}
	if d.gpu == nil || home.ordinal != d.ordinal {
		return invalid.Errorf("the buffer is on %v, but the work runs on %v", home, d)
	}
	return nil
}

func addressOf(memory []byte) uintptr {
	return uintptr(unsafe.Pointer(unsafe.SliceData(memory)))
}
