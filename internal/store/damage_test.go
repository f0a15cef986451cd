package store

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// wantNoticed checks that damage to a file is found and named, and that no lookup gives a wrong
// answer. It returns the ids that can no longer be read.
func wantNoticed(t *testing.T, dir, file string, want contents) (lost []int64) {
	t.Helper()
	s, err := Open(dir)
	if err != nil {
		if !strings.Contains(err.Error(), file) || strings.HasSuffix(file, ".data") {
			t.Fatalf("opening with damage in %s: %v", file, err)
		}
		return nil
	}
	defer s.Close()
	want = want.decodedBy(s.manifest.Encoding, s.manifest.Shape)
	damage, err := s.Verify(t.Context(), nil)
	must(t, err)
	if len(damage) == 0 || slices.ContainsFunc(damage, func(d Damage) bool { return filepath.Base(d.File) != file }) {
		t.Fatalf("damage in %s is listed as %v", file, damage)
	}
	for id := range int64(40) {
		doc, err := s.Get(id)
		_, exists := want[id]
		switch {
		case errors.Is(err, ErrCorrupt) && strings.Contains(err.Error(), file):
			lost = append(lost, id)
		case exists && !sameDoc(doc, want[id]), !exists && !errors.Is(err, ErrNotFound):
			t.Fatalf("with damage in %s, document %d is %v, %v", file, id, doc, err)
		}
		if name := want[id].Name; name != "" {
			if got, err := s.Resolve(name); got != id && !errors.Is(err, ErrCorrupt) {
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
	for _, name := range append([]string{"numeric", "named", "2bit", "sketched"}, shortOr(nil, []string{"int8", "4bit", "1bit"})...) {
		dir := copyFixture(t, name)
		want := fixtureContents(name)
		for _, file := range list(t, dir) {
			stride := int64(13) // where the first two stores have covered the kind of file; each record is still hit
			if name == "numeric" || name == "named" || strings.HasSuffix(file, ".sketch") {
				stride = 1
			}
			t.Run(name+" "+file, func(t *testing.T) {
				path := filepath.Join(dir, file)
				whole, err := os.ReadFile(path)
				must(t, err)
				for offset := range int64(len(whole)) {
					padding := offset > 800 && offset%341 != 3
					if padding || offset%stride != 0 {
						continue
					}
					flip(t, path, offset, int(offset*5%8))
					if lost := wantNoticed(t, dir, file, want); strings.HasSuffix(file, ".data") && len(lost) > 1 {
						t.Fatalf("one bit lost %v", lost)
					}
					flip(t, path, offset, int(offset*5%8))
				}
				for _, data := range [][]byte{nil, whole[:50], whole[:len(whole)-1], append(whole, 0), make([]byte, len(whole))} {
					must(t, os.WriteFile(path, data, 0o666))
					wantNoticed(t, dir, file, want)
				}
				must(t, os.Remove(path))
				wantNoticed(t, dir, file, want)
				must(t, os.WriteFile(path, whole, 0o666))
			})
		}
	}
}

func TestTruncatedDataKeepsEarlierDocuments(t *testing.T) {
	docs := makeDocs(20, 1, 0)
	dir := newStore(t, testShape, WriteOptions{}, docs)
	must(t, os.Truncate(filepath.Join(dir, "000001.data"), locate(t, open(t, dir), 18).Offset+1))
	if lost := wantNoticed(t, dir, "000001.data", contents{}.with(docs)); !slices.Equal(lost, []int64{18, 19}) {
		t.Fatalf("lost %v", lost)
	}
}

func TestTableOfAnotherStore(t *testing.T) {
	dir, other := newStore(t, testShape, WriteOptions{}, makeDocs(3, 1, 0)), newStore(t, testShape, WriteOptions{}, makeDocs(3, 1, 0))
	must(t, os.Rename(filepath.Join(other, "000001.table"), filepath.Join(dir, "000001.table")))
	_, err := Open(dir)
	wantError(t, err, ErrCorrupt, "000001.table", "another store")
}

func TestTruncatedWhileMapped(t *testing.T) {
	docs := withNames(makeDocs(1000, 1, 0))
	for _, size := range []int64{0, headerBytes} { // a page that is gone, and one that turns to zeros
		dir := newStore(t, testShape, WriteOptions{Named: true}, docs)
		s := open(t, dir)
		must(t, os.Truncate(filepath.Join(dir, "000001.table"), size))
		for _, err := range uses(t, s, docs[0]) {
			wantError(t, err, ErrCorrupt, "000001.table")
		}
		must(t, os.Truncate(filepath.Join(dir, "000001.names"), size))
		_, err := s.Resolve(docs[0].Name)
		wantError(t, err, ErrCorrupt, "000001.names")
		if damage, err := s.Verify(t.Context(), nil); err != nil || len(damage) == 0 {
			t.Fatal(damage, err)
		}
	}
}

func TestReplacingRepairsDamage(t *testing.T) {
	docs := makeDocs(5, 1, 0)
	dir := newStore(t, testShape, WriteOptions{}, docs)
	flip(t, filepath.Join(dir, "000001.data"), 0, 0)
	for range 2 * leastToMerge {
		update(t, dir, docs[1:2])
	}
	wantError(t, compact(t.Context(), unsynced, dir, CompactOptions{}), ErrCorrupt, "document 0", "000001.data")
	update(t, dir, docs[:1])
	must(t, compact(t.Context(), unsynced, dir, CompactOptions{}))
	must(t, contents{}.with(docs).in(t, dir))
}

func TestHugeClaims(t *testing.T) {
	for _, claim := range []func(*manifest){
		func(m *manifest) { m.Segments[0].Entries, m.Segments[0].LastID = 1<<60, 1<<61 },
		func(m *manifest) { m.Segments[0].Entries, m.Segments[0].LastID = MaxDocuments, 1<<61 },
		func(m *manifest) { m.Segments[0].NameBytes = 1<<63 - 1 },
		func(m *manifest) { m.Segments[0].DataBytes = -1 },
		func(m *manifest) { m.Shape.BOW = 1 << 40 },
		func(m *manifest) { m.Documents = 1 << 40 },
	} {
		dir := copyFixture(t, "numeric")
		m, err := manifestIn(dir)
		must(t, err)
		claim(&m)
		data, err := m.encode()
		must(t, err)
		must(t, os.WriteFile(filepath.Join(dir, manifestFile), data, 0o666))
		_, err = Open(dir)
		wantError(t, err, ErrCorrupt)
	}
}
