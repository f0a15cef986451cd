package server

import (
	"context"
	"errors"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/index"
)

const (
	// watchEvery is how often the server looks at the store's path, probes the store, and considers compacting it.
	watchEvery = time.Second
	// probeTimeout is long, since a probe queues for the disk like any request.
	probeTimeout = 30 * time.Second
)

// followedStore is the store that is currently at a path, at its latest commit.
type followedStore struct {
	dir     string
	options gds.Options

	refreshMu sync.Mutex // held for a whole refresh; taken before currentMu
	currentMu sync.Mutex
	current   *servedEngine
	retiring  sync.WaitGroup

	refreshFailures, swaps atomic.Int64
	lastRefreshFailed      bool // only watchPath uses it
	fault                  atomic.Pointer[error]
}

// servedEngine stays open until it has been replaced and its last user is done.
type servedEngine struct {
	*gds.Engine
	users sync.WaitGroup
}

func (e *servedEngine) done() { e.users.Done() }

func follow(dir string, options gds.Options) (f *followedStore, err error) {
	f = &followedStore{options: options, current: new(servedEngine)}
	if f.dir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	f.current.Engine, err = gds.Open(f.dir, options)
	f.options.Create = false // a path that is empty during a swap must stay empty
	return f, err
}

// use returns the current engine. Call its done afterwards.
func (f *followedStore) use() *servedEngine {
	f.currentMu.Lock()
	defer f.currentMu.Unlock()
	f.current.users.Add(1)
	return f.current
}

// info describes the current engine.
func (f *followedStore) info() gds.Info {
	e := f.use()
	defer e.done()
	return e.Info()
}

// refresh moves on to the latest commit, or to another store that has taken the path. Requests in
// progress finish where they began.
func (f *followedStore) refresh() error {
	f.refreshMu.Lock()
	defer f.refreshMu.Unlock()
	old := f.current
	if err := old.Refresh(); !errors.Is(err, gds.ErrReplaced) {
		return err
	}
	next, err := gds.Open(f.dir, f.options)
	if err != nil {
		return err
	}
	f.currentMu.Lock()
	f.current = &servedEngine{Engine: next}
	f.currentMu.Unlock()
	f.swaps.Add(1)
	f.options.Logger.Info("another store has taken the path, and is now served", "uuid", next.Info().Store.UUID)
	f.retiring.Go(func() {
		old.users.Wait()
		if err := old.Close(); err != nil {
			f.options.Logger.Warn("closing the replaced store", "cause", err)
		}
	})
	return nil
}

// watchPath notices a store that is renamed into place. Each call of an engine sees new commits by itself.
func (f *followedStore) watchPath(context.Context) {
	err := f.refresh()
	if err != nil {
		f.refreshFailures.Add(1)
	}
	if err != nil && !f.lastRefreshFailed {
		f.options.Logger.Warn("still serving an earlier commit", "cause", err)
	}
	f.lastRefreshFailed = err != nil
}

// probe checks the device and the store, for the health checks to report.
func (f *followedStore) probe(ctx context.Context) {
	e := f.use()
	defer e.done()
	patience, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	err := e.Check(patience)
	if ctx.Err() != nil {
		return
	}
	switch was := f.health(); {
	case err != nil && was == nil:
		f.options.Logger.Error("not ready", "cause", err)
	case err == nil && was != nil:
		f.options.Logger.Info("ready again")
	}
	f.fault.Store(&err)
}

// health returns what the latest probe found.
func (f *followedStore) health() error {
	if fault := f.fault.Load(); fault != nil {
		return *fault
	}
	return nil
}

// disk returns the space on the store's disk, or zeros while nothing is at the store's path.
func (f *followedStore) disk() index.Space {
	space, _ := index.DiskSpace(f.dir) // the refresh reports a missing store
	return space
}

func (f *followedStore) close() error {
	f.refreshMu.Lock()
	defer f.refreshMu.Unlock()
	f.retiring.Wait()
	return f.current.Close()
}
