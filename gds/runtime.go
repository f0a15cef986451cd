package gds

import (
	"errors"
	"fmt"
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
	"github.com/gdsembed/gdsembed/internal/fault"
	"github.com/gdsembed/gdsembed/internal/invalid"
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

// Runtime is everything that engines can share: the device, the arena, the read queues, the workers and
// the cache's memory. Give it to [Open] as Options.Runtime. An engine that is given none has its own.
type Runtime struct {
	options Options
	seams   seams

	dev        *device.Device
	workspaces []*fetch.Workspace
	pipeline   fetch.Pipeline
	cache      *cache.Pool
	launcher   *gpusketch.Launcher // nil on the host

	prefetchTurns, chooserTurns *semaphore.Weighted
	// All engines share one budget for each kind of background work. These turns are taken before any other.
	retrainingTurn, monitorTurn *semaphore.Weighted
	residuals                   residualBudget

	enginesMu sync.Mutex           // guards the rest
	transport *transport.Transport // chosen when the first store opens, by trying that store's disk
	engines   int
	closed    bool
}

// seams are where tests reach into a runtime.
type seams struct {
	faults       fault.Hook
	assumeDMA    cufile.DMA
	wrapQueue    func(transport.Queue, error) (transport.Queue, error)
	memoryLimit  int64
	monitorDelay time.Duration
	closeDevice  func(*device.Device) error
}

// NewRuntime opens a device and starts the workers. It uses the options that concern those: Device,
// SharedDevice, IO, Buffered, SkipChecksums, CacheBytes, ArenaBytes, PoolBytes, MergeGap, Depth, Queues,
// ReadTimeout, Workers, CPUs, Executor and Logger.
func NewRuntime(options Options) (*Runtime, error) { return newRuntime(options, seams{}) }

func newRuntime(options Options, seams seams) (_ *Runtime, err error) {
	o, err := options.withDefaults()
	if err != nil {
		return nil, err
	}
	if err := transport.CheckName(o.IO); err != nil { // the transport itself opens with the first store
		return nil, err
	}
	rt := &Runtime{options: o, seams: seams, dev: o.SharedDevice, prefetchTurns: semaphore.NewWeighted(prefetchesAtOnce)}
	rt.retrainingTurn, rt.monitorTurn = semaphore.NewWeighted(1), semaphore.NewWeighted(1)
	rt.residuals.held = map[*Engine]int64{}
	if rt.dev == nil {
		if rt.dev, err = device.Open(o.Device); err != nil {
			return nil, err
		}
		fault.Attach(rt.dev, seams.faults)
	}
	rt.pipeline = fetch.Pipeline{Device: rt.dev, Pool: rt.dev.NewPool(*o.PoolBytes), Verify: !o.SkipChecksums}
	rt.cache = cache.NewPool(rt.dev, rt.pipeline.Pool, o.Logger)
	if rt.dev.IsGPU() {
		rt.launcher = gpusketch.NewLauncher(rt.sketchGPU())
	}
	for range o.workerCount(rt.dev.IsGPU()) {
		rt.workspaces = append(rt.workspaces, fetch.NewWorkspace(rt.dev))
	}
	rt.chooserTurns = semaphore.NewWeighted(int64(choosersEach * len(rt.workspaces)))
	rt.pipeline.Workers, err = workers.Start(rt.workspaces, workers.Config{
		CPUs: o.CPUs, Executor: o.Executor, Patience: executorPatience, Serial: rt.dev.IsGPU(),
	})
	if err == nil {
		err = rt.cache.Resize(o.CacheBytes)
	}
	if err != nil {
		return nil, errors.Join(err, rt.Close())
	}
	return rt, nil
}

// Check fails with [device.ErrFailed] if the GPU has failed for good. [Engine.Check] also probes a store.
func (rt *Runtime) Check() error { return rt.dev.Wait() }

// attach counts an engine as a user of the runtime, until detach.
func (rt *Runtime) attach(store *index.Store) error {
	rt.enginesMu.Lock()
	defer rt.enginesMu.Unlock()
	if rt.closed {
		return fmt.Errorf("the runtime: %w", ErrClosed)
	}
	if rt.transport == nil {
		if err := rt.startReading(store); err != nil {
			return err
		}
	}
	rt.engines++
	return nil
}

func (rt *Runtime) detach() {
	rt.enginesMu.Lock()
	defer rt.enginesMu.Unlock()
	rt.engines--
}

func (rt *Runtime) startReading(first *index.Store) error {
	for _, w := range rt.workspaces {
		if err := w.Warm(first.Codec()); err != nil {
			return err
		}
	}
	o := rt.options
	t, err := transport.Open(transport.Config{
		Name: o.IO, Device: rt.dev, ArenaBytes: o.ArenaBytes, Buffered: o.Buffered, Queues: o.Queues, Depth: o.Depth,
		Sample: snapshot.Sample(first), Faults: rt.seams.faults, AssumeDMA: rt.seams.assumeDMA,
	})
	if err != nil {
		return err
	}
	config := scheduler.Config{
		NewQueue: rt.seams.queues(t.NewQueue), ArenaBytes: t.Arena.Size(), Alignment: t.Alignment, MaxRead: t.MaxRead,
		Lanes: t.Queues, Depth: o.Depth, DepthEach: t.DepthEach(), Gap: *o.MergeGap, Timeout: o.ReadTimeout, Log: o.Logger,
	}
	if t.HasMovableQueues() {
		config.NewMovableQueue = rt.seams.queues(t.NewMovableQueue)
	}
	if rt.pipeline.Scheduler, err = scheduler.New(config); err != nil {
		return errors.Join(err, t.Close())
	}
	rt.transport, rt.pipeline.Arena = t, t.Arena
	return nil
}

func (s seams) queues(newQueue func(int) (transport.Queue, error)) func(int) (transport.Queue, error) {
	if s.wrapQueue == nil {
		return newQueue
	}
	return func(n int) (transport.Queue, error) { return s.wrapQueue(newQueue(n)) }
}

// Close frees everything, including batches that were not released unless the device is shared. It fails
// while an engine still uses the runtime. Closing again does nothing.
//
// If reads were given up on and have not ended, they may still land in the arena. Close then leaves
// the arena and the device open, and returns [ErrTimeout].
func (rt *Runtime) Close() error {
	rt.enginesMu.Lock()
	defer rt.enginesMu.Unlock()
	if rt.engines > 0 {
		return invalid.Errorf("%d engines still use the runtime; close them first", rt.engines)
	}
	if rt.closed {
		return nil
	}
	rt.closed = true
	drained := rt.stopReading()
	if rt.pipeline.Workers != nil {
		rt.pipeline.Workers.Close()
	}
	err := errors.Join(rt.cache.Resize(0), rt.launcher.Close(), rt.pipeline.Pool.Close())
	for _, w := range rt.workspaces {
		err = errors.Join(err, w.Close())
	}
	if !drained {
		return errors.Join(err, fmt.Errorf("%w earlier and may still land, so the device's memory stays allocated", ErrTimeout))
	}
	err = errors.Join(err, rt.transport.Close())
	if rt.options.SharedDevice == nil {
		err = errors.Join(err, rt.seams.close(rt.dev))
	}
	return err
}

// stopReading waits for the reads in flight, and reports whether all of them have ended. It may be repeated.
func (rt *Runtime) stopReading() (drained bool) {
	if rt.pipeline.Scheduler == nil {
		return true
	}
	rt.pipeline.Scheduler.Stop()
	return rt.pipeline.Scheduler.Drain()
}

func (s seams) close(dev *device.Device) error {
	if s.closeDevice == nil {
		return dev.Close()
	}
	return s.closeDevice(dev)
}
