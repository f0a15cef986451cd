package device

import (
	"errors"
	"math/bits"
	"slices"
	"sync"
	"sync/atomic"
)

// maxIdle bounds the number of buffers in a pool, which Alloc searches one by one.
const maxIdle = 1024

// Pool keeps freed buffers for reuse, because allocating GPU memory takes longer than a cached
// query and freeing it stalls the whole GPU. It is safe for concurrent use.
type Pool struct {
	dev    *Device
	limit  int64
	closed atomic.Bool

	idleMu sync.Mutex
	idle   []Buffer // oldest first
	bytes  int64
}

// NewPool returns a pool that keeps at most limit idle bytes. With 0 it keeps none.
func (d *Device) NewPool(limit int64) *Pool { return &Pool{dev: d, limit: limit} }

// Alloc is like [Device.Alloc], but the buffer's Free returns it to the pool.
func (p *Pool) Alloc(size int64) (Buffer, error) {
	if size <= 0 || size > p.limit || p.dev.closed.Load() {
		return p.allocFresh(size)
	}
	class := sizeClass(size)
	whole, found := p.take(class)
	if !found {
		var err error
		if whole, err = p.allocFresh(class); err != nil {
			return Buffer{}, err
		}
	}
	b, err := whole.Slice(0, size)
	b.lease = &lease{dev: p.dev, free: func() error { return p.put(whole) }}
	return b, err
}

// Idle is the number of bytes that the pool holds for reuse.
func (p *Pool) Idle() int64 {
	p.idleMu.Lock()
	defer p.idleMu.Unlock()
	return p.bytes
}

// Close frees the buffers that the pool holds for reuse, and makes it keep no more.
func (p *Pool) Close() error {
	p.closed.Store(true)
	return p.trim(0)
}

func (p *Pool) allocFresh(size int64) (Buffer, error) {
	b, err := p.dev.Alloc(size)
	if errors.Is(err, ErrOutOfMemory) && p.Idle() > 0 && p.trim(0) == nil {
		return p.dev.Alloc(size)
	}
	return b, err
}

// take finds the most recently used buffer that has at least size bytes, and at most twice size.
func (p *Pool) take(size int64) (Buffer, bool) {
	p.idleMu.Lock()
	defer p.idleMu.Unlock()
	for i, b := range slices.Backward(p.idle) {
		if size <= b.size && b.size/2 <= size {
			p.idle = slices.Delete(p.idle, i, i+1)
			p.bytes -= b.size
			return b, true
		}
	}
	return Buffer{}, false
}

func (p *Pool) put(b Buffer) error {
	p.idleMu.Lock()
	p.idle = append(p.idle, b)
	p.bytes += b.size
	p.idleMu.Unlock()
	if p.closed.Load() {
		return p.trim(0)
	}
	return p.trim(p.limit)
}

func (p *Pool) trim(limit int64) error {
	p.idleMu.Lock()
	var excess []Buffer
	for len(excess) < len(p.idle) && (p.bytes > limit || len(p.idle)-len(excess) > maxIdle) {
		oldest := p.idle[len(excess)]
		excess = append(excess, oldest)
		p.bytes -= oldest.size
	}
	p.idle = slices.Delete(p.idle, 0, len(excess))
	p.idleMu.Unlock()
	var err error
	for _, b := range excess {
		err = errors.Join(err, b.Free())
	}
	return err
}

// sizeClass rounds up by at most a quarter, so that requests of about one size share buffers.
func sizeClass(size int64) int64 {
	step := int64(1) << max(bits.Len64(uint64(size))-3, 8)
	return (size + step - 1) &^ (step - 1)
}
