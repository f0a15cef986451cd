package gds

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/gdsembed/gdsembed/gds/internal/search"
	"github.com/gdsembed/gdsembed/index"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/x448/float16"
)

var textual = index.Shape{BOW: 64}

func mustQuery(t *testing.T, e *Engine, queries []Query, options SearchOptions) *Result {
	t.Helper()
	result, err := e.rank(t.Context(), queries, nil, options, false)
	dt.Check(t, err)
	return result
}

func measured(t *testing.T, e *Engine, queries []Query, options SearchOptions) RecallReport {
	t.Helper()
	request, err := e.newRequest(queries, options)
	dt.Check(t, err)
	report, err := e.MeasureRecall(t.Context(), request, nil)
	dt.Check(t, err)
	return report
}

// wantDefaultRecall returns what it has measured.
func wantDefaultRecall(t *testing.T, what string, e *Engine, queries []Query, options SearchOptions) RecallReport {
	t.Helper()
	report := measured(t, e, queries, options)
	if report.Recall < 0.99 {
		t.Errorf("%s: %+v, with %+v", what, report, e.Info().Store.Sketch)
	}
	return report
}

func firstTokens(queries []Query, count int) (short []Query) {
	for _, q := range queries {
		short = append(short, Query{BOW: q.BOW[:min(count, len(q.BOW))]})
	}
	return short
}

// altered returns a document's tokens with some noise, and with the first of them longer by a factor.
func altered(r *rand.Rand, doc index.Document, id int64, noise float64, firstLonger float32) index.Document {
	copied := index.Document{ID: id, BOW: slices.Clone(doc.BOW)}
	for i, value := range doc.BOW {
		changed := value.Float32() + float32(noise*r.NormFloat64())
		if i < textual.BOW {
			changed *= firstLonger
		}
		copied.BOW[i] = float16.Fromfloat32(changed)
	}
	return copied
}

func TestUnusualQueriesGetTheDefaultRecall(t *testing.T) {
	docs, queries := wordy(textual, 1, 0, 6000), unseen(textual, 1, sized[int64](30, 100))
	c := storeDocs(t, textual, docs, index.WriteOptions{})
	for _, noResiduals := range []bool{true, false} {
		dt.Check(t, c.open(t, Options{}).BuildSketch(t.Context(), SketchOptions{NoResiduals: noResiduals, Queries: queries[:1]}))
		eachDevice(t, func(t *testing.T, options Options) {
			e := c.open(t, options)
			usual := wantDefaultRecall(t, "usual queries", e, queries, SearchOptions{})
			if info := e.Info().Search; info.Residuals == noResiduals || noResiduals != (usual.ByResiduals == 0) || !noResiduals && usual.ByRecords > 60 {
				t.Errorf("%+v, in %+v", usual, info)
			}
			if hasty := measured(t, e, queries, SearchOptions{Recall: 0.9}); hasty.Recall < 0.9 || hasty.ByRecords >= usual.ByRecords {
				t.Errorf("with a recall of 0.9: %+v, and by default: %+v", hasty, usual)
			}
			if exact := measured(t, e, queries[:2], SearchOptions{Recall: 1}); exact.Recall != 1 || exact.ByRecords != 6000 {
				t.Errorf("with a recall of 1: %+v", exact)
			}
			for _, tokens := range []int{1, 2, 4} {
				wantDefaultRecall(t, fmt.Sprint(tokens, " tokens"), e, firstTokens(queries, tokens), SearchOptions{})
			}
			wantDefaultRecall(t, "a subject that the store lacks", e, unseen(textual, 2, 20), SearchOptions{})
			wantDefaultRecall(t, "the top 100", e, queries[:10], SearchOptions{TopK: 100})
			for _, excluded := range []int{100, 3000} {
				var recall float64
				for _, q := range queries {
					best := idsOf(mustSearch(t, e, q, SearchOptions{TopK: excluded, Exact: true}))
					recall += measured(t, e, []Query{q}, SearchOptions{Except: &IDSet{IDs: best}}).Recall / float64(len(queries))
				}
				if recall < 0.99 {
					t.Errorf("without the best %d: recall %.3f", excluded, recall)
				}
			}
		})
	}
}

func TestUnusualDocumentsAreFound(t *testing.T) {
	eachDevice(t, func(t *testing.T, options Options) {
		docs, r := wordy(textual, 1, 0, 5000), seeded(3)
		docs[5] = altered(r, docs[5], 5, 0, 30)
		options.ManualRetraining = true
		e := sketched(t, storeDocs(t, textual, docs, index.WriteOptions{}), options)
		if report := wantDefaultRecall(t, "beside one long token", e, unseen(textual, 1, 30), SearchOptions{}); report.ByRecords > 60 {
			t.Errorf("one long token has spoiled the estimates: %+v", report)
		}

		var copies []index.Document
		for id := range int64(200) {
			copies = append(copies, altered(r, docs[7], 6000+id, 0.01, 1))
		}
		dt.Check(t, e.Put(t.Context(), copies))
		wantDefaultRecall(t, "near-copies", e, []Query{queryOf(copies[0], textual), queryOf(copies[100], textual), queryOf(copies[199], textual)}, SearchOptions{})

		trained := e.Info().Store.Sketch.Centroids
		for _, doc := range wordy(textual, 3, 7000, 7003) { // too few to add centroids for
			dt.Check(t, e.Put(t.Context(), []index.Document{doc}))
			if hits := mustSearch(t, e, queryOf(doc, textual), SearchOptions{TopK: 2}); !slices.Contains(idsOf(hits), doc.ID) {
				t.Errorf("a lone document on a new subject: found %v", hits)
			}
		}
		dt.Check(t, e.Put(t.Context(), wordy(textual, 2, 8000, 8200)))
		wantDefaultRecall(t, "a new subject", e, unseen(textual, 2, 30), SearchOptions{})
		if added := e.Info().Store.Sketch.Centroids - trained; added < 100 {
			t.Errorf("a new subject added %d centroids", added)
		}
		dt.Check(t, e.Compact(t.Context(), index.CompactOptions{}))
		wantDefaultRecall(t, "the new subject, compacted", e, unseen(textual, 2, 30), SearchOptions{})
	})
}

