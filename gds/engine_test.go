package gds

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"runtime/pprof"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/gds/internal/fetch"
	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/cpus"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

func TestOpenNamesWhatItRefuses(t *testing.T) {
	c := newCorpus(t, tiny, 3, 3)
	for cause, options := range map[string]Options{
		"floppy": {IO: "floppy"}, "tpu": {Device: "tpu"}, "ArenaBytes": {ArenaBytes: 100}, "Depth": {Depth: -1}, "Queues": {Queues: 1000},
		"negative": {CacheBytes: -1}, "CPU 1000": {CPUs: []int{1000}}, "not both": {CPUs: []int{0}, Executor: func(func()) {}},
	} {
		if _, err := Open(c.dir, options); !errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: %v", cause, err)
		}
	}
	if _, err := Open(t.TempDir(), Options{}); !errors.Is(err, index.ErrNotStore) {
		t.Errorf("an empty folder: %v", err)
	}
}

func TestAutoFallsBackToPreadAndSaysWhy(t *testing.T) {
	c := newCorpus(t, usual, 100, 40)
	refused := withFaults(func(op string) error {
		if op == "io_uring_setup" {
			return unix.EPERM
		}
		return nil
	})
	var log bytes.Buffer
	e, err := open(c.dir, ready(t, Options{Logger: slog.New(slog.NewTextHandler(&log, nil))}), refused)
	closeLater(t, e, err)
	if info := e.Info(); !info.DMA && (info.IO != "pread" || !strings.Contains(info.IOReason, "seccomp") || !strings.Contains(log.String(), "seccomp")) {
		t.Errorf("%+v, and logged %q", info, &log)
	}
	c.mustRead(t, e, span(0, 100))
	if _, err := open(c.dir, Options{IO: "uring"}, refused); !errors.Is(err, unix.EPERM) {
		t.Errorf("uring by name: %v", err)
	}
}

func TestWorkerPlacement(t *testing.T) {
	c, q := newCorpus(t, usual, 300, 40), randomQuery(seeded(1), usual, 4)
	var allowed unix.CPUSet
	dt.Check(t, unix.SchedGetaffinity(0, &allowed))
	cpu := 0
	for !allowed.IsSet(cpu) {
		cpu++
	}
	pinned := c.open(t, Options{Device: "cpu", CPUs: []int{cpu}})
	var set unix.CPUSet
	dt.Check(t, pinned.runtime.pipeline.Workers.Do(func(*fetch.Workspace) error { return unix.SchedGetaffinity(0, &set) }))
	if info := pinned.Info(); set.Count() != 1 || !set.IsSet(cpu) || info.Placement != PlacementExact || info.Workers != 1 {
		t.Errorf("pinned to %d CPUs: %+v", set.Count(), info)
	}

	var tasks atomic.Int64
	delegated := c.open(t, Options{Device: "cpu", Workers: 1 << 20, Executor: func(task func()) { tasks.Add(1); task() }})
	dt.Check(t, errors.Join(c.rerank(t, pinned, q, span(0, 300)), c.rerank(t, delegated, q, span(0, 300))))
	if info := delegated.Info(); tasks.Load() == 0 || info.Placement != PlacementAdvisory || info.Workers != cpus.Available() {
		t.Errorf("%d tasks: %+v", tasks.Load(), info)
	}
	c.mustRead(t, c.open(t, Options{Device: "cpu", Executor: func(func()) {}}), []int64{1}) // an executor that drops its tasks
}

func TestStagesAddUp(t *testing.T) {
	c := newCorpus(t, usual, 100, 40)
	e := c.open(t, Options{})
	c.mustRead(t, e, span(0, 100))
	_, _ = e.Read(t.Context(), []int64{100})
	s := e.Stats()
	if s.Requests != 1 || s.Documents != 100 || s.Errors != 1 || s.IO.P99 <= 0 || s.Latency.Total != s.Plan.Total+s.Queue.Total+s.IO.Total+s.Device.Total {
		t.Errorf("%+v", s)
	}
}

