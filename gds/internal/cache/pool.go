package cache

import (
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/gdsembed/gdsembed/device"
)

// Pool is the memory that the caches of several stores share, with one order of eviction for all their
// records. It is safe for concurrent use. A pool of size 0 admits nothing.
type Pool struct {
	dev     *device.Device
	staging *device.Pool
	log     *slog.Logger

	slabMu     sync.Mutex // guards the next two
	slab       *slab      // nil at size 0
	autoBypass bool

	tenants        atomic.Uint32
	resizes, edits atomic.Uint64
}

// slab is the pool at one size. Resizing makes a new slab, and the old slab is freed when the last view of
// it closes.
type slab struct {
	memory    device.Buffer
	directory *directory
	users     atomic.Int64
}

// NewPool returns a pool of size 0. Tuned values pass through the staging memory.
func NewPool(dev *device.Device, staging *device.Pool, log *slog.Logger) *Pool {
	return &Pool{dev: dev, staging: staging, log: log, autoBypass: true}
}

// Resize empties the pool and gives it a new size. If that fails, the pool stays as it was.
func (p *Pool) Resize(bytes int64) error {
	var next *slab
	if bytes > 0 {
		memory, err := p.dev.Alloc(bytes)
		if err != nil {
			return err
		}
		next = &slab{memory: memory, directory: newDirectory(bytes, &p.edits)}
		next.users.Store(1)
	}
	p.slabMu.Lock()
	old := p.slab
	p.slab = next
	if next != nil {
		next.directory.resetBypass(p.autoBypass)
	}
	p.slabMu.Unlock()
	if old != nil {
		p.resizes.Add(1)
		p.edits.Add(1)
		p.release(old)
	}
	return nil
}

func (p *Pool) release(s *slab) {
	if s.users.Add(-1) > 0 {
		return
	}
	if err := s.memory.Free(); err != nil {
		p.log.Warn("freeing a cache", "cause", err)
	}
}

// SetAutoBypass allows or forbids future bypasses, and ends any current bypass.
func (p *Pool) SetAutoBypass(on bool) {
	p.slabMu.Lock()
	p.autoBypass = on
	p.slabMu.Unlock()
	p.ResetBypass()
}

// ResetBypass ends a bypass, and forgets the hit rate that led to it.
func (p *Pool) ResetBypass() {
	p.slabMu.Lock()
	defer p.slabMu.Unlock()
	if p.slab != nil {
		p.slab.directory.resetBypass(p.autoBypass)
	}
}

// Edits rises whenever a document's values change without a commit: when they are tuned, and when tuned
// records leave the cache.
func (p *Pool) Edits() uint64 { return p.edits.Load() }