func TestUselessEstimatesLeadToAnExactScan(t *testing.T) {
	eachDevice(t, func(t *testing.T, options Options) {
		e, r := newCorpus(t, textual, 6000, 4).open(t, options), seeded(1)
		dt.Check(t, e.BuildSketch(t.Context(), SketchOptions{Centroids: 8, NoResiduals: true}))
		if report := measured(t, e, []Query{randomQuery(r, textual, 3), randomQuery(r, textual, 8)}, SearchOptions{}); report.Recall != 1 || report.ByRecords != 6000 {
			t.Errorf("%+v", report)
		}
	})
}

func TestAQueryGetsTheSameHitsInAnyCompany(t *testing.T) {
	eachDevice(t, func(t *testing.T, options Options) {
		options.CacheBytes = 1 << 20
		e := sketched(t, storeDocs(t, textual, wordy(textual, 1, 0, 5000), index.WriteOptions{}), options)
		queries := slices.Concat(unseen(textual, 1, 40), firstTokens(unseen(textual, 1, 10), 1), unseen(textual, 2, 3))
		how := SearchOptions{Recall: 0.9} // at which the hits depend most on what is read
		batch := mustQuery(t, e, queries, how)
		var callers sync.WaitGroup
		for i, q := range queries {
			callers.Go(func() {
				alone, err := e.rank(t.Context(), []Query{q}, nil, how, false)
				if err != nil || !slices.Equal(alone.Keys.Numbers, batch.Keys.Numbers[10*i:][:10]) || alone.ByRecords[0] != batch.ByRecords[i] {
					t.Errorf("query %d alone: %+v, %v; in the batch it read %d", i, alone, err, batch.ByRecords[i])
				}
			})
		}
		callers.Wait()
	})
}

func TestResidualsThatDoNotFitAreLeftOnTheDisk(t *testing.T) {
	c := storeDocs(t, textual, wordy(textual, 1, 0, 4000), index.WriteOptions{})
	sketch := sketched(t, c, Options{}).Info().Store.Sketch
	e, err := open(c.dir, ready(t, Options{Device: "cpu"}), seams{memoryLimit: sketch.Bytes})
	closeLater(t, e, err)
	report, info := wantDefaultRecall(t, "short of memory", e, unseen(textual, 1, 20), SearchOptions{}), e.Info().Search
	if report.ByResiduals > 0 || info.Residuals || info.Reason == "" {
		t.Errorf("%+v, in %+v", report, info)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func TestTheMonitorMeasuresRealSearches(t *testing.T) {
	c := storeDocs(t, textual, wordy(textual, 1, 0, 2000), index.WriteOptions{})
	sketched(t, c, Options{})
	e, err := open(c.dir, ready(t, Options{MonitorRecall: true}), seams{monitorDelay: time.Millisecond})
	closeLater(t, e, err)
	q := unseen(textual, 1, 1)[0]
	mustSearch(t, e, q, SearchOptions{Exact: true})
	if stats := e.Stats().Recall; stats != (RecallStats{}) {
		t.Errorf("before any search that could miss: %+v", stats)
	}
	mustSearch(t, e, q, SearchOptions{Except: &IDSet{IDs: span(0, 500)}})
	eventually(t, "the search is measured", func() bool { return e.Stats().Recall.Queries > 0 })
	if stats := e.Stats(); stats.Recall.Queries != 1 || stats.Recall.Recall < 0.9 || stats.Requests != 2 {
		t.Errorf("%+v, after %d requests", stats.Recall, stats.Requests)
	}
}

func TestCautionFollowsTheMeasuredRecall(t *testing.T) {
	e := sketched(t, storeDocs(t, textual, wordy(textual, 1, 0, 3000), index.WriteOptions{}), Options{})
	queries := unseen(textual, 1, 10)
	before := measured(t, e, queries, SearchOptions{})
	for range 4 {
		e.monitor.record(search.Comparison{Queries: 32, Exact: 320, Found: 310, Allowed: 1.6})
	}
	if after, stats := measured(t, e, queries, SearchOptions{}), e.Stats().Recall; after.ByRecords <= before.ByRecords || math.Abs(stats.Recall-310./320) > 1e-9 {
		t.Errorf("%+v became %+v, with %+v", before, after, stats)
	}
	for range 60 {
		e.monitor.record(search.Comparison{Queries: 32, Exact: 320, Found: 320, Allowed: 1.6})
	}
	if caution := e.Stats().Recall.Caution; caution != 0 {
		t.Errorf("after a long run without a miss, the caution is %v", caution)
	}
}
