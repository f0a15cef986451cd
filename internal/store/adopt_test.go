package store

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/view"
)

// writeESPN writes documents as ESPN does, each padded to whole blocks, starting at an offset.
func writeESPN(t *testing.T, docs []Document, offset int64) AdoptOptions {
	dir := t.TempDir()
	opts := AdoptOptions{Data: filepath.Join(dir, "espn.bin"), Offsets: filepath.Join(dir, "espn.json"), Shape: testShape}
	file, err := os.Create(opts.Data)
	must(t, err)
	defer file.Close()
	var entries []string
	for _, doc := range docs {
		record := slices.Concat(view.Bytes(doc.CLS), view.Bytes(doc.BOW))
		padded := make([]byte, roundUp(len(record), blockBytes))
		copy(padded, record)
		_, err := file.WriteAt(padded, offset)
		must(t, err)
		entries = append(entries, fmt.Sprintf(`{"doc_id": %s, "offset_size": %d, "io_size": %d}`, base.Label(doc.ID, doc.Name), offset, len(padded)))
		offset += int64(len(padded))
	}
	must(t, os.WriteFile(opts.Offsets, []byte("["+strings.Join(entries, ",\n")+"]"), 0o666))
	return opts
}

func TestAdoptPast4GiB(t *testing.T) {
	docs := append(withNames(makeDocs(10, 1, 0)), makeDoc(testShape, 10, 0, 510), makeDoc(testShape, 11, 0, 511))
	docs[10].Name, docs[11].Name = "fills-a-block", "12"
	clear(docs[5].BOW[:testShape.BOW]) // a row of zeros that is not padding
	opts := writeESPN(t, docs, 5<<30)
	var done, total int64
	opts.Progress = func(d, all int64) { done, total = d, all }
	dir := t.TempDir()
	must(t, adopt(t.Context(), unsynced, dir, opts))
	s := open(t, dir)
	must(t, contents{}.with(docs).compare(t, s))
	if g := s.Segments()[0]; locate(t, s, 0).Offset != 5<<30 || g.Path != opts.Data || !g.Adopted || done != total || total != 13*blockBytes {
		t.Fatal(g, done, total)
	}
	wantTidy(t, dir)
}

func TestAdoptedFileIsLeftAlone(t *testing.T) {
	docs := makeDocs(10, 3, 0)
	opts := writeESPN(t, docs, 0)
	original, err := os.ReadFile(opts.Data)
	must(t, err)
	dir := t.TempDir()
	must(t, adopt(t.Context(), unsynced, dir, opts))
	want := contents{}.with(docs)
	for version := range uint64(8) {
		doc := []Document{makeDoc(testShape, int64(version%3), version+1, 2)}
		update(t, dir, doc, int64(3+3*version))
		want = want.with(doc, int64(3+3*version))
	}
	for order, segments := range []int{OrderGiven: 2, OrderCluster: 1} {
		must(t, compact(t.Context(), unsynced, dir, CompactOptions{Order: Order(order)}))
		s := open(t, dir)
		must(t, want.compare(t, s))
		now, err := os.ReadFile(opts.Data)
		if len(s.Segments()) != segments || s.Segments()[0].Adopted != (segments == 2) || !bytes.Equal(now, original) {
			t.Fatal(s.Segments(), err)
		}
	}
}

func TestAdoptOffsetsAsSaved(t *testing.T) {
	docs := makeDocs(2, 5, 0)
	opts := writeESPN(t, docs, 0)
	for _, text := range []string{
		"\ufeff[\r\n{\"doc_id\":0,\"offset_size\":0,\"io_size\":4096},\r\n{\"doc_id\":5,\"offset_size\":4096,\"io_size\":4096}\r\n]\r\n",
		`[{"io_size":4096.0,"offset_size":4096.0,"doc_id":"5","note":[1]},{"doc_id":"0","offset_size":0,"io_size":4096}]`,
	} {
		must(t, os.WriteFile(opts.Offsets, []byte(text), 0o666))
		dir := t.TempDir()
		must(t, adopt(t.Context(), unsynced, dir, opts))
		must(t, contents{}.with(docs).in(t, dir))
	}
}

func TestAdoptRefuses(t *testing.T) {
	docs := []Document{makeDoc(testShape, 0, 0, 510), makeDoc(testShape, 1, 0, 1)}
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
		must(t, os.WriteFile(opts.Offsets, []byte(text), 0o666))
		wantError(t, adopt(t.Context(), unsynced, filepath.Join(parent, "store"), opts), ErrInvalid, words, "espn.")
		if left := list(t, parent); left != nil {
			t.Fatalf("left %v", left)
		}
	}
}
