package gds

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/gds/internal/cache"
	"github.com/gdsembed/gdsembed/gds/internal/gpusketch"
	"github.com/gdsembed/gdsembed/gds/internal/snapshot"
	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/store"
	"github.com/gdsembed/gdsembed/internal/store/manifest"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
	"golang.org/x/sync/semaphore"
)

// Engine serves one store on one device. It is safe for concurrent use.
//
// Its locks and turns are taken in this order, and a request that reads takes none of the first four:
//
//  1. compactionTurn, for a whole compaction or build of a sketch
//  2. writeTurn, for a commit or the start of either
//  3. the store's lock files (see package index)
//  4. the snapshot tracker's refreshTurn, for a whole refresh
//  5. prefetchTurns, for a part of a prefetch
//  6. the GPU sketch's uploadTurn, for one snapshot's upload
//  7. chooserTurns or a lane of the GPU's launcher, for sifting
//  8. a workspace, for one piece of work
//  9. the cache's locks, in the order that package cache gives
//
// The rest are held for moments, with nothing taken under them: admissionMu, the tracker's
// currentMu, the stateMu of the scheduler, of a prefetch and of the GPU sketch, and the meter's countsMu.
// The monitor's sampleMu is too, above admissionMu.
type Engine struct {
	dir     string
	options Options
	schema  atomic.Pointer[base.Schema] // nil until the first put into a store that was created empty

	runtime   *Runtime
	dev       *device.Device // the runtime's
	snapshots *snapshot.Tracker
	cache     *cache.Cache
	ownCache  *cache.Pool       // nil if cache lies in the runtime's pool
	gpuSketch *gpusketch.Keeper // nil on the host
	meter     meter
	retrainer retrainer
	monitor   monitor

	sketchIsWarm atomic.Bool

	compactionTurn, writeTurn *semaphore.Weighted

	life        context.Context // ends at Close
	endLife     context.CancelCauseFunc
	admissionMu sync.RWMutex // keeps a call from being admitted after Close has begun to wait
	calls       sync.WaitGroup
	closing     sync.Once
}

// Open starts an engine on the store in dir.
func Open(dir string, options Options) (*Engine, error) { return open(dir, options, seams{}) }

func open(dir string, options Options, seams seams) (_ *Engine, err error) {
	e := &Engine{runtime: options.Runtime, compactionTurn: semaphore.NewWeighted(1), writeTurn: semaphore.NewWeighted(1)}
	if e.runtime != nil {
		options.Logger = cmp.Or(options.Logger, e.runtime.options.Logger)
	}
	if e.options, err = options.withDefaults(); err != nil {
		return nil, err
	}
	if e.dir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	store, err := e.openStore()
	if err != nil {
		return nil, err
	}
	if err = store.CheckModel(e.options.Model); err == nil && e.runtime == nil {
		e.runtime, err = newRuntime(options, seams)
	}
	if err != nil {
		return nil, errors.Join(err, store.Close())
	}
	if err = e.start(store); err != nil {
		return nil, errors.Join(err, store.Close(), e.closeOwnRuntime())
	}
	info := e.Info()
	e.options.Logger.Info("opened", "store", e.dir, "device", info.Device, "device_reason", info.DeviceReason,
		"io", info.IO, "io_reason", info.IOReason, "direct", info.Direct)
	e.warm(manifest.TableComponent, manifest.NamesComponent)
	e.retrainIfDue(info.Store.SketchDue && !e.options.ManualRefresh)
	return e, nil
}

func (e *Engine) openStore() (*index.Store, error) {
	if e.options.Create {
		if err := store.CreateEmpty(context.Background(), vfs.FS{}, e.dir, index.BeginOptions{Wait: e.options.WriteWait, Model: e.options.Model}); err != nil {
			return nil, err
		}
	}
	return index.Open(e.dir)
}

func (e *Engine) start(store *index.Store) (err error) {
	rt := e.runtime
	if err := rt.attach(store); err != nil {
		return err
	}
	pool := rt.cache
	if e.options.OwnCache && e.options.Runtime != nil {
		pool = cache.NewPool(rt.dev, rt.pipeline.Pool, e.options.Logger)
		e.ownCache, err = pool, pool.Resize(e.options.CacheBytes)
	}
	if err == nil {
		e.snapshots, err = snapshot.NewTracker(e.dir, store, rt.transport, e.options.Logger, e.prepareFor)
	}
	if err != nil {
		return errors.Join(err, e.leaveRuntime())
	}
	e.dev, e.cache = rt.dev, pool.NewCache()
	e.learnSchema(store.Info())
	if e.dev.IsGPU() {
		e.gpuSketch = gpusketch.NewKeeper(rt.sketchGPU(), e.options.Logger)
	}
	e.life, e.endLife = context.WithCancelCause(context.Background())
	return nil
}

// Close interrupts the calls in progress and waits for their reads. Unless the engine was given a
// runtime, it then closes its own, as [Runtime.Close] describes. Closing again does nothing.
func (e *Engine) Close() (err error) {
	e.closing.Do(func() {
		e.admissionMu.Lock()
		e.endLife(ErrClosed)
		e.admissionMu.Unlock()
		e.calls.Wait()
		if e.options.Runtime == nil {
			e.runtime.stopReading()
		}
		// In a shared runtime, reads that are stuck keep their files open after this wait.
		e.snapshots.Close(e.runtime.options.ReadTimeout)
		err = errors.Join(e.cache.Close(), e.gpuSketch.Close())
		err = errors.Join(err, e.leaveRuntime(), e.closeOwnRuntime())
	})
	return err
}

func (e *Engine) leaveRuntime() (err error) {
	if e.ownCache != nil {
		err = e.ownCache.Resize(0)
	}
	e.runtime.residuals.release(e)
	e.runtime.detach()
	return err
}

func (e *Engine) closeOwnRuntime() error {
	if e.options.Runtime != nil {
		return nil
	}
	return e.runtime.Close()
}

// Device is where the engine's matrices live. It closes with the engine, unless it is shared.
func (e *Engine) Device() *device.Device { return e.dev }
