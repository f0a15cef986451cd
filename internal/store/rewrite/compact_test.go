package rewrite_test

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/store"
	"github.com/gdsembed/gdsembed/internal/store/manifest"
	"github.com/gdsembed/gdsembed/internal/store/rewrite"
	st "github.com/gdsembed/gdsembed/internal/store/storetest"
)

// TestModel runs random work against a map, and keeps old snapshots open beside it.
func TestModel(t *testing.T) {
	st.SpillEarly(t)
	for i, encoding := range append([]manifest.Encoding{manifest.EncodingFP16, manifest.EncodingFP16}, st.Encodings...) {
		t.Run(fmt.Sprint(i, " ", encoding), func(t *testing.T) {
			seed := uint64(i)
			m := model{random: rand.New(rand.NewPCG(seed, 0)), named: seed%2 == 1, want: st.Contents{}}
			dir := st.NewStore(t, st.Shape, store.WriteOptions{Named: m.named, Encoding: encoding}, nil)
			before, was := st.Open(t, dir), m.want
			for version := range uint64(60) {
				if m.random.IntN(12) == 0 {
					st.Must(t, rewrite.Compact(t.Context(), st.Unsynced, dir, rewrite.CompactOptions{Order: rewrite.Order(m.random.IntN(2)), Started: func() {
						for i := range uint64(m.random.IntN(8)) {
							m.transact(t, dir, 100*version+i)
						}
					}}))
				} else {
					m.transact(t, dir, version)
				}
				after := st.Open(t, dir)
				st.Must(t, m.want.Compare(t, after))
				st.Must(t, was.Compare(t, before))
				st.WantTidy(t, dir)
				for id, doc := range m.want {
					if after.Segments()[st.Locate(t, after, id).Segment].Newest <= before.Info().Generation && !st.SameDoc(doc, was[id]) {
						t.Fatalf("document %d changed, but its segment says that it did not", id)
					}
				}
				st.Must(t, before.Close())
				before, was = after, m.want
			}
		})
	}
}

type model struct {
	random *rand.Rand
	named  bool
	want   st.Contents
	nextID int64
}

func (m *model) transact(t *testing.T, dir string, version uint64) {
	w, err := store.Begin(t.Context(), st.Unsynced, dir, store.BeginOptions{}, nil)
	st.Must(t, err)
	next, nextID := m.want.With(nil), m.nextID
	for _, key := range m.random.Perm(60)[:m.random.IntN(1<<m.random.IntN(6))] {
		doc := st.MakeDoc(st.Shape, int64(key*key), version, m.random.IntN(600)>>m.random.IntN(10))
		if m.named {
			doc.Name, doc.ID = fmt.Sprint("d", key), nextID
			for id, old := range m.want {
				if old.Name == doc.Name {
					doc.ID = id
				}
			}
		}
		_, exists := m.want[doc.ID]
		switch choice := m.random.IntN(40); {
		case choice < 16 && exists:
			st.Must(t, w.Delete(doc.ID))
			delete(next, doc.ID)
			continue
		case choice == 39:
			st.Must(t, w.PutInCluster(doc, m.random.Int64()))
		default:
			st.Must(t, w.Put(doc))
		}
		next[doc.ID] = doc
		if !exists {
			nextID++
		}
	}
	if m.random.IntN(10) == 0 {
		st.Must(t, w.Abort())
		return
	}
	st.Must(t, w.Commit(t.Context()))
	m.want, m.nextID = next, nextID
}

func TestSmallCommitsStayBounded(t *testing.T) {
	t.Parallel()
	want := st.Contents{}.With(st.MakeDocs(80, 1, 0))
	dir := st.NewStore(t, st.Shape, store.WriteOptions{}, st.MakeDocs(80, 1, 0))
	for version := range st.ShortOr[uint64](600, 10_000) {
		doc := st.MakeDoc(st.Shape, int64(version*7%100), version, 40)
		st.Update(t, dir, []base.Document{doc})
		want[doc.ID] = doc
		if files := len(st.List(t, dir)); files > 35 {
			t.Fatalf("%d files after %d commits", files, version)
		}
	}
	s := st.Open(t, dir)
	st.Must(t, want.Compare(t, s))
	if info := s.Info(); info.DiskBytes > 4*info.VectorBytes {
		t.Fatalf("%+v", info)
	}
}

func idsInFileOrder(t *testing.T, dir string, want st.Contents) []int64 {
	s := st.Open(t, dir)
	st.Must(t, want.Compare(t, s))
	return slices.SortedFunc(maps.Keys(want), func(a, b int64) int {
		return cmp.Compare(st.Locate(t, s, a).Offset, st.Locate(t, s, b).Offset)
	})
}

func TestGivenClustersAndCompaction(t *testing.T) {
	dir := t.TempDir()
	w, err := store.Create(st.Unsynced, dir, st.Shape, store.WriteOptions{})
	st.Must(t, err)
	want := st.Contents{}
	for id := range int64(6) {
		want[id] = st.MakeDoc(st.Shape, id, 0, 2)
		if id == 1 {
			st.Must(t, w.Put(want[id]))
		} else {
			st.Must(t, w.PutInCluster(want[id], -(id%3)))
		}
	}
	st.Must(t, w.Commit(t.Context()))
	expect := func(order ...int64) {
		t.Helper()
		if got := idsInFileOrder(t, dir, want); !slices.Equal(got, order) {
			t.Fatalf("order %v, want %v", got, order)
		}
	}
	expect(2, 5, 4, 0, 3, 1)

	st.Update(t, dir, nil, 4)
	delete(want, 4)
	var done, total int64
	st.Must(t, rewrite.Compact(t.Context(), st.Unsynced, dir, rewrite.CompactOptions{Progress: func(d, all int64) { done, total = d, all }}))
	expect(2, 5, 0, 3, 1)
	if s := st.Open(t, dir); len(s.Segments()) != 1 || s.Segments()[0].Entries != 5 || done != total || total != s.Info().VectorBytes {
		t.Fatal(s.Segments(), done, total)
	}

	st.Must(t, rewrite.Compact(t.Context(), st.Unsynced, dir, rewrite.CompactOptions{Cluster: func(id int64) (int64, bool) { return id, id != 0 }}))
	expect(1, 2, 3, 5, 0)

	st.Update(t, dir, nil, 0, 1, 2, 3, 5)
	st.Must(t, rewrite.Compact(t.Context(), st.Unsynced, dir, rewrite.CompactOptions{}))
	if files := st.List(t, dir); len(files) != 1 {
		t.Fatalf("an emptied store has %v", files)
	}
}
