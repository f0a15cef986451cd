package gds

import (
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/gdsembed/gdsembed/index"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/gdsembed/gdsembed/internal/view"
	"github.com/x448/float16"
)

const uniformBytes = 1024

// uniform stores n documents of uniformBytes each.
func uniform(t *testing.T, n int) *corpus {
	docs, r := make([]index.Document, n), seeded(1)
	for id := range docs {
		docs[id] = randomDoc(r, usual, int64(id), 12)
	}
	return storeDocs(t, usual, docs, index.WriteOptions{})
}

func wantMask(t *testing.T, want ...bool) func([]bool, error) {
	return func(got []bool, err error) {
		t.Helper()
		if err != nil || !slices.Equal(got, want) {
			t.Fatalf("got %v (%v), want %v", got, err, want)
		}
	}
}

func TestCacheOperations(t *testing.T) {
	c := uniform(t, 20)
	eachDevice(t, func(t *testing.T, options Options) {
		e, ctx := c.open(t, options), t.Context()
		h, generation := e.Cache(), uint64(0)
		invalidated := func() {
			t.Helper()
			if before := generation; e.Stats().Cache.Generation <= before {
				t.Fatal("the generation did not rise")
			}
			generation = e.Stats().Cache.Generation
		}
		wantMask(t, false)(h.Prefill(ctx, []int64{1}, PrefillOptions{}))
		dt.Check(t, h.Resize(3*uniformBytes))
		wantMask(t, true, true, true, false)(h.Prefill(ctx, span(1, 5), PrefillOptions{NoEvict: true}))
		dt.Check(t, c.checked([]int64{9, 1})(h.ReadNoEvict(ctx, []int64{9, 1})))
		wantMask(t, true, true, true, false, false)(h.Contains([]int64{1, 2, 3, 9, 777}))

		reads := e.Stats().Reads
		hits, missing, err := h.Query(ctx, []int64{9, 3, 777, 1, 3})
		dt.Check(t, c.checked([]int64{3, 1, 3})(hits, err))
		dt.Check(t, c.checked([]int64{2, 1})(h.Lookup(ctx, []int64{2, 1})))
		c.mustRead(t, e, span(1, 4))
		_, err = h.Lookup(ctx, []int64{2, 9})
		wantDocumentError(t, err, 9, ErrNotCached)
		if !slices.Equal(missing, []int64{9, 777}) || e.Stats().Reads != reads {
			t.Fatalf("missing %v, and %d reads", missing, e.Stats().Reads-reads)
		}

		wantMask(t, true, true)(h.Prefill(ctx, []int64{1, 9}, PrefillOptions{}))
		wantMask(t, true, false)(h.Invalidate([]int64{9, 10}))
		invalidated()
		dt.Check(t, h.Clear())
		invalidated()
		wantMask(t, false)(h.Contains([]int64{1}))
		if err := h.Resize(1 << 50); err == nil || e.Stats().Cache.Capacity != 3*uniformBytes {
			t.Fatalf("an impossible size: %v", err)
		}
		dt.Check(t, h.Resize(0))
		invalidated()
		c.mustRead(t, e, span(0, 20))
	})
}

func TestCacheFollowsCommits(t *testing.T) {
	eachDevice(t, func(t *testing.T, options Options) {
		c, r, ctx := uniform(t, 10), seeded(2), t.Context()
		options.CacheBytes = 1 << 20
		options.ManualRefresh = true
		writer, reader := c.open(t, options), c.open(t, options)
		c.mustRead(t, writer, span(0, 10))
		c.mustRead(t, reader, span(0, 10))
		old := c.clone()
		c.docs[1] = randomDoc(r, usual, 1, 12)
		dt.Check(t, errors.Join(writer.Put(ctx, []index.Document{c.docs[1]}), writer.Delete(ctx, []int64{2})))
		old.mustRead(t, reader, span(0, 10))
		dt.Check(t, reader.Refresh())
		dt.Check(t, errors.Join(writer.Compact(ctx, index.CompactOptions{}), reader.Refresh()))
		for _, e := range []*Engine{writer, reader} {
			wantMask(t, true, false, false, true)(e.Cache().Contains(span(0, 4)))
			c.mustRead(t, e, []int64{0, 1, 3})
			_, err := e.Read(ctx, []int64{2})
			wantDocumentError(t, err, 2, ErrNotFound)
		}
	})
}

