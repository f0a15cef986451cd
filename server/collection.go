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

const (
	// idleAfter is how long an unused collection stays open. It outlasts wire.KeyWindow, since the receipts go then too.
	idleAfter = 5 * time.Minute
	// mostDescriptors caps the process's limit. Each segment also maps several files, and Linux allows 65,530 mappings.
	mostDescriptors = 1 << 15
	// These are about the descriptors of a commit in progress, and of a store that has not been opened yet.
	commitDescriptors, newStoreDescriptors = 16, 8
	// centroidShare is the share of the process's memory that the centroids of open collections may take.
	centroidShare = 0.2
	// closingPatience is how long a request waits for another collection to close, whose disk may be stuck.
	closingPatience = 50 * time.Millisecond
)

// The ways to hold a collection's gate.
const shared, alone = 1, math.MaxInt32

// collection is what the server knows of a name that was used lately. Its store opens and closes as needed.
type collection struct {
	name string
	// gate is shared by the users of the store. Whoever closes or deletes the store holds it alone.
	gate *semaphore.Weighted
	// opening is taken under the gate, to create, open or refresh the store.
	opening  *semaphore.Weighted
	manifest fs.FileInfo // as it was before the store was last opened or refreshed

	// These two outlast the open store.
	made   receipts
	upkeep upkeep

	// root.mu guards the rest.
	store       *servedStore // nil while it is closed
	descriptors int          // that are counted for it
	users       int          // that hold the gate or wait for it
	lastUsed    time.Time    // zero if its store was never open
	attention   attention
	deleters    int
	longWork    context.Context // ends when a deletion begins
	endLongWork context.CancelFunc
}

// enter takes a collection's gate, until leave. The collection need not exist.
func (r *root) enter(ctx context.Context, name string, weight int64) (_ *collection, leave func(), _ error) {
	r.mu.Lock()
	c := r.known[name]
	if c == nil {
		c = &collection{name: name, gate: semaphore.NewWeighted(alone), opening: semaphore.NewWeighted(1)}
		c.longWork, c.endLongWork = context.WithCancel(context.Background())
		c.upkeep.compaction.server, r.known[name] = r.server, c
	}
	if c.users++; weight == alone {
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

// lease is the use of a collection's open store. Call end afterwards.
type lease struct {
	*collection
	store *servedStore
	// ctx is the user's context. For long work, it also ends when the collection is to be deleted.
	ctx context.Context
	end func()
}

var errDeleting = fmt.Errorf("%w: the collection is being deleted", failure.ErrUnavailable)

// lease opens a collection if it is closed.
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

// latest returns the store that has a collection's path now. That costs two system calls if nothing has changed,
// so no task has to watch thousands of paths.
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
	e := store.use()
	info := e.Info()
	e.done()
	r.mu.Lock()
	c.manifest, c.store, c.lastUsed = now, store, time.Now()
	if r.count(c, max(descriptorsOf(info), r.memoryAsDescriptors(info))); info.Store.SketchDue {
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

// descriptorsOf counts an engine's files: its manifest, and each data file for the store and for the transport.
func descriptorsOf(info gds.Info) int {
	if info.Direct {
		return 1 + 2*info.Store.Segments
	}
	return 1 + (1+info.Queues)*info.Store.Segments
}

// memoryAsDescriptors expresses the memory of an engine's centroids in descriptors, so that one budget bounds both.
func (r *root) memoryAsDescriptors(info gds.Info) int {
	bytes := info.Store.Sketch.Centroids * info.Store.Shape.BOW
	return min(int(float64(bytes)/r.centroidMemory*float64(r.mostDescriptors)), r.mostDescriptors/2)
}

// count is called under mu.
func (r *root) count(c *collection, descriptors int) {
	r.descriptors, c.descriptors = r.descriptors+descriptors-c.descriptors, descriptors
}

func (r *root) isShortOf(descriptors int) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.descriptors+descriptors > r.mostDescriptors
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
		return r.inCommitTurn(ctx, func() error { return e.Update(sketch.WithTurns(ctx, r.sketchTurns), fill) })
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

// closeOldest closes the collection that has been unused for the longest, and reports whether there was any.
func (r *root) closeOldest() bool {
	r.mu.Lock()
	var oldest *collection
	for _, c := range r.known {
		if c.users == 0 && c.store != nil && (oldest == nil || c.lastUsed.Before(oldest.lastUsed)) {
			oldest = c
		}
	}
	if oldest == nil {
		r.mu.Unlock()
		return false
	}
	closed := r.beginClosing(oldest)
	r.mu.Unlock()
	select {
	case <-closed:
	case <-time.After(closingPatience):
	}
	return true
}

// closeIdle closes the collections that have been unused for a time, and forgets those that are closed already.
func (r *root) closeIdle(unusedFor time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for name, c := range r.known {
		switch {
		case c.users > 0 || time.Since(c.lastUsed) < unusedFor:
		case c.store != nil:
			r.beginClosing(c)
		case c.attention != workIsLikely:
			delete(r.known, name)
		}
	}
}

// beginClosing is called under mu, for a collection without users.
func (r *root) beginClosing(c *collection) (closed chan struct{}) {
	closed = make(chan struct{})
	c.users++
	c.gate.TryAcquire(alone) // it is free, since it has no users
	r.count(c, 0)
	r.closing.Go(func() {
		r.closeStore(c)
		r.mu.Lock()
		defer r.mu.Unlock()
		c.gate.Release(alone)
		c.users--
		close(closed)
	})
	return closed
}

// closeStore is called with the collection's gate held alone.
func (r *root) closeStore(c *collection) {
	r.mu.Lock()
	store := c.store
	c.store = nil
	r.count(c, 0)
	r.mu.Unlock()
	if store == nil {
		return
	}
	if err := store.close(); err != nil {
		store.options.Logger.Warn("closing the collection", "cause", err)
	}
}

// openStores returns the open stores by name. They may close at any time, after which they can still be described.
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
