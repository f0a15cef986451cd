package server

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/sketch"
	"github.com/gdsembed/gdsembed/server/internal/failure"
	"golang.org/x/sync/semaphore"
)

// These are the weights with which to hold a collection's gate: together with others, or alone.
const shared, alone = 1, math.MaxInt32

// collection is the server's state for a name that has been used lately. Its store is opened when a request
// needs it, and closing.go closes it again.
type collection struct {
	name string
	// gate is shared by the users of the store. Whoever closes or deletes the store holds it alone.
	gate *semaphore.Weighted
	// opening is taken under the gate, to create, open or refresh the store.
	opening  *semaphore.Weighted
	manifest fs.FileInfo // the manifest file, as it was just before the store was last opened or refreshed

	// These two are kept while the store is closed.
	made   receipts
	upkeep upkeep

	// root.mu guards the rest.
	store       *servedStore // nil while it is closed
	descriptors int          // what it takes from the root's budget
	users       int          // the goroutines that hold the gate or wait for it
	lastUsed    time.Time    // zero if its store was never open
	attention   attention
	deleters    int             // the deletions that hold the gate or wait for it
	longWork    context.Context // ends when a deletion begins
	endLongWork context.CancelFunc
}

// enter holds a collection's gate until leave is called. The collection need not exist. To enter alone, as a
// deletion does, also interrupts the collection's long work.
func (r *root) enter(ctx context.Context, name string, weight int64) (_ *collection, leave func(), _ error) {
	r.mu.Lock()
	c := r.known[name]
	if c == nil {
		c = &collection{name: name, gate: semaphore.NewWeighted(alone), opening: semaphore.NewWeighted(1)}
		c.longWork, c.endLongWork = context.WithCancel(context.Background())
		r.known[name] = c
	}
	c.users++
	if weight == alone {
		c.deleters++
		c.endLongWork()
	}
	r.mu.Unlock()
	var held int64
	leave = func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		c.gate.Release(held)
		if weight == alone {
			if c.deleters--; c.deleters == 0 {
				c.longWork, c.endLongWork = context.WithCancel(context.Background())
			}
		}
		if c.users--; c.users == 0 && c.lastUsed.IsZero() {
			delete(r.known, name)
		}
	}
	if err := c.gate.Acquire(ctx, weight); err != nil {
		leave()
		return nil, nil, err
	}
	held = weight
	return c, leave, nil
}

// lease keeps a collection's store open until end is called.
type lease struct {
	*collection
	store *servedStore
	// ctx is the user's context. For long work, it also ends when the collection is to be deleted.
	ctx context.Context
	end func()
}

var errDeleting = fmt.Errorf("%w: the collection is being deleted", failure.ErrUnavailable)

// lease returns a lease on a collection's store, which it opens if necessary.
func (r *root) lease(ctx context.Context, name string, long bool) (lease, error) {
	c, leave, err := r.enter(ctx, name, shared)
	if err != nil {
		return lease{}, err
	}
	l := lease{collection: c, ctx: ctx, end: leave}
	if l.store, err = r.latest(ctx, c); err != nil {
		leave()
		return lease{}, err
	}
	if long {
		r.mu.Lock()
		defer r.mu.Unlock()
		ctx, cancel := context.WithCancelCause(ctx)
		stop := context.AfterFunc(c.longWork, func() { cancel(errDeleting) })
		l.ctx, l.end = ctx, func() {
			stop()
			cancel(nil)
			leave()
		}
	}
	return l, nil
}

// latest returns the store that is at a collection's path now. If nothing has changed, that costs two system calls.
// So each request can check for itself, and no task has to watch thousands of paths.
func (r *root) latest(ctx context.Context, c *collection) (*servedStore, error) {
	if err := c.opening.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer c.opening.Release(1)
	store := c.store // it changes only under opening, or with the gate held alone
	now, err := r.manifestOf(c.name)
	switch {
	case err != nil:
	case store == nil:
		store, err = r.openStore(ctx, c)
	case os.SameFile(now, c.manifest) && now.ModTime().Equal(c.manifest.ModTime()):
		return store, nil
	default:
		err = store.refresh()
	}
	if err != nil {
		return nil, r.explain(c.name, err)
	}
	info := store.info()
	r.mu.Lock()
	c.manifest, c.store, c.lastUsed = now, store, time.Now()
	r.count(c, max(descriptorsOf(info), r.memoryAsDescriptors(info)))
	if info.Store.SketchDue {
		c.attention = workIsLikely
	}
	r.mu.Unlock()
	for r.isShortOf(0) {
		if !r.closeOldest() {
			break
		}
	}
	return store, nil
}

func (r *root) openStore(ctx context.Context, c *collection) (*servedStore, error) {
	setAside := func(descriptors int) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.count(c, descriptors)
	}
	for r.isShortOf(newStoreDescriptors) {
		if !r.closeOldest() { // all are in use
			select {
			case <-time.After(time.Millisecond):
			case <-ctx.Done():
				return nil, fmt.Errorf("%w: it has no descriptors left to open the collection; try again", failure.ErrBusy)
			}
		}
	}
	setAside(newStoreDescriptors)
	options := r.server.options.Engine
	options.Runtime, options.ManualRetraining, options.Logger = r.runtime, true, r.server.log.With("collection", c.name)
	update := func(e *gds.Engine, ctx context.Context, fill func(*index.Writer) error) error {
		return r.inCommitTurn(ctx, func() error { return e.Update(sketch.InBackground(ctx, r.sketchThreads), fill) })
	}
	for {
		store, err := r.server.openStore(filepath.Join(r.dir, c.name), options, &c.made)
		if err == nil {
			store.commits.update = update
			return store, nil
		}
		if !errors.Is(err, syscall.EMFILE) || !r.closeOldest() {
			setAside(0)
			return nil, err
		}
	}
}

// openStores returns the open stores by name. A store may close at any time, but can still be described then.
func (r *root) openStores() map[string]*servedStore {
	r.mu.Lock()
	defer r.mu.Unlock()
	stores := map[string]*servedStore{}
	for name, c := range r.known {
		if c.store != nil {
			stores[name] = c.store
		}
	}
	return stores
}