func TestTuningLastsUntilInvalidated(t *testing.T) {
	eachDevice(t, func(t *testing.T, options Options) {
		stored, r := newCorpus(t, index.Shape{CLS: 5, BOW: 3}, 10, 90), seeded(3)
		options.CacheBytes = 1 << 20
		e, tuned := stored.open(t, options), stored.clone()
		h := e.Cache()
		fresh := func(id int64) index.Document {
			tuned.docs[id] = randomDoc(r, stored.shape, id, stored.tokens(id))
			return tuned.docs[id]
		}
		stored.mustRead(t, e, []int64{0, 1, 2})
		wantMask(t, true, true)(h.PrefillValues([]index.Document{fresh(2), fresh(3)}, PrefillOptions{}))
		dt.Check(t, h.Replace([]index.Document{fresh(1)}))
		wantDocumentError(t, h.Replace([]index.Document{stored.docs[1], stored.docs[4]}), 4, ErrNotCached)
		wantDocumentError(t, h.Replace([]index.Document{randomDoc(r, stored.shape, 1, 91)}), 1, ErrInvalid)

		// step returns a gradient for ids, and applies it to the model's copies of the first n.
		step := func(ids []int64, n int) Gradient {
			var gradients [2][]float32
			for i, id := range ids {
				parts := [2][]float16.Float16{slices.Clone(tuned.docs[id].CLS), slices.Clone(tuned.docs[id].BOW)}
				for p, values := range parts {
					for j, value := range values {
						g := []float32{r.Float32(), 1e9, float32(math.NaN()), r.Float32()}[j%4]
						gradients[p] = append(gradients[p], g)
						values[j] = []float16.Float16{float16.Fromfloat32(value.Float32() - g/4), float16.Fromfloat32(-65504), value}[j%4%3]
					}
				}
				if i < n {
					tuned.docs[id] = index.Document{ID: id, CLS: parts[0], BOW: parts[1]}
				}
			}
			return Gradient{dt.Upload(t, e.dev, view.Bytes(gradients[0])), dt.Upload(t, e.dev, view.Bytes(gradients[1]))}
		}
		dt.Check(t, h.ApplyGradient([]int64{3, 0, 1}, step([]int64{3, 0, 1}, 3), 0.25))
		wantDocumentError(t, h.ApplyGradient([]int64{1, 4}, step([]int64{1, 4}, 0), 0.25), 4, ErrNotCached)
		wantDocumentError(t, h.ApplyGradient([]int64{1, 1}, step([]int64{1, 1}, 0), 0.25), 1, ErrInvalid)
		if err := h.ApplyGradient([]int64{1}, step([]int64{1, 2}, 0), 0.25); !errors.Is(err, ErrInvalid) {
			t.Fatalf("a gradient of the wrong size: %v", err)
		}
		wantMask(t, true, false)(h.TryGradient([]int64{2, 4}, step([]int64{2, 4}, 1), 0.25))
		tuned.mustRead(t, e, span(0, 10))
		dt.Check(t, errors.Join(h.Sync(), e.Put(t.Context(), []index.Document{stored.docs[9]})))
		tuned.mustRead(t, e, span(0, 10))
		dt.Check(t, h.Clear())
		stored.mustRead(t, e, span(0, 10))
	})
}

func TestBypassStartsAndEndsByItself(t *testing.T) {
	c := newCorpus(t, tiny, 20_000, 1)
	e, r := c.open(t, Options{CacheBytes: 4 << 10}), seeded(4)
	bypassedAfter := func(among int) bool {
		for range 40 {
			c.mustRead(t, e, randomIDs(r, 500, among))
		}
		return e.Stats().Cache.Bypassed
	}
	if !bypassedAfter(20_000) || bypassedAfter(100) || !bypassedAfter(20_000) {
		t.Fatalf("the bypass did not follow the hit rate: %+v", e.Stats().Cache)
	}
	dt.Check(t, e.Cache().ResetBypass())
	if e.Stats().Cache.Bypassed {
		t.Fatal("still bypassed after a reset")
	}
	dt.Check(t, e.Cache().SetAutoBypass(false))
	if bypassedAfter(20_000) || e.Stats().Cache.AutoBypass {
		t.Fatal("bypassed while that is switched off")
	}
}
