package catalog_test

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/metadata"
	"github.com/gdsembed/gdsembed/internal/store"
	"github.com/gdsembed/gdsembed/internal/store/rewrite"
	st "github.com/gdsembed/gdsembed/internal/store/storetest"
)

func begin(t *testing.T, dir string) *store.Writer {
	w, err := store.Begin(t.Context(), st.Unsynced, dir, store.BeginOptions{}, nil)
	st.Must(t, err)
	t.Cleanup(func() { st.Must(t, w.Abort()) })
	return w
}

func matching(t *testing.T, s *store.Store, filter string) ([]int64, error) {
	set, err := s.Matching(t.Context(), st.Filter(t, filter))
	if err != nil {
		return nil, err
	}
	return s.Catalog().IDs(set, 0, base.MaxPageLength)
}

// storeWithUpdates returns a store whose first segment has metadata, and whose second has only updates.
func storeWithUpdates(t *testing.T, count int) (dir string, docs []base.Document) {
	docs = st.WithMetadata(st.MakeDocs(count, 1, 0), 0)
	dir = st.NewStore(t, st.Shape, store.WriteOptions{}, docs)
	w := begin(t, dir)
	for id := 0; id < count; id += 3 {
		st.Must(t, w.UpdateMetadata(int64(id), `{"version":1}`))
		st.WithMetadata(docs[id:id+1], 1)
	}
	st.Must(t, w.Commit(t.Context()))
	return dir, docs
}

func TestAnUpdateWritesNoVectorsAndKeepsThemCached(t *testing.T) {
	dir, _ := storeWithUpdates(t, 5)
	if files := st.List(t, dir); !slices.Equal(files, []string{"000001.data", "000001.metadata", "000001.table", "000002.updates", "MANIFEST"}) {
		t.Errorf("the files are %v", files)
	}
	before, w := st.Open(t, dir), begin(t, dir)
	st.Must(t, cmp.Or(w.UpdateMetadata(1, `{"a":1}`), w.Commit(t.Context())))
	if _, changed := st.Changed(t, before); len(changed) > 0 {
		t.Errorf("the records of %v count as changed", changed)
	}
}

func TestATransactionChangesADocumentOnce(t *testing.T) {
	dir, docs := storeWithUpdates(t, 5)
	w := begin(t, dir)
	bad := docs[3]
	bad.Metadata = `{"a"}`
	st.Must(t, errors.Join(w.UpdateMetadata(0, `{"version":2}`), w.Put(docs[1]), w.Delete(2)))
	for _, err := range []error{w.UpdateMetadata(0, "{}"), w.Put(docs[0]), w.Delete(0), w.UpdateMetadata(1, "{}"), w.UpdateMetadata(2, "{}"), w.Put(bad), w.UpdateMetadata(4, "")} {
		st.WantError(t, err, base.ErrInvalid, "document")
	}
	st.Must(t, w.Commit(t.Context()))
	st.Must(t, st.Contents{}.With(docs).With(st.WithMetadata(docs[:1], 2), 2).In(t, dir))
}

func TestDamageIsNoticedAndNeverGivesAWrongAnswer(t *testing.T) {
	dir, docs := storeWithUpdates(t, st.ShortOr(1200, 5000))
	const filter = `{"odd":{"$ne":true},"version":{"$lt":1}}`
	want, err := matching(t, st.Open(t, dir), filter)
	st.Must(t, err)
	check := func(path string) {
		t.Helper()
		s, err := store.Open(dir)
		st.Must(t, err)
		defer s.Close()
		isRight := func(right bool, err error) bool {
			return right && err == nil || errors.Is(err, base.ErrCorrupt) && strings.Contains(err.Error(), path)
		}
		if got, err := matching(t, s, filter); !isRight(slices.Equal(got, want), err) {
			t.Fatalf("the filter gives %v, %v", got, err)
		}
		for id := 0; id < len(docs); id += 50 {
			_, readErr := s.Get(int64(id))
			if got, err := s.Metadata(int64(id)); !isRight(got == docs[id].Metadata, err) || readErr != nil {
				t.Fatalf("document %d has %s, %v, %v", id, got, err, readErr)
			}
		}
		if found, err := s.Verify(t.Context(), nil); err != nil || len(found) != 1 || found[0].File != path {
			t.Fatalf("the damage is %v, %v", found, err)
		}
	}
	for _, name := range []string{"000001.metadata", "000002.updates"} {
		path := filepath.Join(dir, name)
		whole, err := os.ReadFile(path)
		st.Must(t, err)
		for offset := len(whole) - 1; offset >= 0; offset -= 5 + (len(whole)-offset)/st.ShortOr(8, 64) {
			st.Flip(t, path, int64(offset), offset%8)
			check(path)
			st.Flip(t, path, int64(offset), offset%8)
		}
		for _, data := range [][]byte{nil, whole[:50], whole[:len(whole)-1], whole[8:], append(whole, 0), make([]byte, len(whole))} {
			st.Must(t, os.WriteFile(path, data, 0o666))
			check(path)
		}
		st.Must(t, os.Remove(path))
		check(path)
		st.Must(t, os.WriteFile(path, whole, 0o666))

		open := st.Open(t, dir)
		_, err = matching(t, open, filter)
		st.Must(t, cmp.Or(err, os.Truncate(path, 0)))
		_, err = matching(t, open, filter)
		st.WantError(t, err, base.ErrCorrupt, name)
		st.Must(t, os.WriteFile(path, whole, 0o666))
	}
}

