package gds

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	"github.com/gdsembed/gdsembed/cufile"
	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/gds/internal/cache"
	"github.com/gdsembed/gdsembed/gds/internal/fetch"
	"github.com/gdsembed/gdsembed/gds/internal/gpusketch"
	"github.com/gdsembed/gdsembed/gds/internal/scheduler"
	"github.com/gdsembed/gdsembed/gds/internal/snapshot"
	"github.com/gdsembed/gdsembed/gds/internal/transport"
	"github.com/gdsembed/gdsembed/gds/internal/workers"
	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/codec"
	"github.com/gdsembed/gdsembed/internal/fault"
	"golang.org/x/sync/semaphore"
)

const (
	// executorPatience is how long Options.Executor may leave a task unstarted.
	executorPatience = time.Second
	// prefetchesAtOnce bounds the prefetches that plan, read or score at a time.
	prefetchesAtOnce = 8
	// choosersEach bounds the queries that hold scores for every centroid, for each worker.
	choosersEach = 4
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
//  7. chooserTurns, for one query's shortlist
//  8. a workspace, for one piece of work
//  9. the cache's locks, in the order that package cache gives
//
// The rest are held for moments, with nothing taken under them: admissionMu, the tracker's
// currentMu, the stateMu of the scheduler, of a prefetch and of the GPU sketch, and the meter's countsMu.
// The retrainer's runMu is too, above those.
type Engine struct {
	dir     string
	options Options
	shape   index.Shape
	named   bool
	seams   seams

	dev        *device.Device
	transport  *transport.Transport
	workspaces []*fetch.Workspace
	pipeline   fetch.Pipeline
	snapshots  *snapshot.Tracker
	cache      *cache.Cache
	gpuSketch  *gpusketch.Keeper // nil on the host
	meter      meter
	retrainer  retrainer

	compactionTurn, writeTurn, prefetchTurns, chooserTurns *semaphore.Weighted

	life        context.Context // ends at Close
	endLife     context.CancelCauseFunc
	admissionMu sync.RWMutex // keeps a call from being admitted after Close has begun to wait
	calls       sync.WaitGroup
	closing     sync.Once
}

// seams are where tests reach into one engine.
type seams struct {
	faults      fault.Hook
	assumeDMA   cufile.DMA
	wrapQueue   func(transport.Queue, error) (transport.Queue, error)
	closeDevice func(*device.Device) error
}

// Open starts an engine on the store in dir.
func Open(dir string, options Options) (*Engine, error) { return open(dir, options, seams{}) }

func open(dir string, options Options, seams seams) (_ *Engine, err error) {
	e := &Engine{
		seams: seams, compactionTurn: semaphore.NewWeighted(1), writeTurn: semaphore.NewWeighted(1),
		prefetchTurns: semaphore.NewWeighted(prefetchesAtOnce),
	}
	if e.options, err = options.withDefaults(); err != nil {
		return nil, err
	}
	if e.dir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	store, err := index.Open(e.dir)
	if err != nil {
		return nil, err
	}
	if err := store.CheckModel(e.options.Model); err != nil {
		return nil, errors.Join(err, store.Close())
	}
	e.shape, e.named = store.Info().Shape, store.Info().Named
	e.life, e.endLife = context.WithCancelCause(context.Background())
	if err = e.start(store); err != nil {
		return nil, errors.Join(err, e.Close(), store.Close())
	}
	info := e.Info()
	e.options.Logger.Info("opened", "store", e.dir, "device", info.Device, "device_reason", info.DeviceReason,
		"io", info.IO, "io_reason", info.IOReason, "direct", info.Direct)
	warming := e.snapshots.Pin()
	e.calls.Go(func() {
		defer warming.Release()
		warming.Store.Warm(e.life)
	})
	return e, nil
}

func (e *Engine) start(store *index.Store) (err error) {
	o := e.options
	if e.dev = o.SharedDevice; e.dev == nil {
		if e.dev, err = device.Open(o.Device); err != nil {
			return err
		}
		fault.Attach(e.dev, e.seams.faults)
	}
	e.pipeline = fetch.Pipeline{Device: e.dev, Pool: e.dev.NewPool(*o.PoolBytes), Verify: !o.SkipChecksums}
	e.cache = cache.New(e.dev, e.pipeline.Pool, e.shape, o.Logger)
	if e.dev.IsGPU() {
		e.gpuSketch = gpusketch.NewKeeper(e.sketchGPU(), o.Logger)
	}
	if err := e.startWorkers(store.Codec()); err != nil {
		return err
	}
	if err := e.startReading(store); err != nil {
		return err
	}
	if e.snapshots, err = snapshot.NewTracker(e.dir, store, e.transport, o.Logger, e.dropChanged); err != nil {
		return err
	}
	return e.cache.Resize(o.CacheBytes)
}

func (e *Engine) startWorkers(c *codec.Codec) (err error) {
	o := e.options
	for range o.workerCount(e.dev.IsGPU()) {
		w, err := fetch.NewWorkspace(e.dev, c)
		if err != nil {
			return err
		}
		e.workspaces = append(e.workspaces, w)
	}
	e.chooserTurns = semaphore.NewWeighted(int64(choosersEach * len(e.workspaces)))
	e.pipeline.Workers, err = workers.Start(e.workspaces, workers.Config{
		CPUs: o.CPUs, Executor: o.Executor, Patience: executorPatience, Serial: e.dev.IsGPU(),
	})
	return err
}

func (e *Engine) startReading(store *index.Store) (err error) {
	o := e.options
	t, err := transport.Open(transport.Config{
		Name: o.IO, Device: e.dev, ArenaBytes: o.ArenaBytes, Buffered: o.Buffered, Queues: o.Queues, Depth: o.Depth,
		Sample: snapshot.Sample(store), Faults: e.seams.faults, AssumeDMA: e.seams.assumeDMA,
	})
	if err != nil {
		return err
	}
	e.transport, e.pipeline.Arena = t, t.Arena
	config := scheduler.Config{
		NewQueue: e.seams.queues(t.NewQueue), ArenaBytes: t.Arena.Size(), Alignment: t.Alignment, MaxRead: t.MaxRead,
		Lanes: t.Queues, Depth: o.Depth, DepthEach: t.DepthEach(), Gap: *o.MergeGap, Timeout: o.ReadTimeout, Log: o.Logger,
	}
	if t.HasMovableQueues() {
		config.NewMovableQueue = e.seams.queues(t.NewMovableQueue)
	}
	e.pipeline.Scheduler, err = scheduler.New(config)
	return err
}

func (s seams) queues(newQueue func(int) (transport.Queue, error)) func(int) (transport.Queue, error) {
	if s.wrapQueue == nil {
		return newQueue
	}
	return func(n int) (transport.Queue, error) { return s.wrapQueue(newQueue(n)) }
}

// Close interrupts the calls in progress, waits for the reads in flight and frees everything,
// batches and the device's buffers included unless that is shared. Closing again does nothing.
//
// If reads were given up on and have not ended, they may still land in the arena. Close then leaves
// the arena and the device open, and returns [ErrTimeout].
func (e *Engine) Close() (err error) {
	e.closing.Do(func() {
		drained := e.stop()
		if e.dev == nil {
			return
		}
		err = errors.Join(e.cache.Close(), e.gpuSketch.Close(), e.pipeline.Pool.Close())
		for _, w := range e.workspaces {
			err = errors.Join(err, w.Close())
		}
		if !drained {
			err = errors.Join(err, fmt.Errorf("%w earlier and may still land, so the device's memory stays allocated", ErrTimeout))
			return
		}
		err = errors.Join(err, e.transport.Close())
		if e.options.SharedDevice == nil {
			err = errors.Join(err, e.seams.close(e.dev))
		}
	})
	return err
}

func (s seams) close(dev *device.Device) error {
	if s.closeDevice == nil {
		return dev.Close()
	}
	return s.closeDevice(dev)
}

// stop ends whatever has been started, and reports whether every read has ended too.
func (e *Engine) stop() (drained bool) {
	e.admissionMu.Lock()
	e.endLife(ErrClosed)
	e.admissionMu.Unlock()
	e.calls.Wait()
	drained = true
	if e.pipeline.Scheduler != nil {
		e.pipeline.Scheduler.Stop()
		drained = e.pipeline.Scheduler.Drain()
	}
	if e.pipeline.Workers != nil {
		e.pipeline.Workers.Close()
	}
	if e.snapshots != nil {
		e.snapshots.Close()
	}
	return drained
}

// Device is where the engine's matrices live. It closes with the engine, unless it is shared.
func (e *Engine) Device() *device.Device { return e.dev }
