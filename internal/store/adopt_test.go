package store_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/store"
	"github.com/gdsembed/gdsembed/internal/store/rewrite"
	"github.com/gdsembed/gdsembed/internal/store/segment"
	st "github.com/gdsembed/gdsembed/internal/store/storetest"
	"github.com/gdsembed/gdsembed/internal/view"
)

// writeESPN writes documents as ESPN does, each padded to whole blocks, starting at an offset.
func writeESPN(t *testing.T, docs []base.Document, offset int64) store.AdoptOptions {
	dir := t.TempDir()
	opts := store.AdoptOptions{Data: filepath.Join(dir, "espn.bin"), Offsets: filepath.Join(dir, "espn.json"), Shape: st.Shape}
	file, err := os.Create(opts.Data)
	st.Must(t, err)
	defer file.Close()
	var entries []string
	for _, doc := range docs {
		record := slices.Concat(view.Bytes(doc.CLS), view.Bytes(doc.BOW))
		padded := make([]byte, segment.RoundUp(len(record), segment.BlockBytes))
		copy(padded, record)
		_, err := file.WriteAt(padded, offset)
		st.Must(t, err)
		entries = append(entries, fmt.Sprintf(`{"doc_id": %s, "offset_size": %d, "io_size": %d}`, base.Label(doc.ID, doc.Name), offset, len(padded)))
		offset += int64(len(padded))
	}
	st.Must(t, os.WriteFile(opts.Offsets, []byte("["+strings.Join(entries, ",\n")+"]"), 0o666))
	return opts
}

func TestAdoptPast4GiB(t *testing.T) {
	docs := append(st.WithNames(st.MakeDocs(10, 1, 0)), st.MakeDoc(st.Shape, 10, 0, 510), st.MakeDoc(st.Shape, 11, 0, 511))
	docs[10].Name, docs[11].Name = "fills-a-block", "12"
	clear(docs[5].BOW[:st.Shape.BOW]) // a row of zeros that is not padding
	opts := writeESPN(t, docs, 5<<30)
	var done, total int64
	opts.Progress = func(d, all int64) { done, total = d, all }
	dir := t.TempDir()
	st.Must(t, store.Adopt(t.Context(), st.Unsynced, dir, opts))
	s := st.Open(t, dir)
	st.Must(t, st.Contents{}.With(docs).Compare(t, s))
	if g := s.Segments()[0]; st.Locate(t, s, 0).Offset != 5<<30 || g.Path != opts.Data || !g.Adopted || done != total || total != 13*segment.BlockBytes {
		t.Fatal(g, done, total)
	}
	st.WantTidy(t, dir)
}

func TestAdoptedFileIsLeftAlone(t *testing.T) {
	docs := st.MakeDocs(10, 3, 0)
	opts := writeESPN(t, docs, 0)
	original, err := os.ReadFile(opts.Data)
	st.Must(t, err)
	dir := t.TempDir()
	st.Must(t, store.Adopt(t.Context(), st.Unsynced, dir, opts))
	want := st.Contents{}.With(docs)
	for version := range uint64(8) {
		doc := []base.Document{st.MakeDoc(st.Shape, int64(version%3), version+1, 2)}
		st.Update(t, dir, doc, int64(3+3*version))
		want = want.With(doc, int64(3+3*version))
	}
	for order, segments := range []int{rewrite.OrderGiven: 2, rewrite.OrderCluster: 1} {
		st.Must(t, rewrite.Compact(t.Context(), st.Unsynced, dir, rewrite.CompactOptions{Order: rewrite.Order(order)}))
		s := st.Open(t, dir)
		st.Must(t, want.Compare(t, s))
		now, err := os.ReadFile(opts.Data)
		if len(s.Segments()) != segments || s.Segments()[0].Adopted != (segments == 2) || !bytes.Equal(now, original) {
			t.Fatal(s.Segments(), err)
		}
	}
}

