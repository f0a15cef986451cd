package stack_test

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/store"
	"github.com/gdsembed/gdsembed/internal/store/damage"
	"github.com/gdsembed/gdsembed/internal/store/rewrite"
	"github.com/gdsembed/gdsembed/internal/store/segment"
	"github.com/gdsembed/gdsembed/internal/store/stack"
	st "github.com/gdsembed/gdsembed/internal/store/storetest"
)

func TestLocateUnevenIDs(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	want := st.Contents{}
	var docs []base.Document
	for len(docs) < 20_000 {
		if id := random.Int64() >> random.IntN(63); want[id].CLS == nil {
			want[id] = st.MakeDoc(st.Shape, id, 0, 1)
			docs = append(docs, want[id])
		}
	}
	s := st.Open(t, st.NewStore(t, st.Shape, store.WriteOptions{}, docs))
	ids := []int64{-1, math.MinInt64, math.MaxInt64}
	for id := range want {
		ids = append(ids, id-1, id, id+1)
	}
	found := make([]stack.Location, len(ids))
	if allocations := testing.AllocsPerRun(5, func() { st.Must(t, s.Locate(ids, found)) }); allocations > 0 {
		t.Errorf("Locate allocates %v times", allocations)
	}
	for i, id := range ids {
		if _, ok := want[id]; ok != (found[i].Segment == 0) {
			t.Fatalf("id %d is at %+v", id, found[i])
		}
	}
	st.WantError(t, s.Locate(ids, nil), base.ErrInvalid)
}

func TestNames(t *testing.T) {
	// The last two have the same CRC-32C.
	names := append([]string{"7", "文書", strings.Repeat("x", base.MaxNameBytes)}, collidingNames()...)
	docs := st.MakeDocs(len(names), 1, 0)
	for i := range docs {
		docs[i].Name = names[i]
	}
	dir := st.NewStore(t, st.Shape, store.WriteOptions{Named: true}, docs[:4])
	_, err := st.Open(t, dir).Resolve(names[4])
	st.WantError(t, err, base.ErrNotFound, names[4])

	replacement := st.MakeDoc(st.Shape, 1, 1, 3)
	replacement.Name = names[1]
	st.Update(t, dir, []base.Document{docs[4], replacement}, 0)
	want := st.Contents{}.With(docs).With([]base.Document{replacement}, 0)
	st.Must(t, want.In(t, dir))
	s := st.Open(t, dir)
	for _, name := range []string{"7", "1", ""} {
		_, err = s.Resolve(name)
		st.WantError(t, err, base.ErrNotFound)
	}
	_, err = s.Name(0)
	st.WantError(t, err, base.ErrNotFound)
	st.Must(t, rewrite.Compact(t.Context(), st.Unsynced, dir, rewrite.CompactOptions{}))
	st.Must(t, want.In(t, dir))
}

func collidingNames() []string {
	seen := make(map[uint32]string)
	for i := uint64(1); ; i++ {
		name := fmt.Sprint(segment.Mix(i))
		if other, ok := seen[damage.Checksum([]byte(name))]; ok {
			return []string{other, name}
		}
		seen[damage.Checksum([]byte(name))] = name
	}
}

func TestNumericNames(t *testing.T) {
	s := st.Open(t, st.NewStore(t, st.Shape, store.WriteOptions{}, nil))
	if id, err := s.Resolve("0012"); id != 12 || err != nil {
		t.Fatal(id, err)
	}
	for _, name := range []string{"", "-1", "D12", "1.0", "9223372036854775808"} {
		_, err := s.Resolve(name)
		st.WantError(t, err, base.ErrNotFound, name, "whole numbers")
	}
}

func TestCloseDuringUse(t *testing.T) {
	docs := st.WithNames(st.MakeDocs(50, 1, 0))
	s := st.Open(t, st.NewStore(t, st.Shape, store.WriteOptions{Named: true}, docs))
	var started, users sync.WaitGroup
	for i := range 8 {
		started.Add(1)
		users.Go(func() {
			started.Done()
			for closed := false; !closed; {
				damage, err := s.Verify(t.Context(), nil)
				for _, err := range append(st.Uses(t, s, docs[i]), err) {
					if closed = err != nil; closed && !errors.Is(err, base.ErrClosed) || len(damage) > 0 {
						t.Error(err, damage)
					}
				}
			}
		})
	}
	started.Wait()
	for range s.IDs() {
		st.Must(t, s.Close())
	}
	users.Wait()
	if errs := st.Uses(t, s, docs[0]); slices.ContainsFunc(errs, func(err error) bool { return !errors.Is(err, base.ErrClosed) }) {
		t.Fatal(errs)
	}
}
