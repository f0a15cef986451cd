package cufile

// maxBufferSize is beyond any address space, and keeps sums of sizes from overflowing.
const maxBufferSize = 1 << 56

// Buffer is a range of memory that transfers read into and write from. It does not
// own the memory, which must stay allocated until Close succeeds.
type Buffer struct {
	guard      guard
	driver     *Driver
	base       uintptr
	size       int64
	registered bool
	onGPU      bool
}

// RegisterBuffer pins size bytes at ptr for direct transfers. They are GPU memory,
// or host memory that Go does not manage. Registering is slow and spends the GPU's
// BAR1 space, so register a buffer once and reuse it. If it is refused, with
// [StatusMappingSize] or [StatusPinningFailed], use [Driver.WrapBuffer].
func (d *Driver) RegisterBuffer(ptr uintptr, size int64) (*Buffer, error) {
	return d.newBuffer(ptr, size, true)
}

// WrapBuffer is like [Driver.RegisterBuffer] but pins nothing. libcufile then
// copies each transfer through a buffer of its own.
func (d *Driver) WrapBuffer(ptr uintptr, size int64) (*Buffer, error) {
	return d.newBuffer(ptr, size, false)
}

func (d *Driver) newBuffer(ptr uintptr, size int64, register bool) (*Buffer, error) {
	return adopt(d, func() (*Buffer, error) {
		if ptr == 0 || size <= 0 || size > maxBufferSize || ptr+uintptr(size) < ptr {
			return nil, invalid("%d bytes at address %#x are not a buffer", size, ptr)
		}
		if register {
			if err := d.session.registerBuffer(ptr, size); err != nil {
				return nil, err
			}
		}
		return &Buffer{guard: guard{open: true}, driver: d, base: ptr, size: size, registered: register, onGPU: d.session.onGPU(ptr)}, nil
	})
}

// OnGPU reports whether the buffer is GPU memory, which a [Batch] needs. Host memory
// serves [File.ReadAt] and [File.WriteAt] only: libcufile 1.15 accepts it in a batch,
// and then reports reads that brought the wrong bytes, or crashes.
func (b *Buffer) OnGPU() bool { return b.onGPU }

// Close deregisters the buffer, after which its memory may be freed. It returns
// [ErrInUse] while a transfer uses it. Closing twice is harmless.
func (b *Buffer) Close() error {
	return b.guard.close(func() error {
		defer b.driver.guard.leave()
		if !b.registered {
			return nil
		}
		return b.driver.session.deregisterBuffer(b.base)
	})
}
