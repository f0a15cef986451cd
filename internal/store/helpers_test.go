package store

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gdsembed/gdsembed/internal/codec"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
	"github.com/x448/float16"
)

var testShape = Shape{CLS: 8, BOW: 4} // wide enough for every encoding to be lossy

// unsynced is the real file system without the waiting.
var unsynced = vfs.FS{Intercept: skipSyncs}

func skipSyncs(op vfs.Op, do func() error) error {
	if op.Kind == vfs.Sync || op.Kind == vfs.SyncDir {
		return nil
	}
	return do()
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err, kind error, words ...string) {
	t.Helper()
	if !errors.Is(err, kind) {
		t.Fatalf("got %v, want %v", err, kind)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Fatalf("%q does not mention %q", err, word)
		}
	}
}

// spillEarly makes a few documents take the paths that millions do.
func spillEarly(t testing.TB) {
	usual := spillBytes
	spillBytes = 320
	t.Cleanup(func() { spillBytes = usual })
}

// makeDoc returns a document of finite values, none of them zero, that depend on id and version.
func makeDoc(shape Shape, id int64, version uint64, tokens int) Document {
	random := rand.NewPCG(uint64(id), version)
	values := make([]float16.Float16, shape.CLS+tokens*shape.BOW)
	for i := range values {
		values[i] = float16.Float16(random.Uint64()&0xbfff | 1)
	}
	return Document{ID: id, CLS: values[:shape.CLS], BOW: values[shape.CLS:]}
}

// makeDocs returns documents with the ids 0, step, 2×step and so on.
func makeDocs(count int, step int64, version uint64) (docs []Document) {
	for i := range count {
		docs = append(docs, makeDoc(testShape, int64(i)*step, version, (i+int(version))%7))
	}
	return docs
}

func withNames(docs []Document) []Document {
	for i := range docs {
		docs[i].Name = fmt.Sprint("doc-é-", docs[i].ID)
	}
	return docs
}

// commit finishes a transaction that puts docs and deletes ids.
func commit(t testing.TB, w *Writer, docs []Document, ids ...int64) error {
	for _, doc := range docs {
		if err := w.Put(doc); err != nil {
			return errors.Join(err, w.Abort())
		}
	}
	for _, id := range ids {
		if err := w.Delete(id); err != nil {
			return errors.Join(err, w.Abort())
		}
	}
	return w.Commit(t.Context())
}

func newStore(t testing.TB, shape Shape, opts WriteOptions, docs []Document) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "store")
	w, err := create(unsynced, dir, shape, opts)
	must(t, err)
	must(t, commit(t, w, docs))
	return dir
}

func update(t testing.TB, dir string, docs []Document, ids ...int64) {
	t.Helper()
	w, err := begin(t.Context(), unsynced, dir, BeginOptions{}, nil)
	must(t, err)
	must(t, commit(t, w, docs, ids...))
}

func open(t testing.TB, dir string) *Store {
	t.Helper()
	s, err := Open(dir)
	must(t, err)
	t.Cleanup(func() { s.Close() })
	return s
}

// contents is what a store should hold.
type contents map[int64]Document

// with returns the contents after a transaction.
func (c contents) with(docs []Document, deleted ...int64) contents {
	next := contents{}
	maps.Copy(next, c)
	for _, doc := range docs {
		next[doc.ID] = doc
	}
	for _, id := range deleted {
		delete(next, id)
	}
	return next
}

// encodings are all but fp16.
var encodings = []Encoding{EncodingInt8, Encoding4Bit, Encoding2Bit, Encoding1Bit}

// decodedBy returns what the documents become in an encoding, which is nil for fp16.
func (c contents) decodedBy(encoding *encodingMeta, shape Shape) contents {
	tokens, decoded := encoding.codec(shape), contents{}
	for id, doc := range c {
		stored := make([]byte, shape.Tokens(doc)*tokens.TokenBytes())
		tokens.Encode(stored, doc.BOW, new(codec.Scratch))
		doc.BOW = make([]float16.Float16, len(doc.BOW))
		tokens.Decode(doc.BOW, stored, new(codec.Scratch))
		decoded[id] = doc
	}
	return decoded
}

