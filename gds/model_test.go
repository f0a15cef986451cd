package gds

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gdsembed/gdsembed/index"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"golang.org/x/sync/errgroup"
)

var soak = flag.Duration("soak", 0, "run the soak test for so long")

const modelIDs = 600

// model is the history of a store as plain maps. A request must agree with one version that was
// current at some moment between its start and its end.
type model struct {
	mu       sync.Mutex
	versions map[int]*corpus
	served   int // the engine serves this version or the next
	readers  map[*int]struct{}
	checks   atomic.Int64
}

func (m *model) check(request func() (agrees func(*corpus) error)) error {
	m.mu.Lock()
	first := m.served
	m.readers[&first] = struct{}{}
	m.mu.Unlock()
	agrees := request()
	m.mu.Lock()
	var possible []*corpus
	for v := first; m.versions[v] != nil; v++ {
		possible = append(possible, m.versions[v])
	}
	delete(m.readers, &first)
	m.mu.Unlock()
	m.checks.Add(1)
	var err error
	for _, version := range possible {
		if err = agrees(version); err == nil {
			break
		}
	}
	return err
}

func (m *model) commit(next *corpus, write func() error) error {
	m.mu.Lock()
	m.versions[m.served+1] = next
	m.mu.Unlock()
	err := write()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.served++
	oldest := m.served
	for first := range m.readers {
		oldest = min(oldest, *first)
	}
	for v := range m.versions {
		if v < oldest {
			delete(m.versions, v)
		}
	}
	return err
}

func (c *corpus) present(ids []int64) []int64 {
	return slices.DeleteFunc(slices.Clone(ids), func(id int64) bool { _, ok := c.docs[id]; return !ok })
}

// read makes one random request and checks it.
func (m *model) read(ctx context.Context, e *Engine, r *rand.Rand) error {
	ids := randomIDs(r, 1+r.IntN(40), modelIDs)
	q, how := randomQuery(r, e.shape, 1+r.IntN(3)), RerankOptions{SkipMissing: true}
	var batch *Batch
	defer func() { _ = batch.Release() }()
	return m.check(func() func(*corpus) error {
		var hits []Hit
		var err error
		switch r.IntN(5) {
		case 0:
			hits, err = e.Rerank(ctx, q, ids, how)
		case 1:
			p, _ := e.Prefetch(ctx, q, how)
			if err = errors.Join(p.Add(ids[len(ids)/4:]), p.Wait(ctx)); err == nil {
				hits, _, err = p.Finish(ctx, ids)
			}
		case 2:
			batch, _, err = e.Cache().Query(ctx, ids)
		default:
			batch, err = e.Read(ctx, ids)
		}
		return func(c *corpus) error {
			failure, named := errors.AsType[*DocumentError](err)
			switch {
			case named && errors.Is(err, ErrNotFound) && len(c.present([]int64{failure.ID})) == 0:
				return nil
			case err != nil:
				return err
			case batch != nil:
				return c.compare(&batch.Matrices, batch.IDs)
			}
			return c.compareHits(hits, q, c.present(ids), 0.5)
		}
	})
}

// write makes one random change, through e or through another engine that e then catches up with.
func (m *model) write(ctx context.Context, e, other *Engine, r *rand.Rand) error {
	now, h := m.versions[m.served], e.Cache()
	ids := slices.Compact(slices.Sorted(slices.Values(randomIDs(r, 1+r.IntN(20), modelIDs))))
	next, writer := now.clone(), []*Engine{e, e, other}[r.IntN(3)]
	switch r.IntN(12) {
	case 0:
		return h.Resize([]int64{0, 8 << 10, 64 << 10, 1 << 20}[r.IntN(4)])
	case 1:
		return errors.Join(h.Clear(), second(h.Invalidate(ids)))
	case 2:
		return second(h.Prefill(ctx, now.present(ids), PrefillOptions{NoEvict: r.IntN(2) == 0}))
	case 3:
		var docs []index.Document
		for _, id := range now.present(ids) {
			docs = append(docs, now.docs[id])
		}
		return second(h.PrefillValues(docs, PrefillOptions{}))
	case 4:
		return errors.Join(writer.Compact(ctx, index.CompactOptions{Order: index.Order(r.IntN(2))}), e.Refresh())
	case 5:
		gone := now.present(ids[:1+len(ids)/8])
		for _, id := range gone {
			delete(next.docs, id)
		}
		return m.commit(next, func() error { return errors.Join(writer.Delete(ctx, gone), e.Refresh()) })
	}
	var docs []index.Document
	for _, id := range ids {
		next.docs[id] = randomDoc(r, now.shape, id, r.IntN(30))
		docs = append(docs, next.docs[id])
	}
	return m.commit(next, func() error { return errors.Join(writer.Put(ctx, docs), e.Refresh()) })
}

