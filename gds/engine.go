package gds

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/scheduler"
	"github.com/gdsembed/gdsembed/internal/transport"
	"github.com/gdsembed/gdsembed/internal/workers"
	"golang.org/x/sync/semaphore"
)

// executorPatience is how long Options.Executor may leave a task unstarted.
const executorPatience = time.Second

// Engine serves one store on one device. It is safe for concurrent use.
type Engine struct {
	dir     string
	options Options
	shape   index.Shape

	dev       *device.Device
	pool      *device.Pool
	transport *transport.Transport
	scheduler *scheduler.Scheduler
	workers   *workers.Pool[*workspace]
	cache     Cache
	meter     meter

	// A request holds view shared from taking the snapshot to looking in the cache, so that the
	// two agree.
	view     sync.RWMutex
	current  *snapshot
	slab     *slab               // nil without a cache
	changing sync.Mutex          // held by whoever replaces current or slab
	writing  *semaphore.Weighted // queues this process's writers

	life      context.Context // ends at Close
	end       context.CancelCauseFunc
	entering  sync.RWMutex
	calls     sync.WaitGroup
	snapshots sync.WaitGroup // those not yet closed
	closing   sync.Once
}

// Open starts an engine on the store in dir.
func Open(dir string, options Options) (*Engine, error) {
	return open(dir, options, (*transport.Transport).NewQueue)
}

// queueMaker is the seam where tests put faults between the scheduler and the transport.
type queueMaker func(t *transport.Transport, number int) (transport.Queue, error)

func open(dir string, options Options, newQueue queueMaker) (_ *Engine, err error) {
	e := &Engine{writing: semaphore.NewWeighted(1)}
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
	e.cache.e, e.shape = e, store.Info().Shape
	e.life, e.end = context.WithCancelCause(context.Background())
	if err = e.start(store, newQueue); err != nil {
		return nil, errors.Join(err, e.Close(), store.Close())
	}
	info := e.Info()
	e.options.Logger.Info("opened", "store", e.dir, "device", info.Device, "device_reason", info.DeviceReason,
		"io", info.IO, "io_reason", info.IOReason, "direct", info.Direct)
	warming := e.current.retain()
	e.calls.Go(func() {
		defer warming.release()
		warming.store.Warm(e.life)
	})
	return e, nil
}

func (e *Engine) start(store *index.Store, newQueue queueMaker) (err error) {
	o := e.options
	if e.dev, err = device.Open(o.Device); err != nil {
		return err
	}
	e.pool = e.dev.NewPool(*o.PoolBytes)
	spaces := make([]*workspace, o.workerCount(e.dev.IsGPU()))
	for i := range spaces {
		if spaces[i], err = newWorkspace(e.dev, e.shape); err != nil {
			return err
		}
	}
	e.workers, err = workers.Start(spaces, workers.Config{CPUs: o.CPUs, Executor: o.Executor, Patience: executorPatience, Backlog: o.Depth})
	if err != nil {
		return err
	}
	e.transport, err = transport.Open(transport.Config{
		Name: o.IO, Device: e.dev, ArenaBytes: o.ArenaBytes, Buffered: o.Buffered, Queues: o.Queues, Depth: o.Depth, Sample: sampleFile(store),
	})
	if err != nil {
		return err
	}
	e.scheduler, err = scheduler.New(scheduler.Config{
		NewQueue:   func(lane int) (transport.Queue, error) { return newQueue(e.transport, lane) },
		ArenaBytes: o.ArenaBytes, Lanes: e.transport.Queues, Depth: o.Depth, Gap: *o.MergeGap, Timeout: o.ReadTimeout, Log: o.Logger,
	})
	if err != nil {
		return err
	}
	if e.current, err = e.newSnapshot(store); err != nil {
		return err
	}
	return e.cache.Resize(o.CacheBytes)
}

// Close interrupts the calls in progress, waits for the reads in flight and frees everything,
// batches and the device's buffers included. Closing again does nothing.
//
// If reads timed out and never ended, they may still land in the arena. Close then leaves the
// device open, and returns [ErrTimeout].
func (e *Engine) Close() (err error) {
	e.closing.Do(func() {
		e.entering.Lock()
		e.end(ErrClosed)
		e.entering.Unlock()
		if e.scheduler != nil {
			e.scheduler.Stop()
		}
		e.calls.Wait()
		drained := e.scheduler == nil || e.scheduler.Drain()
		if e.workers != nil {
			e.workers.Close()
		}
		e.current.release()
		e.snapshots.Wait()
		e.slab.release()
		if !drained {
			err = fmt.Errorf("%w earlier and may still land, so the device's memory stays allocated", ErrTimeout)
			return
		}
		if e.transport != nil {
			err = e.transport.Close()
		}
		if e.dev != nil {
			err = errors.Join(err, e.dev.Close())
		}
	})
	return err
}

// enter admits a call, which Close then waits for, until e.calls.Done.
func (e *Engine) enter() error {
	e.entering.RLock()
	defer e.entering.RUnlock()
	if e.life.Err() != nil {
		return ErrClosed
	}
	e.calls.Add(1)
	return nil
}

// Device is where the engine's matrices live. It closes with the engine.
func (e *Engine) Device() *device.Device { return e.dev }

// Info is what an engine serves, and how.
type Info struct {
	Store index.Info `json:"store"` // as of the last refresh

	Device       string `json:"device"` // "cpu" or "cuda:N"
	Model        string `json:"model"`
	DeviceReason string `json:"device_reason,omitempty"` // why "auto" took the host

	IO       string `json:"io"` // "cufile", "uring" or "pread"
	IOReason string `json:"io_reason"`
	DMA      bool   `json:"dma"`    // reads go straight to the GPU; false in cuFile's compatibility mode
	Direct   bool   `json:"direct"` // every data file is read with O_DIRECT
	Queues   int    `json:"queues"`

	Workers   int       `json:"workers"`
	Placement Placement `json:"placement"`
}

// Info describes the engine.
func (e *Engine) Info() Info {
	e.view.RLock()
	defer e.view.RUnlock()
	info := Info{
		Store: e.current.info, Device: e.dev.String(), Model: e.dev.Model(),
		IO: e.transport.Name, IOReason: e.transport.Reason, DMA: e.transport.DMA, Direct: !e.options.Buffered,
		Queues: e.transport.Queues, Workers: e.options.workerCount(e.dev.IsGPU()), Placement: e.options.placement(e.dev.IsGPU()),
	}
	if why := e.dev.Fallback(); why != nil {
		info.DeviceReason = why.Error()
	}
	for _, f := range e.current.files {
		if f.File != nil && !f.Direct {
			info.Direct = false
		}
	}
	return info
}
