package gds

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/gdsembed/gdsembed/gds/internal/fetch"
	"github.com/gdsembed/gdsembed/index"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/x448/float16"
)

func TestRerankAgreesWithFloat64(t *testing.T) {
	for _, shape := range []index.Shape{usual, {BOW: 128}, {CLS: 96}, {CLS: 3, BOW: 7}} {
		c := newCorpus(t, shape, 200, 40)
		t.Run(fmt.Sprint(shape), func(t *testing.T) {
			eachSetup(t, func(t *testing.T, options Options) {
				e, r := c.open(t, options), seeded(1)
				for _, tokens := range []int{0, 1, 31, 33} {
					q, ids := randomQuery(r, shape, tokens), append(randomIDs(r, 40, 200), 50)
					hits, err := e.Rerank(t.Context(), q, ids, RerankOptions{CLSWeight: new(float32(0.25))})
					if tokens == 0 && shape.CLS == 0 {
						if !errors.Is(err, ErrInvalid) {
							t.Errorf("a query with nothing to score: %v", err)
						}
						continue
					}
					dt.Check(t, errors.Join(err, c.compareHits(hits, q, ids, 0.25)))
				}
			})
		})
	}
}

// levels stores documents whose one token, and so whose score against 1, is the given value.
func levels(t *testing.T, values ...float32) (*corpus, Query) {
	docs := make([]index.Document, len(values))
	for id, value := range values {
		docs[id] = index.Document{ID: int64(id)}
		if value != 0 {
			docs[id].BOW = []float16.Float16{float16.Fromfloat32(value)}
		}
	}
	return storeDocs(t, index.Shape{BOW: 1}, docs, index.WriteOptions{}), Query{BOW: [][]float32{{1}}}
}

func TestRerankOptions(t *testing.T) {
	c, q := levels(t, 1, 3, -2, 3, 0, 9)
	hit := func(id int64, score float32) Hit { return Hit{ID: id, Score: score, Scored: true} }
	eachDevice(t, func(t *testing.T, options Options) {
		e := c.open(t, options)
		for name, test := range map[string]struct {
			ids     []int64
			options RerankOptions
			want    []Hit
		}{
			"ties keep their order":  {[]int64{3, 0, 1}, RerankOptions{}, []Hit{hit(3, 3), hit(1, 3), hit(0, 1)}},
			"negative and empty":     {[]int64{2, 4}, RerankOptions{}, []Hit{hit(4, 0), hit(2, -2)}},
			"filler and duplicates":  {[]int64{-1, 1, 3, 1, -1}, RerankOptions{TopK: 99}, []Hit{hit(1, 3), hit(3, 3)}},
			"top":                    {span(0, 6), RerankOptions{TopK: 2}, []Hit{hit(5, 9), hit(1, 3)}},
			"missing":                {[]int64{77, 0, -5}, RerankOptions{SkipMissing: true}, []Hit{hit(0, 1)}},
			"nothing":                {nil, RerankOptions{}, []Hit{}},
			"depth":                  {[]int64{2, -1, 2, 0, 5, 1, 0}, RerankOptions{Depth: 2}, []Hit{hit(0, 1), hit(2, -2), {ID: 5, Score: -3}, {ID: 1, Score: -4}}},
			"depth skips the absent": {[]int64{77, 0, 5}, RerankOptions{Depth: 1, SkipMissing: true}, []Hit{hit(0, 1), {ID: 5, Score: 0}}},
		} {
			if got, err := e.Rerank(t.Context(), q, test.ids, test.options); err != nil || !slices.Equal(got, test.want) {
				t.Errorf("%s: %v (%v), want %v", name, got, err, test.want)
			}
		}
		_, err := e.Rerank(t.Context(), q, []int64{0, 77}, RerankOptions{})
		wantDocumentError(t, err, 77, ErrNotFound)
	})
}

func TestRerankRefusesBadQueries(t *testing.T) {
	c := newCorpus(t, tiny, 5, 5)
	e, nan := c.open(t, Options{}), float32(math.NaN())
	for name, spoil := range map[string]func(*Query, *RerankOptions){
		"CLS width":   func(q *Query, _ *RerankOptions) { q.CLS = q.CLS[1:] },
		"no CLS":      func(q *Query, _ *RerankOptions) { q.CLS = nil },
		"token width": func(q *Query, _ *RerankOptions) { q.BOW[1] = make([]float32, 16) },
		"NaN in CLS":  func(q *Query, _ *RerankOptions) { q.CLS[2] = nan },
		"NaN in BOW":  func(q *Query, _ *RerankOptions) { q.BOW[1][2] = nan },
		"beyond fp16": func(q *Query, _ *RerankOptions) { q.BOW[1][2] = 1e5 },
		"too long":    func(q *Query, _ *RerankOptions) { q.BOW = slices.Repeat(q.BOW[:1], MaxQueryTokens+1) },
		"weight":      func(_ *Query, o *RerankOptions) { o.CLSWeight = &nan },
		"top":         func(_ *Query, o *RerankOptions) { o.TopK = -1 },
	} {
		q, options := randomQuery(seeded(2), tiny, 2), RerankOptions{}
		spoil(&q, &options)
		if _, err := e.Rerank(t.Context(), q, []int64{1}, options); !errors.Is(err, ErrInvalid) {
			t.Errorf("%s: %v", name, err)
		}
	}
	dt.Check(t, c.rerank(t, e, randomQuery(seeded(3), tiny, MaxQueryTokens), span(0, 5)))
}

