package store

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
)

// TestModel runs random work against a map, and keeps old snapshots open beside it.
func TestModel(t *testing.T) {
	spillEarly(t)
	for i, encoding := range append([]Encoding{EncodingFP16, EncodingFP16}, encodings...) {
		t.Run(fmt.Sprint(i, " ", encoding), func(t *testing.T) {
			seed := uint64(i)
			m := model{random: rand.New(rand.NewPCG(seed, 0)), named: seed%2 == 1, want: contents{}}
			dir := newStore(t, testShape, WriteOptions{Named: m.named, Encoding: encoding}, nil)
			before, was := open(t, dir), m.want
			for version := range uint64(60) {
				if m.random.IntN(12) == 0 {
					must(t, compact(t.Context(), unsynced, dir, CompactOptions{Order: Order(m.random.IntN(2)), Started: func() {
						for i := range uint64(m.random.IntN(8)) {
							m.transact(t, dir, 100*version+i)
						}
					}}))
				} else {
					m.transact(t, dir, version)
				}
				after := open(t, dir)
				must(t, m.want.compare(t, after))
				must(t, was.compare(t, before))
				wantTidy(t, dir)
				for id, doc := range m.want {
					if after.Segments()[locate(t, after, id).Segment].Newest <= before.Info().Generation && !sameDoc(doc, was[id]) {
						t.Fatalf("document %d changed, but its segment says that it did not", id)
					}
				}
				must(t, before.Close())
				before, was = after, m.want
			}
		})
	}
}

type model struct {
	random *rand.Rand
	named  bool
	want   contents
	nextID int64
}

func (m *model) transact(t *testing.T, dir string, version uint64) {
	w, err := begin(t.Context(), unsynced, dir, BeginOptions{}, nil)
	must(t, err)
	next, nextID := m.want.with(nil), m.nextID
	for _, key := range m.random.Perm(60)[:m.random.IntN(1<<m.random.IntN(6))] {
		doc := makeDoc(testShape, int64(key*key), version, m.random.IntN(600)>>m.random.IntN(10))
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
			must(t, w.Delete(doc.ID))
			delete(next, doc.ID)
			continue
		case choice == 39:
			must(t, w.PutInCluster(doc, m.random.Int64()))
		default:
			must(t, w.Put(doc))
		}
		next[doc.ID] = doc
		if !exists {
			nextID++
		}
	}
	if m.random.IntN(10) == 0 {
		must(t, w.Abort())
		return
	}
	must(t, w.Commit(t.Context()))
	m.want, m.nextID = next, nextID
}

func TestSmallCommitsStayBounded(t *testing.T) {
	t.Parallel()
	want := contents{}.with(makeDocs(80, 1, 0))
	dir := newStore(t, testShape, WriteOptions{}, makeDocs(80, 1, 0))
	for version := range shortOr[uint64](600, 10_000) {
		doc := makeDoc(testShape, int64(version*7%100), version, 40)
		update(t, dir, []Document{doc})
		want[doc.ID] = doc
		if files := len(list(t, dir)); files > 35 {
			t.Fatalf("%d files after %d commits", files, version)
		}
	}
	s := open(t, dir)
	must(t, want.compare(t, s))
	if info := s.Info(); info.DiskBytes > 4*info.VectorBytes {
		t.Fatalf("%+v", info)
	}
}

func idsInFileOrder(t *testing.T, dir string, want contents) []int64 {
	s := open(t, dir)
	must(t, want.compare(t, s))
	return slices.SortedFunc(maps.Keys(want), func(a, b int64) int {
		return cmp.Compare(locate(t, s, a).Offset, locate(t, s, b).Offset)
	})
}

func TestGivenClustersAndCompaction(t *testing.T) {
	dir := t.TempDir()
	w, err := create(unsynced, dir, testShape, WriteOptions{})
	must(t, err)
	want := contents{}
	for id := range int64(6) {
		want[id] = makeDoc(testShape, id, 0, 2)
		if id == 1 {
			must(t, w.Put(want[id]))
		} else {
			must(t, w.PutInCluster(want[id], -(id%3)))
		}
	}
	must(t, w.Commit(t.Context()))
	expect := func(order ...int64) {
		t.Helper()
		if got := idsInFileOrder(t, dir, want); !slices.Equal(got, order) {
			t.Fatalf("order %v, want %v", got, order)
		}
	}
	expect(2, 5, 4, 0, 3, 1)

	update(t, dir, nil, 4)
	delete(want, 4)
	var done, total int64
	must(t, compact(t.Context(), unsynced, dir, CompactOptions{Progress: func(d, all int64) { done, total = d, all }}))
	expect(2, 5, 0, 3, 1)
	if s := open(t, dir); len(s.Segments()) != 1 || s.Segments()[0].Entries != 5 || done != total || total != s.Info().VectorBytes {
		t.Fatal(s.Segments(), done, total)
	}

	must(t, compact(t.Context(), unsynced, dir, CompactOptions{Cluster: func(id int64) (int64, bool) { return id, id != 0 }}))
	expect(1, 2, 3, 5, 0)

	update(t, dir, nil, 0, 1, 2, 3, 5)
	must(t, compact(t.Context(), unsynced, dir, CompactOptions{}))
	if files := list(t, dir); len(files) != 1 {
		t.Fatalf("an emptied store has %v", files)
	}
}
