// Package storetest has what the tests of the store's packages share.
package storetest

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/metadata"
	"github.com/gdsembed/gdsembed/internal/store"
	"github.com/gdsembed/gdsembed/internal/store/component"
	"github.com/gdsembed/gdsembed/internal/store/manifest"
	"github.com/gdsembed/gdsembed/internal/store/rewrite"
	"github.com/gdsembed/gdsembed/internal/store/spill"
	"github.com/gdsembed/gdsembed/internal/store/stack"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
	"github.com/x448/float16"
	"golang.org/x/sys/unix"
)

// Shape is the shape of most test stores.
var Shape = base.Shape{CLS: 8, BOW: 4} // wide enough for every encoding to be lossy

// Unsynced is the real file system without the waiting.
var Unsynced = vfs.FS{Intercept: SkipSyncs}

// SkipSyncs performs every call but the syncs.
func SkipSyncs(op vfs.Op, do func() error) error {
	if op.Kind == vfs.Sync || op.Kind == vfs.SyncDir {
		return nil
	}
	return do()
}

// Must ends the test if err is not nil.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// WantError ends the test unless err is of a kind and mentions all the words.
func WantError(t testing.TB, err, kind error, words ...string) {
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

// SpillEarly makes a few documents take the paths that millions do.
func SpillEarly(t testing.TB) {
	usual := spill.HeapBytes
	spill.HeapBytes = 320
	t.Cleanup(func() { spill.HeapBytes = usual })
}

// MakeDoc returns a document of finite values, none of them zero, that depend on id and version.
func MakeDoc(shape base.Shape, id int64, version uint64, tokens int) base.Document {
	random := rand.NewPCG(uint64(id), version)
	values := make([]float16.Float16, shape.CLS+tokens*shape.BOW)
	for i := range values {
		values[i] = float16.Float16(random.Uint64()&0xbfff | 1)
	}
	return base.Document{ID: id, CLS: values[:shape.CLS], BOW: values[shape.CLS:]}
}

// MakeDocs returns documents with the ids 0, step, 2×step and so on.
func MakeDocs(count int, step int64, version uint64) (docs []base.Document) {
	for i := range count {
		docs = append(docs, MakeDoc(Shape, int64(i)*step, version, (i+int(version))%7))
	}
	return docs
}

// WithNames gives each document a string id.
func WithNames(docs []base.Document) []base.Document {
	for i := range docs {
		docs[i].Name = fmt.Sprint("doc-é-", docs[i].ID)
	}
	return docs
}

// WithMetadata gives each document an object that depends on its id and a version.
func WithMetadata(docs []base.Document, version int) []base.Document {
	for i := range docs {
		docs[i].Metadata = base.Metadata(fmt.Sprintf(`{"odd":%t,"version":%d}`, docs[i].ID%2 == 1, version))
	}
	return docs
}

// Filter parses a filter.
func Filter(t testing.TB, text string) *base.Filter {
	t.Helper()
	filter, err := metadata.ParseFilter(text)
	Must(t, err)
	return filter
}

// Commit finishes a transaction that puts docs and deletes ids.
func Commit(t testing.TB, w *store.Writer, docs []base.Document, ids ...int64) error {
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

// NewStore writes a store in a temporary folder, and returns its path.
func NewStore(t testing.TB, shape base.Shape, opts store.WriteOptions, docs []base.Document) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "store")
	w, err := store.Create(Unsynced, dir, shape, opts)
	Must(t, err)
	Must(t, Commit(t, w, docs))
	return dir
}

// Update commits docs and deletes ids.
func Update(t testing.TB, dir string, docs []base.Document, ids ...int64) {
	t.Helper()
	w, err := store.Begin(t.Context(), Unsynced, dir, store.BeginOptions{}, nil)
	Must(t, err)
	Must(t, Commit(t, w, docs, ids...))
}

// Open opens a store until the test ends.
func Open(t testing.TB, dir string) *store.Store {
	t.Helper()
	s, err := store.Open(dir)
	Must(t, err)
	t.Cleanup(func() { s.Close() })
	return s
}

// Encodings are all but fp16.
var Encodings = []manifest.Encoding{manifest.EncodingInt8, manifest.Encoding4Bit, manifest.Encoding2Bit, manifest.Encoding1Bit}

// List returns the names in a folder, sorted.
func List(t testing.TB, dir string) (names []string) {
	t.Helper()
	files, err := os.ReadDir(dir)
	Must(t, err)
	for _, file := range files {
		names = append(names, file.Name())
	}
	return names
}

// ManifestIn reads a store's manifest.
func ManifestIn(dir string) (manifest.Manifest, error) {
	folder, err := vfs.OpenFolder(dir)
	if err != nil {
		return manifest.Manifest{}, err
	}
	defer folder.Close()
	return component.ReadManifest(folder)
}

// WantTidy checks that dir holds the store's files and nothing else.
func WantTidy(t testing.TB, dir string) {
	t.Helper()
	m, err := ManifestIn(dir)
	Must(t, err)
	want := []string{manifest.Name}
	for _, f := range m.AllFiles() {
		if filepath.Base(f.Name) == f.Name {
			want = append(want, f.Name)
		}
	}
	if slices.Sort(want); !slices.Equal(List(t, dir), want) {
		t.Fatalf("files %v, want %v", List(t, dir), want)
	}
}

// Locate returns where a document lies.
func Locate(t testing.TB, s *store.Store, id int64) stack.Location {
	t.Helper()
	at := make([]stack.Location, 1)
	Must(t, s.Locate([]int64{id}, at))
	return at[0]
}

// Flip flips one bit of a file.
func Flip(t testing.TB, path string, offset int64, bit int) {
	t.Helper()
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	Must(t, err)
	defer file.Close()
	b := make([]byte, 1)
	_, err = file.ReadAt(b, offset)
	Must(t, err)
	b[0] ^= 1 << bit
	_, err = file.WriteAt(b, offset)
	Must(t, err)
}

// ShortOr returns short under -short, and otherwise long.
func ShortOr[T any](short, long T) T {
	if testing.Short() {
		return short
	}
	return long
}

// CopyOf takes a snapshot of a store, and returns its path.
func CopyOf(t *testing.T, dir string) string {
	backup := filepath.Join(t.TempDir(), "backup")
	Must(t, rewrite.Copy(t.Context(), Unsynced, Open(t, dir).Stack, backup, nil))
	return backup
}

// Changed returns the latest commit, and the ids that it reports as changed since s.
func Changed(t *testing.T, s *store.Store) (*store.Store, []int64) {
	t.Helper()
	latest, err := s.Latest()
	Must(t, err)
	t.Cleanup(func() { latest.Close() })
	var all []int64
	Must(t, latest.ChangedSince(s, func(ids []int64) bool {
		all = append(all, ids...)
		return true
	}))
	return latest, slices.Compact(slices.Sorted(slices.Values(all)))
}

// SomeoneWaits reports whether a writer is in the queue for the store's lock.
func SomeoneWaits(t *testing.T, dir string) bool {
	folder, err := os.Open(dir)
	Must(t, err)
	defer folder.Close()
	query := unix.Flock_t{Type: unix.F_WRLCK, Len: 1 << 32}
	Must(t, unix.FcntlFlock(folder.Fd(), unix.F_OFD_GETLK, &query))
	return query.Type != unix.F_UNLCK
}
