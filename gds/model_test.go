package gds

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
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

var (
	soak         = flag.Duration("soak", 0, "run the soak test for so long")
	soakEncoding = flag.String("soak-encoding", "fp16", "the encoding of its store")
)

const modelIDs = 600

// model is the history of a store as plain maps. A request must agree with one version that was
// current at some moment between its start and its end.
type model struct {
	mu       sync.Mutex
	versions map[int]*corpus
	served   int // the engine serves this version or the next
	readers  map[*int]struct{}
	checks   atomic.Int64
	stranger string // another store of the same shape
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
	q, how := randomQuery(r, e.shape(), 1+r.IntN(3)), RerankOptions{SkipMissing: true}
	var batch *Batch
	defer func() { _ = batch.Release() }()
	return m.check(func() func(*corpus) error {
		var hits []Hit
		var err error
		top := len(ids)
		switch r.IntN(8) {
		case 7: // the rule may miss some of the best, but its hits are all live
			hits, err = e.Search(ctx, q, SearchOptions{TopK: top})
			if ids = idsOf(hits); err == nil && len(hits) != top {
				err = fmt.Errorf("%w: %d hits, want %d", errWrong, len(hits), top)
			}
		case 5:
			hits, err = e.Search(ctx, q, SearchOptions{TopK: top, Only: &IDSet{IDs: ids}})
		case 6: // the shortlist may miss some of the best, but has enough documents, all live
			hits, err = e.Search(ctx, q, SearchOptions{TopK: top, Shortlist: top})
			if ids = idsOf(hits); err == nil && len(hits) != top {
				err = fmt.Errorf("%w: %d hits, want %d", errWrong, len(hits), top)
			}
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

// write makes one random change, through e or through another engine.
func (m *model) write(ctx context.Context, e, other *Engine, r *rand.Rand, compacting bool) error {
	now, h := m.versions[m.served], e.Cache()
	ids := slices.Compact(slices.Sorted(slices.Values(randomIDs(r, 1+r.IntN(20), modelIDs))))
	next, writer := now.clone(), []*Engine{e, e, other}[r.IntN(3)]
	switch choice := r.IntN(13); {
	case choice == 12 && !compacting:
		var meanwhile error
		write := sync.OnceFunc(func() {
			for range r.IntN(10) {
				meanwhile = errors.Join(meanwhile, m.write(ctx, e, other, r, true))
			}
		})
		err := writer.BuildSketch(ctx, SketchOptions{Queries: []Query{randomQuery(r, now.shape, 2)}, Progress: func(int64, int64) { write() }})
		return errors.Join(err, meanwhile)
	case choice == 0:
		return h.Resize([]int64{0, 8 << 10, 64 << 10, 1 << 20}[r.IntN(4)])
	case choice == 1:
		return errors.Join(h.Clear(), second(h.Invalidate(ids)))
	case choice == 2:
		return second(h.Prefill(ctx, now.present(ids), PrefillOptions{NoEvict: r.IntN(2) == 0}))
	case choice == 3 && !now.codec.Lossy():
		var docs []index.Document
		for _, id := range now.present(ids) {
			docs = append(docs, now.docs[id])
		}
		return second(h.PrefillValues(docs, PrefillOptions{}))
	case choice == 4 && !compacting:
		var meanwhile error
		err := writer.Compact(ctx, index.CompactOptions{Order: index.Order(r.IntN(2)), Started: func() {
			for range r.IntN(10) {
				meanwhile = errors.Join(meanwhile, m.write(ctx, e, other, r, true))
			}
		}})
		return errors.Join(err, meanwhile)
	case choice == 5 && !compacting:
		return m.replace(ctx, e, r)
	case choice == 6:
		gone := now.present(ids[:1+len(ids)/8])
		for _, id := range gone {
			delete(next.docs, id)
		}
		return m.commit(next, func() error { return writer.Delete(ctx, gone) })
	}
	var docs []index.Document
	for _, id := range ids {
		docs = append(docs, next.expect(randomDoc(r, now.shape, id, r.IntN(30))))
	}
	return m.commit(next, func() error { return writer.Put(ctx, docs) })
}

// replace takes a snapshot, and puts it or another store in the store's place.
func (m *model) replace(ctx context.Context, e *Engine, r *rand.Rand) error {
	now := m.versions[m.served]
	backup, aside := now.dir+".backup", now.dir+".aside"
	if err := errors.Join(os.RemoveAll(backup), e.Snapshot(ctx, backup)); err != nil {
		return err
	}
	swapIn := func(dir string) error { return errors.Join(os.Rename(now.dir, aside), os.Rename(dir, now.dir)) }
	if r.IntN(2) == 0 { // a faithful copy, which the engine follows
		return errors.Join(swapIn(backup), os.RemoveAll(aside), e.Refresh())
	}
	// The store and the backup each get a commit of their own.
	next, id := now.clone(), r.Int64N(modelIDs)
	docs := []index.Document{next.expect(randomDoc(r, now.shape, id, 2))}
	if err := m.commit(next, func() error { return e.Put(ctx, docs) }); err != nil {
		return err
	}
	stranger := backup
	if r.IntN(2) == 0 {
		stranger = m.stranger
	}
	w, err := index.Begin(stranger)
	if err != nil {
		return err
	}
	if err := errors.Join(w.Put(randomDoc(r, now.shape, id, 2)), w.Commit(ctx), swapIn(stranger)); err != nil {
		return err
	}
	for _, err := range []error{e.Refresh(), e.Put(ctx, docs)} {
		if !errors.Is(err, ErrReplaced) {
			return fmt.Errorf("%w: with %s in the store's place: %w", errWrong, stranger, err)
		}
	}
	return errors.Join(m.read(ctx, e, r), os.Rename(now.dir, stranger), os.Rename(aside, now.dir))
}

// runModel changes the store until more says to stop, while other goroutines read it.
func runModel(t *testing.T, encoding index.Encoding, options Options, more func(step int, e *Engine) bool) {
	c := newEncodedCorpus(t, encoding, index.Shape{CLS: 16, BOW: 24}, modelIDs, 30)
	m := &model{versions: map[int]*corpus{0: c}, readers: map[*int]struct{}{}, stranger: newCorpus(t, c.shape, 10, 3).dir}
	options.CacheBytes, options.PoolBytes = 64<<10, new(int64(1<<20))
	options.ManualRetraining = true // one in the background would commit while the store is being swapped
	e, err := open(c.dir, ready(t, options), seams{closeDevice: closeWithoutLeaks})
	closeLater(t, e, err)
	other := c.open(t, Options{Device: "cpu", IO: "pread", ManualRetraining: true})
	var stop atomic.Bool
	group, ctx := errgroup.WithContext(t.Context())
	for reader := range uint64(4) {
		group.Go(func() (err error) {
			for r := seeded(reader); err == nil && !stop.Load(); {
				err = m.read(ctx, e, r)
				time.Sleep(sized(5*time.Millisecond, 0)) // the short run leaves the processors to the writer
			}
			return err
		})
	}
	group.Go(func() (err error) {
		defer stop.Store(true)
		for step, r := 0, seeded(99); err == nil && more(step, e); step++ {
			err = errors.Join(m.write(ctx, e, other, r, false), m.read(ctx, e, r))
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
	eachEncoding(t, func(t *testing.T, encoding index.Encoding, options Options) {
		if testing.Short() && options.IO != "uring" {
			t.Skip("the short run takes one transport, with two encodings")
		}
		runModel(t, encoding, options, func(step int, _ *Engine) bool { return step < sized(60, 120) })
	})
}

func TestSoak(t *testing.T) {
	if *soak == 0 {
		t.Skip("give -soak a duration")
	}
	var heap, onDevice [2]int64 // the peaks of the run's two halves
	start := time.Now()
	runModel(t, index.Encoding(*soakEncoding), Options{}, func(step int, e *Engine) bool {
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
			if testing.Short() && transports[variant/2%len(transports)] != options.IO {
				continue // the variants take turns with the transports
			}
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
