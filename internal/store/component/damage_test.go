package component_test

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/store"
	"github.com/gdsembed/gdsembed/internal/store/component"
	"github.com/gdsembed/gdsembed/internal/store/rewrite"
	"github.com/gdsembed/gdsembed/internal/store/segment"
	st "github.com/gdsembed/gdsembed/internal/store/storetest"
)

// wantNoticed checks that damage to a file is found and named, and that no lookup gives a wrong
// answer. It returns the ids that can no longer be read.
func wantNoticed(t *testing.T, dir, file string, want st.Contents) (lost []int64) {
	t.Helper()
	s, err := store.Open(dir)
	if err != nil {
		if !strings.Contains(err.Error(), file) || strings.HasSuffix(file, ".data") {
			t.Fatalf("opening with damage in %s: %v", file, err)
		}
		return nil
	}
	defer s.Close()
	want = want.DecodedBy(s.Manifest.Encoding, s.Manifest.Shape)
	damage, err := s.Verify(t.Context(), nil)
	st.Must(t, err)
	if len(damage) == 0 || slices.ContainsFunc(damage, func(d component.Damage) bool { return filepath.Base(d.File) != file }) {
		t.Fatalf("damage in %s is listed as %v", file, damage)
	}
	for id := range int64(40) {
		doc, err := s.Get(id)
		_, exists := want[id]
		switch {
		case errors.Is(err, base.ErrCorrupt) && strings.Contains(err.Error(), file):
			lost = append(lost, id)
		case exists && !st.SameDoc(doc, want[id]), !exists && !errors.Is(err, base.ErrNotFound):
			t.Fatalf("with damage in %s, document %d is %v, %v", file, id, doc, err)
		}
		if name := want[id].Name; name != "" {
			if got, err := s.Resolve(name); got != id && !errors.Is(err, base.ErrCorrupt) {
				t.Fatalf("with damage in %s, %s resolves to %d, %v", file, name, got, err)
			}
		}
	}
	if strings.HasSuffix(file, ".data") {
		var listed []int64
		for _, d := range damage {
			if d.ID >= 0 && d.Name == want[d.ID].Name {
				listed = append(listed, d.ID)
			}
		}
		if slices.Sort(listed); !slices.Equal(listed, lost) {
			t.Fatalf("%v are lost, but the damage is %v", lost, damage)
		}
	}
	return lost
}

func TestDamageToEveryFile(t *testing.T) {
	t.Parallel()
	for _, name := range append([]string{"numeric", "named", "2bit", "sketched"}, st.ShortOr(nil, []string{"int8", "4bit", "1bit"})...) {
		dir := st.CopyFixture(t, name)
		want := st.FixtureContents(name)
		for _, file := range st.List(t, dir) {
			stride := int64(13) // where the first two stores have covered the kind of file; each record is still hit
			if name == "numeric" || name == "named" || strings.HasSuffix(file, ".sketch") {
				stride = 1
			}
			t.Run(name+" "+file, func(t *testing.T) {
				path := filepath.Join(dir, file)
				whole, err := os.ReadFile(path)
				st.Must(t, err)
				for offset := range int64(len(whole)) {
					padding := offset > 800 && offset%341 != 3
					if padding || offset%stride != 0 {
						continue
					}
					st.Flip(t, path, offset, int(offset*5%8))
					if lost := wantNoticed(t, dir, file, want); strings.HasSuffix(file, ".data") && len(lost) > 1 {
						t.Fatalf("one bit lost %v", lost)
					}
					st.Flip(t, path, offset, int(offset*5%8))
				}
				for _, data := range [][]byte{nil, whole[:50], whole[:len(whole)-1], append(whole, 0), make([]byte, len(whole))} {
					st.Must(t, os.WriteFile(path, data, 0o666))
					wantNoticed(t, dir, file, want)
				}
				st.Must(t, os.Remove(path))
				wantNoticed(t, dir, file, want)
				st.Must(t, os.WriteFile(path, whole, 0o666))
			})
		}
	}
}

func TestTruncatedDataKeepsEarlierDocuments(t *testing.T) {
	docs := st.MakeDocs(20, 1, 0)
	dir := st.NewStore(t, st.Shape, store.WriteOptions{}, docs)
	st.Must(t, os.Truncate(filepath.Join(dir, "000001.data"), st.Locate(t, st.Open(t, dir), 18).Offset+1))
	if lost := wantNoticed(t, dir, "000001.data", st.Contents{}.With(docs)); !slices.Equal(lost, []int64{18, 19}) {
		t.Fatalf("lost %v", lost)
	}
}

func TestTableOfAnotherStore(t *testing.T) {
	dir, other := st.NewStore(t, st.Shape, store.WriteOptions{}, st.MakeDocs(3, 1, 0)), st.NewStore(t, st.Shape, store.WriteOptions{}, st.MakeDocs(3, 1, 0))
	st.Must(t, os.Rename(filepath.Join(other, "000001.table"), filepath.Join(dir, "000001.table")))
	_, err := store.Open(dir)
	st.WantError(t, err, base.ErrCorrupt, "000001.table", "another store")
}

func TestTruncatedWhileMapped(t *testing.T) {
	docs := st.WithNames(st.MakeDocs(1000, 1, 0))
	for _, size := range []int64{0, segment.HeaderBytes} { // a page that is gone, and a page that turns to zeros
		dir := st.NewStore(t, st.Shape, store.WriteOptions{Named: true}, docs)
		s := st.Open(t, dir)
		st.Must(t, os.Truncate(filepath.Join(dir, "000001.table"), size))
		for _, err := range st.Uses(t, s, docs[0]) {
			st.WantError(t, err, base.ErrCorrupt, "000001.table")
		}
		st.Must(t, os.Truncate(filepath.Join(dir, "000001.names"), size))
		_, err := s.Resolve(docs[0].Name)
		st.WantError(t, err, base.ErrCorrupt, "000001.names")
		if damage, err := s.Verify(t.Context(), nil); err != nil || len(damage) == 0 {
			t.Fatal(damage, err)
		}
	}
}

func TestReplacingRepairsDamage(t *testing.T) {
	docs := st.MakeDocs(5, 1, 0)
	dir := st.NewStore(t, st.Shape, store.WriteOptions{}, docs)
	st.Flip(t, filepath.Join(dir, "000001.data"), 0, 0)
	for range 2 * rewrite.LeastToMerge {
		st.Update(t, dir, docs[1:2])
	}
	st.WantError(t, rewrite.Compact(t.Context(), st.Unsynced, dir, rewrite.CompactOptions{}), base.ErrCorrupt, "document 0", "000001.data")
	st.Update(t, dir, docs[:1])
	st.Must(t, rewrite.Compact(t.Context(), st.Unsynced, dir, rewrite.CompactOptions{}))
	st.Must(t, st.Contents{}.With(docs).In(t, dir))
}
