package gds

import (
	"errors"
	"testing"

	"github.com/gdsembed/gdsembed/index"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
)

func awaitSketch(t *testing.T, e *Engine) index.SketchInfo {
	t.Helper()
	eventually(t, "no sketch is due", func() bool { return !e.Info().Store.SketchDue && !e.retrainer.running.Load() })
	return e.Info().Store.Sketch
}

func TestAStoreThatStartsEmptyEndsUpSearchingWell(t *testing.T) {
	final, queries := sized[int64](12_000, 100_000), unseen(textual, 1, sized[int64](10, 100))
	e := storeDocs(t, textual, nil, index.WriteOptions{}).open(t, Options{})
	for count := int64(0); count < final; {
		next := min(3*count+10, count+final/3, final)
		dt.Check(t, e.Put(t.Context(), wordy(textual, 1, count, next)))
		if count = next; count < 1000 && e.Info().Store.SketchDue {
			t.Errorf("a sketch is due for %d documents", count)
		}
		wantRecall(t, e, queries, SearchOptions{}, count)
	}
	if info := awaitSketch(t, e); info.Centroids < 1000 {
		t.Errorf("%+v", info)
	}
	wantRecall(t, e, queries, SearchOptions{}, 100)
}

func TestAStoreThatWasPackedWithoutASketchGetsNone(t *testing.T) {
	e := storeDocs(t, textual, wordy(textual, 1, 0, 10), index.WriteOptions{}).open(t, Options{})
	dt.Check(t, e.Put(t.Context(), wordy(textual, 1, 10, 6000)))
	if e.Info().Store.SketchDue {
		t.Error("a sketch is due")
	}
}

func TestARetrainingSurvivesACloseAndKeepsItsOptions(t *testing.T) {
	c := storeDocs(t, textual, wordy(textual, 1, 0, 1000), index.WriteOptions{})
	writer := c.open(t, Options{ManualRetraining: true})
	dt.Check(t, writer.BuildSketch(t.Context(), SketchOptions{Centroids: 300, NoResiduals: true}))
	dt.Check(t, writer.Put(t.Context(), wordy(textual, 1, 1000, 1500)))
	if info := writer.Info().Store; info.SketchDue || info.Sketch.Drift > 0.1 {
		t.Errorf("after more of the same: %+v", info.Sketch)
	}
	dt.Check(t, writer.Put(t.Context(), wordy(textual, 2, 1500, 2200)))
	due := writer.Info().Store
	dt.Check(t, writer.Close())
	wantDefaultRecall(t, "while a retraining is due", c.open(t, Options{ManualRetraining: true}), unseen(textual, 2, 20), SearchOptions{})

	first, second := c.open(t, Options{}), c.open(t, Options{})
	awaitSketch(t, first)
	info := awaitSketch(t, second)
	if !due.SketchDue || info.Outgrown != 0 || info.ResidualBytes != 0 || info.Centroids > 301 || second.Info().Store.Generation != due.Generation+2 {
		t.Errorf("%+v became %+v; want one build with the same options, and its measurement", due.Sketch, info)
	}
}

func TestTokensThatFitNoCentroidMakeASketchDue(t *testing.T) {
	e, r := sketched(t, storeDocs(t, textual, wordy(textual, 1, 0, 3000), index.WriteOptions{}), Options{ManualRetraining: true}), seeded(1)
	var scattered []index.Document // their tokens form no clusters, so no centroids can be added for them
	for id := range int64(400) {
		scattered = append(scattered, randomDoc(r, textual, 5000+id, 12))
	}
	dt.Check(t, e.Put(t.Context(), scattered))
	if info := e.Info().Store; !info.SketchDue || info.Sketch.Drift < 1 {
		t.Errorf("%+v", info.Sketch)
	}
	dt.Check(t, e.BuildSketch(t.Context(), SketchOptions{IfDue: true}))
	if info := e.Info().Store; info.SketchDue || info.Sketch.Drift != 0 {
		t.Errorf("after retraining: %+v", info.Sketch)
	}
}

func TestRecallSurvivesCompactionAndConversion(t *testing.T) {
	e := storeDocs(t, textual, wordy(textual, 1, 0, 2000), index.WriteOptions{}).open(t, Options{})
	dt.Check(t, errors.Join(e.Put(t.Context(), wordy(textual, 1, 2000, 3900)), e.Put(t.Context(), wordy(textual, 1, 3900, 5700))))
	queries := unseen(textual, 1, 40)
	dt.Check(t, e.BuildSketch(t.Context(), SketchOptions{Queries: queries}))
	if info := e.Info().Store; info.Segments != 3 || !info.Sketch.GivenQueries || info.Sketch.Queries != 40 || info.Sketch.Recall < 0.99 {
		t.Fatalf("the test needs three segments too small for lists, and a measurement: %+v", info)
	}
	dt.Check(t, e.Compact(t.Context(), index.CompactOptions{}))
	if report := wantDefaultRecall(t, "compacted", e, queries, SearchOptions{}); report.ByResiduals == 0 {
		t.Errorf("compacted: %+v", report)
	}
	dt.Check(t, e.Compact(t.Context(), index.CompactOptions{Encoding: index.Encoding2Bit, Force: true}))
	if report := wantDefaultRecall(t, "in 2 bits", e, queries, SearchOptions{}); report.ByResiduals > 0 || e.Info().Store.Sketch.ResidualBytes > 0 {
		t.Errorf("in 2 bits: %+v", report)
	}
}
