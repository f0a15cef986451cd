package gds

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/gdsembed/gdsembed/index"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/gdsembed/gdsembed/internal/synth"
)

// generated is an engine on a synthetic store.
type generated struct {
	*Engine
	profile   synth.Profile
	documents int
	r         *rand.Rand
}

func generate(b *testing.B, shape string, documents int, options Options) generated {
	profile, err := synth.Lookup(shape)
	dir := filepath.Join(b.TempDir(), "store")
	dt.Check(b, errors.Join(err, profile.Store(b.Context(), dir, 1, int64(documents), index.WriteOptions{}, func(int64, int64) {})))
	options.Device = dt.Last()
	e, err := Open(dir, options)
	return generated{closeLater(b, e, err), profile, documents, seeded(1)}
}

func (g generated) ids(n int) []int64 { return randomIDs(g.r, n, g.documents) }

func (g generated) put(ctx context.Context) error {
	return g.Put(ctx, []index.Document{g.profile.Document(2, int64(g.documents), new(index.Document))})
}

func (g generated) readAndRelease(ctx context.Context, ids []int64) error {
	batch, err := g.Read(ctx, ids)
	return errors.Join(err, batch.Release())
}

// timed runs f repeatedly, pausing before each run, and returns the durations in ms, in ascending order.
func timed(b *testing.B, count int, pause time.Duration, f func() error) []float64 {
	times := make([]float64, count)
	for i := range times {
		time.Sleep(pause)
		start := time.Now()
		dt.Check(b, f())
		times[i] = time.Since(start).Seconds() * 1e3
	}
	slices.Sort(times)
	return times
}

func median(times []float64) float64 { return times[len(times)/2] }
func p99(times []float64) float64    { return times[len(times)*99/100] }

// repeat runs f over and over in the background. stop cancels it and waits.
func repeat(b *testing.B, f func(context.Context) error) (stop func() error) {
	ctx, cancel := context.WithCancel(b.Context())
	ended := make(chan error)
	go func() {
		var err error
		for err == nil {
			err = cmp.Or(f(ctx), ctx.Err())
		}
		ended <- err
	}()
	return func() error {
		cancel()
		if err := <-ended; !errors.Is(err, context.Canceled) {
			return err
		}
		return nil
	}
}

// BenchmarkBesideALargeCall times reads of 10 uncached documents, alone and beside a large call that
// repeats. Then it cancels that call at 20 moments, and reports the longest that it took to return.
func BenchmarkBesideALargeCall(b *testing.B) {
	g := generate(b, "colberter", 300_000, Options{CacheBytes: 64 << 20})
	pages := generate(b, "colpali", 2000, Options{})
	hot, query := g.ids(10_000), randomQuery(g.r, g.shape(), 32)
	queries := slices.Repeat([]Query{query}, 1000)
	rerankAll := func(lists [][]int64) func(context.Context) error {
		return func(ctx context.Context) error {
			return second(g.RerankBatch(ctx, queries[:len(lists)], lists, RerankOptions{TopK: 10}))
		}
	}
	scattered := slices.Collect(slices.Chunk(g.ids(1_000_000), 1000))
	many, somePages := g.ids(200_000), pages.ids(1000)
	for _, large := range []struct {
		name   string
		engine generated
		call   func(context.Context) error
	}{
		{"cached batch of 1000 queries", g, rerankAll(slices.Repeat([][]int64{hot[:1000]}, 1000))},
		{"uncached batch of 1000 queries", g, rerankAll(scattered)},
		{"16M candidates", g, rerankAll(slices.Repeat([][]int64{many[:MaxIDs/1000]}, 1000))},
		{"read of 200k", g, func(ctx context.Context) error { return g.readAndRelease(ctx, many) }},
		{"read of 1000 pages", pages, func(ctx context.Context) error { return pages.readAndRelease(ctx, somePages) }},
		{"read of 200k and commits", g, func(ctx context.Context) error {
			stop := repeat(b, g.put)
			return errors.Join(g.readAndRelease(ctx, many), stop())
		}},
		{"cached prefetch", g, func(ctx context.Context) error {
			p, err := g.Prefetch(ctx, randomQuery(seeded(2), g.shape(), MaxQueryTokens), RerankOptions{})
			if err != nil {
				return err
			}
			defer p.Cancel()
			return errors.Join(p.Add(hot), p.Wait(ctx))
		}},
	} {
		b.Run(large.name, func(b *testing.B) {
			dt.Check(b, second(g.Cache().Prefill(b.Context(), hot, PrefillOptions{})))
			small := func() error { return large.engine.readAndRelease(b.Context(), large.engine.ids(10)) }
			alone := timed(b, 100, time.Millisecond, small)
			stop := repeat(b, large.call)
			beside := timed(b, 300, 3*time.Millisecond, small)
			dt.Check(b, stop())
			var slowestCancel float64
			for moment := range 20 {
				slowestCancel = max(slowestCancel, timed(b, 1, time.Duration(1+moment*moment)*time.Millisecond/2, repeat(b, large.call))[0])
			}
			b.ReportMetric(median(alone), "alone-ms")
			b.ReportMetric(median(beside), "beside-ms")
			b.ReportMetric(p99(beside), "beside-p99-ms")
			b.ReportMetric(slowestCancel, "cancel-ms")
		})
	}
}