// runModel changes the store until more says to stop, while other goroutines read it.
func runModel(t *testing.T, options Options, more func(step int, e *Engine) bool) {
	c := newCorpus(t, index.Shape{CLS: 16, BOW: 24}, modelIDs, 30)
	m := &model{versions: map[int]*corpus{0: c}, readers: map[*int]struct{}{}}
	options.CacheBytes, options.PoolBytes = 64<<10, new(int64(1<<20))
	e, other := c.open(t, options), c.open(t, Options{Device: "cpu", IO: "pread"})
	var stop atomic.Bool
	group, ctx := errgroup.WithContext(t.Context())
	for reader := range uint64(4) {
		group.Go(func() (err error) {
			for r := seeded(reader); err == nil && !stop.Load(); {
				err = m.read(ctx, e, r)
			}
			return err
		})
	}
	group.Go(func() (err error) {
		defer stop.Store(true)
		for step, r := 0, seeded(99); err == nil && more(step, e); step++ {
			err = errors.Join(m.write(ctx, e, other, r), m.read(ctx, e, r))
		}
		return err
	})
	dt.Check(t, group.Wait())
	if s := e.Stats(); s.Cache.Hits == 0 || s.Reads == 0 || s.Prefetch.Hits == 0 {
		t.Errorf("the run missed part of the engine: %+v", s)
	}
	t.Logf("%d requests checked against %d commits", m.checks.Load(), m.served)
}

func TestModel(t *testing.T) {
	eachSetup(t, func(t *testing.T, options Options) {
		runModel(t, options, func(step int, _ *Engine) bool { return step < 120 })
	})
}

func TestSoak(t *testing.T) {
	if *soak == 0 {
		t.Skip("give -soak a duration")
	}
	var heap, onDevice [2]int64 // the peaks of the run's two halves
	start := time.Now()
	runModel(t, Options{}, func(step int, e *Engine) bool {
		if half := min(2*time.Since(start) / *soak, 1); step%100 == 0 {
			var stats runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&stats)
			heap[half], onDevice[half] = max(heap[half], int64(stats.HeapAlloc)), max(onDevice[half], e.dev.Allocated())
		}
		return time.Since(start) < *soak
	})
	t.Logf("peak heap %v and device memory %v, by half", heap, onDevice)
	if heap[1] > heap[0]+8<<20 || onDevice[1] > onDevice[0]+4<<20 {
		t.Error("memory grew")
	}
}

func TestEveryConfigurationGivesTheSameAnswers(t *testing.T) {
	given := newCorpus(t, usual, 700, 70)
	var docs []index.Document
	for _, id := range span(0, 700) {
		docs = append(docs, given.docs[id])
	}
	orders := []*corpus{given, storeDocs(t, usual, docs, index.WriteOptions{Order: index.OrderCluster})}
	eachSetup(t, func(t *testing.T, options Options) {
		for variant := range 16 {
			options.CacheBytes, options.ArenaBytes = []int64{0, 300 << 10}[variant&1], []int64{minArenaBytes, 4 << 20}[variant>>1&1]
			options.Buffered, options.Depth, options.Queues = variant&4 != 0, []int{0, 1, 7}[variant%3], 1+variant%3
			c, r := orders[variant>>3], seeded(5)
			t.Run(fmt.Sprint(variant), func(t *testing.T) {
				e := c.open(t, options)
				for range 2 {
					c.mustRead(t, e, randomIDs(r, 300, 700))
					dt.Check(t, c.rerank(t, e, randomQuery(r, usual, 2), randomIDs(r, 100, 700)))
				}
			})
		}
	})
}