// In the full run, one document's work fills many pieces, and the candidates fill several windows. Package
// fetch tests both in the short run too.
func TestManyQueriesShareTheirDocuments(t *testing.T) {
	c, r := newCorpus(t, tiny, sized(500, 2*fetch.Window+9), 3), seeded(5)
	queries := make([]Query, sized(200, 20_000))
	lists := make([][]int64, len(queries))
	for i := range queries {
		queries[i], lists[i] = randomQuery(r, tiny, 1), append(randomIDs(r, 5, len(c.docs)), 1)
	}
	eachDevice(t, func(t *testing.T, options Options) {
		options.CacheBytes = 1 << 20
		e := c.open(t, options)
		for range 2 {
			hits, err := e.RerankBatch(t.Context(), queries, lists, RerankOptions{})
			dt.Check(t, err)
			for i := range hits {
				dt.Check(t, c.compareHits(hits[i], queries[i], lists[i], 0.5))
			}
		}
	})
}

// The executor counts pieces, which shows how much work passes without relying on a clock.
func TestWorkIsTakenInTurnsAndEndsWithItsContext(t *testing.T) {
	c, r := newCorpus(t, usual, 200, 60), seeded(6)
	var pieces atomic.Int64
	e := c.open(t, Options{Device: "cpu", CacheBytes: 1 << 20, Executor: func(task func()) { pieces.Add(1); task() }})
	c.mustRead(t, e, span(0, 200))
	const queries = 5000 // about 10,000 pieces
	ctx, cancel := context.WithCancel(t.Context())
	large := make(chan error)
	go func() {
		large <- second(e.RerankBatch(ctx, slices.Repeat([]Query{randomQuery(r, usual, 32)}, queries), slices.Repeat([][]int64{span(0, 200)}, queries), RerankOptions{}))
	}()
	for start := pieces.Load(); pieces.Load() < start+10; {
		runtime.Gosched()
	}
	c.mustRead(t, e, []int64{7})
	cancel()
	before := pieces.Load()
	if err := <-large; !errors.Is(err, context.Canceled) || pieces.Load()-before > int64(e.Info().Workers) {
		t.Errorf("the large call ended with %v, %d pieces after its context", err, pieces.Load()-before)
	}
}

func TestEveryWayOfScoringGivesTheSameHits(t *testing.T) {
	c := newCorpus(t, usual, 900, 70)
	eachDevice(t, func(t *testing.T, options Options) {
		e, r, ctx := c.open(t, options), seeded(4), t.Context()
		queries := []Query{randomQuery(r, usual, 5), randomQuery(r, usual, 40), randomQuery(r, usual, 1)}
		lists, how := [][]int64{randomIDs(r, 300, 400), nil, randomIDs(r, 300, 400)}, RerankOptions{Depth: 150, TopK: 200}
		together, err := e.RerankBatch(ctx, queries, lists, how)
		dt.Check(t, err)
		scoredIDs := map[int64]bool{}
		for _, hit := range slices.Concat(together...) {
			if hit.Scored {
				scoredIDs[hit.ID] = true
			}
		}
		if read := e.Stats().Documents; read != int64(len(scoredIDs)) {
			t.Errorf("read %d documents to score %d", read, len(scoredIDs))
		}
		dt.Check(t, e.Cache().Resize(4<<20))
		for i, q := range queries {
			same := func(way string) func([]Hit, error) {
				return func(hits []Hit, err error) {
					if err != nil || !slices.Equal(hits, together[i]) {
						t.Errorf("query %d, %s: different hits (%v)", i, way, err)
					}
				}
			}
			same("alone")(e.Rerank(ctx, q, lists[i], how))
			same("cached")(e.Rerank(ctx, q, lists[i], how))
			packed, err := e.Read(ctx, lists[i])
			padded, paddedErr := e.ReadPadded(ctx, lists[i])
			dt.Check(t, errors.Join(err, paddedErr))
			same("packed")(e.Score(ctx, q, packed, how))
			same("padded")(e.Score(ctx, q, padded, how))
			dt.Check(t, errors.Join(packed.Release(), packed.Release(), padded.Release()))
			if _, err := e.Score(ctx, q, packed, how); !errors.Is(err, ErrInvalid) && len(lists[i]) > 0 {
				t.Error("scored a released batch")
			}
		}
	})
}

func TestExplainGivesEachQueryTokensBestMatch(t *testing.T) {
	tokens, err := index.Halves(nil, []float32{1, 0, 0, 2, 0, 2, -1, 1})
	dt.Check(t, err)
	c := storeDocs(t, index.Shape{BOW: 2}, []index.Document{{ID: 0, BOW: tokens}, {ID: 1}}, index.WriteOptions{})
	query := Query{BOW: [][]float32{{0, 1}, {3, 0}, {-1, -4}}}
	eachDevice(t, func(t *testing.T, options Options) {
		e := c.open(t, options)
		for id, want := range [][]Match{{{Token: 1, Similarity: 2}, {Token: 0, Similarity: 3}, {Token: 0, Similarity: -1}}, {{Token: -1, Similarity: 0}, {Token: -1, Similarity: 0}, {Token: -1, Similarity: 0}}} {
			if got, err := e.Explain(t.Context(), query, int64(id)); err != nil || !slices.Equal(got, want) {
				t.Errorf("document %d: %v, %v; want %v", id, got, err, want)
			}
		}
		if _, err := e.Explain(t.Context(), query, 2); !errors.Is(err, ErrNotFound) {
			t.Errorf("an unknown id: %v", err)
		}
	})
}
