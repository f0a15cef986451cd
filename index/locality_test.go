package index_test

import (
	"cmp"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"

	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/store/manifest"
	"github.com/gdsembed/gdsembed/internal/synth"
)

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func colberter(tb testing.TB) synth.Profile {
	profile, err := synth.Lookup("colberter")
	must(tb, err)
	return profile
}

// generate writes the documents 0, step, 2×step and so on.
func generate(tb testing.TB, profile synth.Profile, count, step int64, order index.Order) *index.Store {
	dir := filepath.Join(tb.TempDir(), "store")
	w, err := index.Create(dir, profile.Shape, index.WriteOptions{Order: order})
	must(tb, err)
	var doc index.Document
	for i := range count {
		if err := w.Put(profile.Document(1, i*step, &doc)); err != nil {
			tb.Fatal(err)
		}
	}
	must(tb, w.Commit(tb.Context()))
	store, err := index.Open(dir)
	must(tb, err)
	tb.Cleanup(func() { store.Close() })
	return store
}

func TestStoreSize(t *testing.T) {
	t.Parallel()
	info := generate(t, colberter(t), 10_000, 1, index.OrderGiven).Info()
	if ratio := float64(info.DiskBytes) / float64(info.VectorBytes); ratio > 1.12 {
		t.Fatalf("the store is %.3f times its vectors", ratio)
	}
}

func TestClusterOrderGroupsTopics(t *testing.T) {
	t.Parallel()
	const count, topics = 2100, 20
	for _, shape := range []index.Shape{{CLS: 128, BOW: 8}, {BOW: 64}, {CLS: 400}} {
		profile := synth.Profile{Shape: shape, MedianTokens: 4, MaxTokens: 4, Topics: topics}
		store := generate(t, profile, count, 1, index.OrderCluster)
		ids, at := make([]int64, count), make([]index.Location, count)
		for i := range ids {
			ids[i] = int64(i)
		}
		must(t, store.Locate(ids, at))
		slices.SortFunc(ids, func(a, b int64) int { return cmp.Compare(at[a].Offset, at[b].Offset) })
		stretches := slices.CompactFunc(ids, func(a, b int64) bool { return profile.Topic(1, a) == profile.Topic(1, b) })
		if len(stretches) > 5*topics {
			t.Errorf("shape %v: %d topics lie in %d stretches", shape, topics, len(stretches))
		}
	}
}

func BenchmarkWrite(b *testing.B) {
	for name, order := range map[string]index.Order{"given": index.OrderGiven, "cluster": index.OrderCluster} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				b.SetBytes(generate(b, colberter(b), 100_000, 1, order).Info().VectorBytes)
			}
		})
	}
}

// BenchmarkLocate looks up 1,000 random ids among ten million.
func BenchmarkLocate(b *testing.B) {
	const count = 10_000_000
	for name, step := range map[string]int64{"consecutive": 1, "sparse": 3} {
		b.Run(name, func(b *testing.B) {
			store := generate(b, synth.Profile{Shape: index.Shape{CLS: 1}}, count, step, index.OrderGiven)
			store.Warm(b.Context(), manifest.TableComponent)
			ids, at := make([]int64, 1000), make([]index.Location, 1000)
			for b.Loop() {
				for i := range ids {
					ids[i] = rand.Int64N(count) * step
				}
				must(b, store.Locate(ids, at))
			}
		})
	}
}