func TestAdoptOffsetsAsSaved(t *testing.T) {
	docs := st.MakeDocs(2, 5, 0)
	opts := writeESPN(t, docs, 0)
	for _, text := range []string{
		"\ufeff[\r\n{\"doc_id\":0,\"offset_size\":0,\"io_size\":4096},\r\n{\"doc_id\":5,\"offset_size\":4096,\"io_size\":4096}\r\n]\r\n",
		`[{"io_size":4096.0,"offset_size":4096.0,"doc_id":"5","note":[1]},{"doc_id":"0","offset_size":0,"io_size":4096}]`,
	} {
		st.Must(t, os.WriteFile(opts.Offsets, []byte(text), 0o666))
		dir := t.TempDir()
		st.Must(t, store.Adopt(t.Context(), st.Unsynced, dir, opts))
		st.Must(t, st.Contents{}.With(docs).In(t, dir))
	}
}

func TestAdoptRefuses(t *testing.T) {
	docs := []base.Document{st.MakeDoc(st.Shape, 0, 0, 510), st.MakeDoc(st.Shape, 1, 0, 1)}
	docs[1].BOW[2] = 0x7e00
	opts := writeESPN(t, docs, 0)
	entry := func(id any, offset, size int64) string {
		return fmt.Sprintf(`{"doc_id":%v,"offset_size":%d,"io_size":%d}`, id, offset, size)
	}
	good := entry(0, 0, 4096)
	parent := t.TempDir()
	for text, words := range map[string]string{
		"":                                       "does not start with [",
		good:                                     "does not start with [",
		"[]":                                     "no documents",
		"[" + good:                               "truncated",
		"[" + good + ",":                         "truncated",
		"[" + good + "][]":                       "text follows",
		"[[0, 0, 4096]]":                         "entry 0: invalid input: found a JSON array",
		`[{"doc_id":1,"io_size":4096}]`:          `"offset_size" is missing`,
		"[" + good + "," + good + "]":            "duplicate id 0: rows 0 and 1",
		"[" + entry(-1, 0, 4096) + "]":           "doc_id",
		"[" + entry(`"a "`, 0, 4096) + "]":       "white space",
		"[" + entry(1, 8, 4096) + "]":            "multiple of 16",
		"[" + entry(1, 0, 1<<50) + "]":           "io_size",
		"[" + entry(1, 1<<63-16, 4096) + "]":     "pass the end",
		"[" + entry(1, 4096, 8192) + "]":         "pass the end",
		"[" + entry(1, 0, 4090) + "]":            "check the widths",
		"[" + entry(7, 4096, 4096) + "]":         "document 7: value 2 of token 0 is NaN",
		`["` + strings.Repeat("x", 3<<20) + `"]`: "longer than",
	} {
		st.Must(t, os.WriteFile(opts.Offsets, []byte(text), 0o666))
		st.WantError(t, store.Adopt(t.Context(), st.Unsynced, filepath.Join(parent, "store"), opts), base.ErrInvalid, words, "espn.")
		if left := st.List(t, parent); left != nil {
			t.Fatalf("left %v", left)
		}
	}
}

func FuzzOffsets(f *testing.F) {
	f.Add(st.Seed(f, "espn.json"))
	f.Add([]byte(`[{"doc_id":"\u00e9","offset_size":16.0,"io_size":32},null]`))
	f.Fuzz(func(t *testing.T, data []byte) {
		dir := t.TempDir()
		opts := store.AdoptOptions{Data: st.FixtureData, Offsets: filepath.Join(dir, "offsets"), Shape: st.Shape}
		st.Must(t, os.WriteFile(opts.Offsets, data, 0o666))
		if err := store.Adopt(t.Context(), st.Unsynced, filepath.Join(dir, "store"), opts); err != nil {
			st.WantError(t, err, base.ErrInvalid)
		} else if damage, err := st.Open(t, filepath.Join(dir, "store")).Verify(t.Context(), nil); err != nil || damage != nil {
			t.Fatal(damage, err)
		}
	})
}