func TestPuttingDocumentsAgainMendsLostMetadata(t *testing.T) {
	for _, name := range []string{"000001.metadata", "000002.updates"} {
		dir, docs := storeWithUpdates(t, 5)
		st.Must(t, os.Remove(filepath.Join(dir, name)))
		st.WantError(t, rewrite.Compact(t.Context(), st.Unsynced, dir, rewrite.CompactOptions{}), base.ErrCorrupt, name, "again")
		w := begin(t, dir)
		st.WantError(t, w.Put(st.MakeDocs(2, 1, 0)[1]), base.ErrCorrupt, name) // it would keep metadata that is lost
		st.Must(t, st.Commit(t, w, docs))
		if got, err := matching(t, st.Open(t, dir), `{"odd":true}`); name == "000001.metadata" && !slices.Equal(got, []int64{1, 3}) {
			t.Errorf("got %v, %v", got, err)
		}
		st.Must(t, rewrite.Compact(t.Context(), st.Unsynced, dir, rewrite.CompactOptions{}))
		st.Must(t, st.Contents{}.With(docs).In(t, dir))
	}
}

func TestManyFieldNamesCostLittle(t *testing.T) {
	const fieldsEach = 100
	docs := st.MakeDocs(st.ShortOr(1000, 10_000), 1, 0)
	given := 0
	for i := range docs {
		fields := object{}
		for j := range fieldsEach {
			fields[fmt.Sprint("field", i*fieldsEach+j)] = j
		}
		docs[i].Metadata = base.Metadata(text(t, fields))
		given += len(docs[i].Metadata)
	}
	s := st.Open(t, st.NewStore(t, st.Shape, store.WriteOptions{}, docs))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	got, err := matching(t, s, `{"field77703":3}`)
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; !slices.Equal(got, []int64{777}) || allocated > 1<<20 || s.Info().MetadataBytes > 2*int64(given) {
		t.Errorf("got %v, %v, and allocated %d bytes; %d bytes of JSON take %d on disk", got, err, allocated, given, s.Info().MetadataBytes)
	}
}

func TestTheLargestObjectAndALongList(t *testing.T) {
	docs := st.MakeDocs(3, 1, 0)
	docs[0].Metadata = base.Metadata(`{"a":"` + strings.Repeat("x", 1000) + `"}`) // nearly fills a block
	docs[1].Metadata, docs[2].Metadata = base.Metadata(`{"a":"`+strings.Repeat("x", metadata.MaxBytes-8)+`"}`), `{"a":99999}`
	dir := st.NewStore(t, st.Shape, store.WriteOptions{}, docs)
	st.Must(t, st.Contents{}.With(docs).In(t, dir))
	values := []any{strings.Repeat("x", metadata.MaxBytes-8)}
	for i := range 100_000 {
		values = append(values, i)
	}
	if got, err := matching(t, st.Open(t, dir), text(t, object{"a": object{"$in": values}})); !slices.Equal(got, []int64{1, 2}) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestWritingMetadataTakesBoundedMemory(t *testing.T) {
	liveHeap := func() uint64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return stats.HeapAlloc
	}
	w, err := store.Create(st.Unsynced, t.TempDir(), st.Shape, store.WriteOptions{})
	st.Must(t, err)
	defer func() { st.Must(t, w.Abort()) }()
	before, doc, padding := liveHeap(), st.MakeDoc(st.Shape, 0, 0, 0), strings.Repeat("text ", 400)
	for doc.ID = range st.ShortOr[int64](50_000, 500_000) { // 100 MB or 1 GB
		doc.Metadata = base.Metadata(fmt.Sprintf(`{"n":%d,"text":"%d %s"}`, doc.ID, doc.ID, padding))
		st.Must(t, w.Put(doc))
	}
	if grown := int64(liveHeap() - before); grown > 48<<20 {
		t.Errorf("the heap grew by %d MiB", grown>>20)
	}
}
