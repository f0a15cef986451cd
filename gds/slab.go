package gds

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/internal/cache"
	"github.com/gdsembed/gdsembed/internal/descent"
)

// slab is the cache at one size: its memory and its books. Resizing makes a new one, and the old
// one is freed when the last call that uses it ends.
type slab struct {
	e      *Engine
	memory device.Buffer
	books  *cache.Cache
	users  atomic.Int64

	// values is held shared to read cached records, and alone to tune them, so that nobody sees
	// half a change.
	values  sync.RWMutex
	stepper *descent.Stepper

	// A gradient step that nobody has waited for yet holds its records in place.
	settling  sync.Mutex
	unsettled []cache.Slot
	changed   []int64
}

func (e *Engine) newSlab(bytes int64) (s *slab, err error) {
	s = &slab{e: e, books: cache.New(bytes, e.current.info.Generation)}
	if s.memory, err = e.dev.Alloc(bytes); err != nil {
		return nil, err
	}
	if s.stepper, err = descent.New(e.dev, e.shape.CLS, e.shape.BOW); err != nil {
		return nil, errors.Join(err, s.memory.Free())
	}
	return s.retain(), nil
}

func (s *slab) retain() *slab {
	if s != nil {
		s.users.Add(1)
	}
	return s
}

func (s *slab) release() {
	if s == nil || s.users.Add(-1) > 0 {
		return
	}
	if err := errors.Join(s.stepper.Close(), s.memory.Free()); err != nil {
		s.e.options.Logger.Warn("freeing a cache", "cause", err)
	}
}

// settle waits for the last gradient step. The caller holds values.
func (s *slab) settle() error {
	s.settling.Lock()
	defer s.settling.Unlock()
	if s.unsettled == nil {
		return nil
	}
	err := s.stepper.Wait()
	if err != nil {
		s.discard(s.changed)
	}
	s.books.Release(s.unsettled, false)
	s.unsettled, s.changed = nil, nil
	return err
}

// discard drops records, and reports which were there.
func (s *slab) discard(ids []int64) []bool {
	present := s.books.Invalidate(ids)
	if slices.Contains(present, true) {
		s.e.cache.invalidated()
	}
	return present
}
