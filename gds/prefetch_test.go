package gds

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/gdsembed/gdsembed/index"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
)

func startPrefetch(t *testing.T, e *Engine, q Query, lists ...[]int64) *Prefetch {
	p, err := e.Prefetch(t.Context(), q, RerankOptions{})
	dt.Check(t, err)
	for _, ids := range lists {
		dt.Check(t, p.Add(ids))
	}
	return p
}

func finishLikeRerank(t *testing.T, e *Engine, p *Prefetch, q Query, ids []int64) PrefetchReport {
	t.Helper()
	hits, report, err := p.Finish(t.Context(), ids)
	want, wantErr := e.Rerank(t.Context(), q, ids, RerankOptions{})
	dt.Check(t, errors.Join(err, wantErr))
	if !slices.Equal(hits, want) {
		t.Fatal("Finish and Rerank differ")
	}
	return report
}

func TestFinishReadsOnlyTheMisses(t *testing.T) {
	c := newCorpus(t, usual, 1500, 50)
	eachSetup(t, func(t *testing.T, options Options) {
		e, q := c.open(t, options), randomQuery(seeded(1), usual, 8)
		p := startPrefetch(t, e, q, span(0, 600), append(span(400, 1000), -1, 99999))
		dt.Check(t, p.Wait(t.Context()))
		report := finishLikeRerank(t, e, p, q, span(100, 1100))
		if s := e.Stats(); report != (PrefetchReport{1000, 900}) || s.Prefetch.HitRate() != 0.9 || s.Documents != 100+1000 {
			t.Errorf("%+v, and %d documents in the foreground", report, s.Documents)
		}
		if _, _, err := p.Finish(t.Context(), nil); !errors.Is(err, ErrInvalid) || !errors.Is(p.Add(nil), ErrInvalid) {
			t.Error("a finished prefetch went on")
		}
		for range 20 { // at whatever point the background work has reached
			finishLikeRerank(t, e, startPrefetch(t, e, q, span(0, 1500)), q, span(1200, 1400))
		}
	})
}

func TestFinishNeverUsesAStaleScore(t *testing.T) {
	eachDevice(t, func(t *testing.T, options Options) {
		c, r := newCorpus(t, tiny, 50, 9), seeded(2)
		options.CacheBytes = 1 << 20
		e, q := c.open(t, options), randomQuery(r, tiny, 3)
		for want, change := range map[int64]func() error{
			49: func() error { return e.Put(t.Context(), []index.Document{randomDoc(r, tiny, 7, 4)}) },
			0:  func() error { return e.Cache().Replace([]index.Document{randomDoc(r, tiny, 8, c.tokens(8))}) },
		} {
			p := startPrefetch(t, e, q, span(0, 50))
			dt.Check(t, errors.Join(p.Wait(t.Context()), change()))
			if report := finishLikeRerank(t, e, p, q, span(0, 50)); report.Hits != want {
				t.Errorf("%+v, want %d hits", report, want)
			}
		}
	})
}

func TestFinishAgreesAfterATunedValueIsEvicted(t *testing.T) {
	eachDevice(t, func(t *testing.T, options Options) {
		c, r := uniform(t, 40), seeded(4)
		options.CacheBytes = 4 * uniformBytes
		e, q := c.open(t, options), randomQuery(r, usual, 3)
		wantMask(t, true)(e.Cache().PrefillValues([]index.Document{randomDoc(r, usual, 0, 12)}, PrefillOptions{}))
		p := startPrefetch(t, e, q, []int64{0})
		dt.Check(t, p.Wait(t.Context()))
		for id := int64(1); id < 40; id++ {
			dt.Check(t, second(e.Cache().Prefill(t.Context(), []int64{id}, PrefillOptions{})))
		}
		wantMask(t, false)(e.Cache().Contains([]int64{0}))
		finishLikeRerank(t, e, p, q, []int64{0})
	})
}

func TestAbandonedPrefetchHoldsNothing(t *testing.T) {
	c := newCorpus(t, usual, 1000, 50)
	eachDevice(t, func(t *testing.T, options Options) {
		options.PoolBytes = new(int64(0))
		e, q := c.open(t, options), randomQuery(seeded(3), usual, 8)
		before := e.dev.Allocated()
		startPrefetch(t, e, q, span(0, 1000)).Cancel()
		dt.Check(t, startPrefetch(t, e, q, span(0, 1000)).Wait(t.Context()))
		ctx, cancel := context.WithCancel(t.Context())
		p, err := e.Prefetch(ctx, q, RerankOptions{})
		dt.Check(t, errors.Join(err, p.Add(span(0, 1000))))
		cancel()
		dt.Check(t, p.Wait(t.Context()))
		if now, s := e.dev.Allocated(), e.Stats(); now != before || s.PooledBytes != 0 || s.Errors != 0 {
			t.Errorf("%d bytes became %d; %+v", before, now, s)
		}
	})
}
