package gds

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/base"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
)

func create(t *testing.T, dir string) *Engine {
	e, err := Open(dir, Options{Create: true, Device: "cpu", IO: "pread", CacheBytes: 1 << 20})
	return closeLater(t, e, err)
}

func TestAStoreStartsEmpty(t *testing.T) {
	ctx, r, dir := t.Context(), seeded(1), filepath.Join(t.TempDir(), "store")
	writer, reader, query := create(t, dir), create(t, dir), randomQuery(r, tiny, 3)
	hits, err := reader.Search(ctx, query, SearchOptions{Where: filter(t, `{"a":1}`), Metadata: &Fields{All: true}})
	count, countErr := reader.Count(ctx, filter(t, `{"a":null}`))
	_, deleteErr := writer.DeleteWhere(ctx, filter(t, `{"a":null}`))
	_, getErr := reader.Get(ctx, &Lookup{})
	if dt.Check(t, errors.Join(err, countErr, deleteErr, getErr, writer.Compact(ctx, index.CompactOptions{}), writer.Snapshot(ctx, dir+"2"))); len(hits) > 0 || count > 0 {
		t.Fatal(hits, count)
	}
	_, rerankErr := reader.Rerank(ctx, query, []int64{7}, RerankOptions{})
	_, readErr := reader.Read(ctx, []int64{7})
	_, explainErr := reader.Explain(ctx, query, 7)
	for _, err := range []error{rerankErr, readErr, explainErr, writer.Delete(ctx, []int64{7})} {
		if !errors.Is(err, ErrNotFound) {
			t.Errorf("an unknown id gives %v", err)
		}
	}
	request, err := reader.newRequest([]Query{query}, SearchOptions{})
	dt.Check(t, err)
	if report, err := reader.MeasureRecall(ctx, request, nil); err != nil || report.ByRecords != 0 {
		t.Errorf("the measurement is %+v, %v", report, err)
	}
	prefetch, err := reader.Prefetch(ctx, query, RerankOptions{})
	dt.Check(t, errors.Join(err, prefetch.Add([]int64{0})))

	doc, wide := randomDoc(r, tiny, 0, 2), randomDoc(r, usual, 0, 2)
	wide.TokenWidth, wide.Metadata = usual.BOW, "[]"
	for _, err := range []error{writer.Put(ctx, []index.Document{doc}), writer.Put(ctx, []index.Document{wide}), writer.BuildSketch(ctx, SketchOptions{})} {
		if !errors.Is(err, ErrInvalid) || reader.Schema() != (base.Schema{}) {
			t.Fatalf("got %v, and the schema %v", err, reader.Schema())
		}
	}
	doc.TokenWidth, doc.Name, wide.Metadata = tiny.BOW, "first", ""
	dt.Check(t, writer.Put(ctx, []index.Document{doc}))
	if want := (base.Schema{Shape: tiny, Named: true}); reader.Schema() != want || create(t, dir).Schema() != want {
		t.Errorf("the schema is %v", reader.Schema())
	}
	if err := reader.Put(ctx, []index.Document{wide}); !errors.Is(err, ErrInvalid) {
		t.Errorf("other widths give %v", err)
	}
	found, err := reader.SearchNames(ctx, query, SearchOptions{})
	finished, _, finishErr := prefetch.Finish(ctx, []int64{0})
	if dt.Check(t, errors.Join(err, finishErr)); len(found) != 1 || found[0].Name != "first" || len(finished) != 1 || finished[0] != found[0].Hit {
		t.Errorf("the search found %v, and the prefetch %v", found, finished)
	}
}

func TestRivalCreatorsGetOneStore(t *testing.T) {
	for round := range sized(6, 200) {
		parent := t.TempDir()
		dir := filepath.Join(parent, "store")
		if round%2 == 0 {
			dt.Check(t, os.Mkdir(dir, 0o777))
		}
		var rivals sync.WaitGroup
		for rival := range 4 {
			rivals.Go(func() {
				doc, err := index.NewDocument(int64(rival), []float32{1}, nil)
				if err = errors.Join(err, index.CreateEmpty(t.Context(), dir, "model")); err == nil {
					var w *index.Writer
					if w, err = index.Begin(dir); err == nil {
						err = errors.Join(w.Put(doc), w.Commit(t.Context()))
					}
				}
				if err != nil {
					t.Error(err)
				}
			})
		}
		rivals.Wait()
		store, err := index.Open(dir)
		dt.Check(t, err)
		if left, _ := os.ReadDir(parent); store.Info().Documents != 4 || len(left) != 1 {
			t.Errorf("%d documents, and the folders %v", store.Info().Documents, left)
		}
		dt.Check(t, store.Close())
	}
}

func TestCreateLeavesOtherFilesAlone(t *testing.T) {
	dir := t.TempDir()
	dt.Check(t, os.WriteFile(filepath.Join(dir, "notes.txt"), nil, 0o666))
	_, err := Open(dir, Options{Create: true})
	if left, _ := os.ReadDir(dir); !errors.Is(err, index.ErrExists) || fmt.Sprint(left) != "[- notes.txt]" {
		t.Errorf("got %v, and the files %v", err, left)
	}
}

func filter(t testing.TB, text string) *Filter {
	t.Helper()
	parsed, err := ParseFilter(text)
	dt.Check(t, err)
	return parsed
}