func sameDoc(a, b Document) bool {
	return a.ID == b.ID && a.Name == b.Name && slices.Equal(a.CLS, b.CLS) && slices.Equal(a.BOW, b.BOW)
}

// compare returns nil if every view of the snapshot agrees with c, and Verify finds nothing. In an
// encoding, each document must be c's after exactly one rounding.
func (c contents) compare(t testing.TB, s *Store) error {
	c = c.decodedBy(s.manifest.Encoding, s.manifest.Shape)
	var ids []int64
	var tokens int64
	for id, err := range s.IDs() {
		if err != nil {
			return err
		}
		doc, err := s.Get(id)
		if err != nil || !sameDoc(doc, c[id]) {
			return errors.Join(fmt.Errorf("document %d is wrong", id), err)
		}
		name, err := s.Name(id)
		if back, err2 := s.Resolve(name); err != nil || back != id {
			return errors.Join(fmt.Errorf("id %d has the name %q, which has id %d", id, name, back), err, err2)
		}
		ids, tokens = append(ids, id), tokens+int64(s.Info().Shape.Tokens(doc))
	}
	if !slices.Equal(ids, slices.Sorted(maps.Keys(c))) {
		return fmt.Errorf("the ids are %v", ids)
	}
	if info := s.Info(); info.Documents != int64(len(c)) || info.Tokens != tokens {
		return fmt.Errorf("%+v, want %d documents and %d tokens", info, len(c), tokens)
	}
	damage, err := s.Verify(t.Context(), nil)
	if len(damage) > 0 {
		return fmt.Errorf("damage: %v", damage)
	}
	return err
}

// in is compare for the latest commit in dir. A nil c stands for no store at all.
func (c contents) in(t testing.TB, dir string) error {
	s, err := Open(dir)
	if c == nil && errors.Is(err, ErrNotStore) {
		return nil
	}
	if err != nil {
		return err
	}
	defer s.Close()
	return c.compare(t, s)
}

func list(t testing.TB, dir string) (names []string) {
	t.Helper()
	files, err := os.ReadDir(dir)
	must(t, err)
	for _, file := range files {
		names = append(names, file.Name())
	}
	return names
}

func manifestIn(dir string) (manifest, error) {
	folder, err := vfs.OpenFolder(dir)
	if err != nil {
		return manifest{}, err
	}
	defer folder.Close()
	return readManifest(folder)
}

// wantTidy checks that dir holds the store's files and nothing else.
func wantTidy(t testing.TB, dir string) {
	t.Helper()
	m, err := manifestIn(dir)
	must(t, err)
	want := []string{manifestFile}
	for _, f := range m.allFiles() {
		if filepath.Base(f.Name) == f.Name {
			want = append(want, f.Name)
		}
	}
	if slices.Sort(want); !slices.Equal(list(t, dir), want) {
		t.Fatalf("files %v, want %v", list(t, dir), want)
	}
}

func locate(t testing.TB, s *Store, id int64) Location {
	t.Helper()
	at := make([]Location, 1)
	must(t, s.Locate([]int64{id}, at))
	return at[0]
}

func flip(t testing.TB, path string, offset int64, bit int) {
	t.Helper()
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	must(t, err)
	defer file.Close()
	b := make([]byte, 1)
	_, err = file.ReadAt(b, offset)
	must(t, err)
	b[0] ^= 1 << bit
	_, err = file.WriteAt(b, offset)
	must(t, err)
}

// shortOr returns short under -short, and otherwise long.
func shortOr[T any](short, long T) T {
	if testing.Short() {
		return short
	}
	return long
}
