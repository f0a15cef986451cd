package bench

import (
	"context"
	"errors"
	"math/rand/v2"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/gdsembed/gdsembed/cmd/gdsbench/internal/floor"
	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/directio"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

const (
	checkedQueries = 2
	floorReads     = 50_000 // in all the rounds of one measurement
)

type runner struct {
	Workload
	engine   *gds.Engine
	progress func(done, total int64)
}

// Run measures a workload on the store in dir. It then repeats some of the queries and compares
// them with plain reads, so that no time is reported for wrong bytes.
func Run(ctx context.Context, dir string, options gds.Options, w Workload, progress func(done, total int64)) (_ *Result, err error) {
	if err := w.check(); err != nil {
		return nil, err
	}
	run := runner{Workload: w, progress: progress}
	dev, err := device.Open(options.Device) // starts CUDA, which is not the engine's time
	if err != nil {
		return nil, err
	}
	defer dev.Close()
	options.ManualRetraining = true // a retraining would change what is measured
	start := time.Now()
	if run.engine, err = gds.Open(dir, options); err != nil {
		return nil, err
	}
	opening := time.Since(start)
	defer func() { err = errors.Join(err, run.engine.Close()) }()
	store, err := index.Open(dir)
	if err != nil {
		return nil, err
	}
	defer store.Close()
	r := rand.New(rand.NewPCG(w.Seed, 0))
	requests, distinct, err := w.requests(run.engine, store, r)
	if err != nil {
		return nil, err
	}
	if _, err := run.all(ctx, requests[:w.Warmup]); err != nil {
		return nil, err
	}
	requests = requests[w.Warmup:]
	result := newResult(dir, run.engine.Info(), options, w)
	result.Open = milliseconds(opening)
	if w.Floor { // first, as a compaction takes the file away
		if err := measureFloor(ctx, store, requests, result); err != nil {
			return nil, err
		}
	}
	if err := run.measure(ctx, requests, result); err != nil {
		return nil, err
	}
	for _, q := range requests[:min(checkedQueries, len(requests))] {
		checked, err := run.check(ctx, store, q)
		if err != nil {
			return nil, err
		}
		result.CheckedDocuments += checked
	}
	if w.hasRecall() {
		recall, err := run.recall(ctx, dir, distinct)
		if err != nil {
			return nil, err
		}
		result.Recall = &recall
	}
	var memory runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&memory)
	result.HeapBytes = int64(memory.HeapAlloc)
	return result, nil
}

func (r *runner) measure(ctx context.Context, requests []request, result *Result) error {
	background, stop := context.WithCancel(ctx)
	defer stop()
	var compactor errgroup.Group
	if r.Compact {
		compactor.Go(func() (err error) {
			// Asking for clusters, even none, rewrites a store that has nothing to reclaim.
			rewrite := index.CompactOptions{Cluster: func(int64) (int64, bool) { return 0, false }}
			for err == nil {
				err = r.engine.Compact(background, rewrite)
			}
			return err
		})
	}
	before, cpu, start := r.engine.Stats(), cpuTime(), time.Now()
	latencies, err := r.all(ctx, requests)
	elapsed, cpu, after := time.Since(start), cpuTime()-cpu, r.engine.Stats()
	stop()
	if failure := compactor.Wait(); !errors.Is(failure, context.Canceled) {
		err = errors.Join(err, failure)
	}
	if err == nil {
		result.fill(requests, latencies, elapsed, cpu, before, after)
	}
	return err
}

// all has the callers work through the requests, each taking the next request as soon as it is free.
func (r *runner) all(ctx context.Context, requests []request) ([]time.Duration, error) {
	latencies := make([]time.Duration, len(requests))
	var next atomic.Int64
	callers, ctx := errgroup.WithContext(ctx)
	for range r.Concurrency {
		callers.Go(func() (err error) {
			for i := next.Add(1) - 1; i < int64(len(requests)) && err == nil; i = next.Add(1) - 1 {
				var batch *gds.Batch
				batch, _, latencies[i], err = r.one(ctx, requests[i])
				err = errors.Join(err, batch.Release())
				r.progress(i+1, int64(len(requests)))
			}
			return err
		})
	}
	return latencies, callers.Wait()
}

// one makes a request. For a prefetch, the latency is the wait after the first stage.
func (r *runner) one(ctx context.Context, q request) (batch *gds.Batch, hits []gds.Hit, latency time.Duration, err error) {
	start := time.Now()
	options := r.SearchOptions
	if r.Shortlist == 0 {
		options.TopK = 0
	}
	switch {
	case r.Op == Search:
		hits, err = r.engine.Search(ctx, q.query, r.searchOptions(q))
	case r.Op == Rerank:
		hits, err = r.engine.Rerank(ctx, q.query, q.ids, options)
	case r.Op == Prefetch:
		var p *gds.Prefetch
		if p, err = r.engine.Prefetch(ctx, q.query, options); err != nil {
			break
		}
		defer p.Cancel()
		sleepUntil(ctx, start.Add(time.Duration(r.PrefetchAt*float64(r.FirstStage))))
		if err = p.Add(q.guess); err != nil {
			break
		}
		sleepUntil(ctx, start.Add(r.FirstStage))
		start = time.Now()
		hits, _, err = p.Finish(ctx, q.ids)
	case r.Padded:
		batch, err = r.engine.ReadPadded(ctx, q.ids)
	default:
		batch, err = r.engine.Read(ctx, q.ids)
	}
	return batch, hits, time.Since(start), err
}

func sleepUntil(ctx context.Context, moment time.Time) {
	select {
	case <-time.After(time.Until(moment)):
	case <-ctx.Done():
	}
}

func cpuTime() time.Duration {
	var usage unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_SELF, &usage) // fails only for a wrong argument
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// measureFloor times the disk alone. A round makes one read for each document of one query from every caller.
// The reads have the mean size of the blocks that the workload's documents touch.
func measureFloor(ctx context.Context, store *index.Store, requests []request, result *Result) error {
	var blocks, documents int64
	for _, q := range requests {
		locations := make([]index.Location, len(q.ids))
		if err := store.Locate(q.ids, locations); err != nil {
			return err
		}
		for _, at := range locations {
			blocks += (at.Offset%directio.Block + int64(store.RecordBytes(int(at.Tokens))) + directio.Block - 1) / directio.Block
		}
		documents += int64(len(q.ids))
	}
	reads := max(int(documents)/len(requests), 1) * result.Concurrency
	mean := float64(blocks*directio.Block) / float64(max(documents, 1))
	rounds := min(max(int(floorReads*directio.Block/max(mean, 1))/reads, 5), 101)
	median, err := floor.Measure(ctx, floor.LargestFile(store), reads, mean, rounds)
	result.Floor = &Floor{ReadBytes: mean, P50: milliseconds(median), DocumentsPerSecond: float64(reads) / max(median.Seconds(), 1e-9)}
	return err
}