func TestWritersExcludeEachOther(t *testing.T) {
	c := newCorpus(t, tiny, 3, 3)
	e := c.open(t, Options{WriteWait: index.NoWait})
	other, err := index.Begin(c.dir)
	dt.Check(t, err)
	if err := e.Delete(t.Context(), []int64{1}); !errors.Is(err, index.ErrLocked) {
		t.Errorf("beside another writer: %v", err)
	}
	time.AfterFunc(5*time.Millisecond, func() { _ = other.Abort() })
	dt.Check(t, c.open(t, Options{}).Put(t.Context(), []index.Document{c.docs[1]}))
	if err := e.Delete(t.Context(), []int64{1, 9}); !errors.Is(err, ErrNotFound) {
		t.Errorf("an unknown id: %v", err)
	}
	c.mustRead(t, e, span(0, 3))

	dt.Check(t, errors.Join(os.Rename(c.dir, c.dir+".old"), os.Rename(newCorpus(t, tiny, 4, 3).dir, c.dir)))
	for _, err := range []error{e.Refresh(), e.Delete(t.Context(), []int64{1}), e.Compact(t.Context(), index.CompactOptions{})} {
		if !errors.Is(err, ErrReplaced) {
			t.Errorf("with another store in its place: %v", err)
		}
	}
	c.mustRead(t, e, span(0, 3))
}

func TestCancelAndCloseAtRandomMoments(t *testing.T) {
	c, q := newCorpus(t, tiny, 5000, 60), randomQuery(seeded(2), tiny, 2)
	if pprof.StartCPUProfile(io.Discard) == nil { // for its signals
		defer pprof.StopCPUProfile()
	}
	eachSetup(t, func(t *testing.T, options Options) {
		options.CacheBytes, options.ArenaBytes = 256<<10, 1<<20
		for round := range uint64(3) {
			var reading sync.WaitGroup
			e, err := open(c.dir, ready(t, options), seams{closeDevice: func(dev *device.Device) error {
				reading.Wait() // a batch that a caller still holds is no leak
				return closeWithoutLeaks(dev)
			}})
			closeLater(t, e, err)
			var callers errgroup.Group
			reading.Add(64)
			for caller := range uint64(64) {
				callers.Go(func() error {
					defer reading.Done()
					return callUntilClosed(c, e, q, round<<8|caller)
				})
			}
			time.Sleep(time.Duration(seeded(round).IntN(150)) * time.Millisecond)
			callers.Go(e.Close)
			dt.Check(t, errors.Join(e.Close(), callers.Wait()))
		}
	})
}

func callUntilClosed(c *corpus, e *Engine, q Query, seed uint64) error {
	for r := seeded(seed); ; {
		ctx, cancel := context.WithTimeout(context.Background(), time.Duration(r.IntN(40_000))*time.Microsecond)
		ids := randomIDs(r, r.IntN(200), len(c.docs))
		var err error
		if seed%2 == 0 {
			err = c.checked(ids)(e.Read(ctx, ids))
		} else if hits, failure := e.Rerank(ctx, q, ids, RerankOptions{}); failure != nil {
			err = failure
		} else {
			err = c.compareHits(hits, q, ids, 0.5)
		}
		cancel()
		switch {
		case errors.Is(err, errWrong):
			return err
		case e.life.Err() != nil:
			return nil
		case err != nil && !errors.Is(err, context.DeadlineExceeded):
			return err
		}
	}
}

func TestUseAfterClose(t *testing.T) {
	c, ctx, ids := newCorpus(t, tiny, 3, 3), t.Context(), []int64{1}
	e, q := c.open(t, Options{CacheBytes: 1 << 16}), randomQuery(seeded(3), tiny, 1)
	batch, err := e.Read(ctx, ids)
	p := startPrefetch(t, e, q, ids)
	dt.Check(t, errors.Join(err, e.Close(), e.Close()))
	_, _, finishErr := p.Finish(ctx, ids)
	for i, err := range []error{
		second(e.Read(ctx, ids)), e.ReadInto(ctx, ids, &batch.Matrices), second(e.Rerank(ctx, q, ids, RerankOptions{})),
		second(e.Score(ctx, q, batch, RerankOptions{})), second(e.Prefetch(ctx, q, RerankOptions{})), finishErr, second(e.Resolve(nil)),
		e.Put(ctx, nil), e.Delete(ctx, ids), e.Compact(ctx, index.CompactOptions{}), e.Refresh(),
		e.Snapshot(ctx, t.TempDir()), second(e.ReadNames(ctx, nil)), second(e.DeleteNamesIfPresent(ctx, nil)),
		e.Cache().Resize(1), e.Cache().Replace(nil), second(e.Cache().Contains(ids)),
	} {
		if !errors.Is(err, ErrClosed) {
			t.Errorf("call %d: %v", i, err)
		}
	}
	if batch.CLS.Download(make([]byte, 2)) == nil || batch.Release() != nil || e.Stats().Requests != 1 || e.Info().Store.Documents != 3 {
		t.Error("a batch, Stats or Info misbehaves after Close")
	}
}