// BenchmarkCancellingPrefetches reports the time for each, which should not grow with their number.
func BenchmarkCancellingPrefetches(b *testing.B) {
	g := generate(b, "colberter", 100_000, Options{})
	query := randomQuery(g.r, g.shape(), 1)
	for name, count := range map[string]int{"4k-us-each": 4000, "40k-us-each": 40_000} {
		prefetches := make([]*Prefetch, count)
		for i := range prefetches {
			p, err := g.Prefetch(b.Context(), query, RerankOptions{})
			dt.Check(b, errors.Join(err, p.Add(g.ids(100))))
			prefetches[i] = p
		}
		start := time.Now()
		for _, p := range prefetches {
			p.Cancel()
		}
		b.ReportMetric(time.Since(start).Seconds()*1e6/float64(count), name)
	}
}

// BenchmarkPutDuringCompaction alternates one-document puts on an idle store and during its compaction.
func BenchmarkPutDuringCompaction(b *testing.B) {
	g := generate(b, "colberter", 500_000, Options{})
	put := func() error { return g.put(b.Context()) }
	rewriteAll := index.CompactOptions{Cluster: func(int64) (int64, bool) { return 0, false }}
	var idle, during []float64
	for range 5 {
		idle = append(idle, timed(b, 100, 10*time.Millisecond, put)...)
		stop := repeat(b, func(ctx context.Context) error { return g.Compact(ctx, rewriteAll) })
		during = append(during, timed(b, 200, 10*time.Millisecond, put)...)
		dt.Check(b, stop())
	}
	slices.Sort(idle)
	slices.Sort(during)
	b.ReportMetric(median(idle), "idle-ms")
	b.ReportMetric(median(during), "during-ms")
	b.ReportMetric(p99(idle), "idle-p99-ms")
	b.ReportMetric(p99(during), "during-p99-ms")
}

// BenchmarkLookupAfterAPut times locating 1,000 of 4M documents, with and without a commit just before.
func BenchmarkLookupAfterAPut(b *testing.B) {
	const documents = 4_000_000
	dir, r := filepath.Join(b.TempDir(), "store"), seeded(1)
	w, err := index.Create(dir, tiny, index.WriteOptions{})
	dt.Check(b, err)
	doc := randomDoc(r, tiny, 0, 0)
	for doc.ID = 0; doc.ID < documents; doc.ID++ {
		dt.Check(b, w.Put(doc))
	}
	dt.Check(b, w.Commit(b.Context()))
	e := (&corpus{dir: dir}).open(b, Options{})
	lookUp := func() error { return second(e.Lengths(randomIDs(r, 1000, documents))) }
	var quiet, afterPut []float64
	for range 51 {
		dt.Check(b, e.Put(b.Context(), []index.Document{doc}))
		afterPut = append(afterPut, timed(b, 1, 0, lookUp)...)
		quiet = append(quiet, timed(b, 1, 2*time.Millisecond, lookUp)...)
	}
	slices.Sort(quiet)
	slices.Sort(afterPut)
	b.ReportMetric(median(afterPut)/median(quiet), "times-as-long")
}
