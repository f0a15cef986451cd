package stack_test

import (
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"

	"github.com/bits-and-blooms/bitset"
	"github.com/gdsembed/gdsembed/index"
	st "github.com/gdsembed/gdsembed/internal/store/storetest"
	"github.com/x448/float16"
)

func idsIn(t *testing.T, s *index.Store, set *bitset.BitSet) (ids []int64) {
	for ordinal := range set.EachSet() {
		id, err := s.IDAt(int(ordinal))
		st.Must(t, err)
		ids = append(ids, id)
	}
	slices.Sort(ids)
	return ids
}

func TestLiveOrdinalsFollowPutsDeletesAndMerges(t *testing.T) {
	dir, random, stored := filepath.Join(t.TempDir(), "store"), rand.New(rand.NewPCG(1, 2)), map[int64]bool{}
	w, err := index.Create(dir, index.Shape{CLS: 1}, index.WriteOptions{})
	st.Must(t, err)
	st.Must(t, w.Commit(t.Context()))
	s := st.Open(t, dir)
	for range 40 {
		w, err := index.Begin(dir)
		st.Must(t, err)
		for id, step := random.Int64N(100), 1+random.Int64N(3); id < 200 && random.IntN(40) > 0; id += step {
			if stored[id] = !stored[id] || random.IntN(2) == 0; stored[id] {
				st.Must(t, w.Put(index.Document{ID: id, CLS: make([]float16.Float16, 1)}))
			} else {
				st.Must(t, w.Delete(id))
			}
		}
		st.Must(t, w.Commit(t.Context()))
		latest, err := s.Latest()
		st.Must(t, err)
		t.Cleanup(func() { latest.Close() })
		if s = latest; random.IntN(3) == 0 {
			continue // the next commit starts from an older one's liveness
		}
		live, err := s.Live(t.Context())
		st.Must(t, err)
		if live == nil {
			live = bitset.New(uint(s.Ordinals())).SetAll()
		}
		var want, even, wantEven []int64
		for id := int64(-2); id < 210; id++ {
			if stored[id] {
				want = append(want, id)
			}
			if even = append(even, id&^1); stored[id] && id%2 == 0 {
				wantEven = append(wantEven, id)
			}
		}
		marked := bitset.New(uint(s.Ordinals()))
		st.Must(t, s.Mark(t.Context(), marked, even))
		if got, gotEven := idsIn(t, s, live), idsIn(t, s, marked.Intersection(live)); !slices.Equal(got, want) || !slices.Equal(gotEven, wantEven) {
			t.Fatalf("live: %v, and even: %v; want %v", got, gotEven, want)
		}
	}
}
