package gds

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"github.com/gdsembed/gdsembed/index"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/gdsembed/gdsembed/internal/synth"
	"github.com/x448/float16"
)

// wordy returns synthetic documents whose tokens lie round words, as a sketch needs. Another seed
// has other words.
func wordy(shape index.Shape, seed uint64, from, to int64) (docs []index.Document) {
	profile := synth.Profile{Shape: shape, MedianTokens: 12, Sigma: 0.4, MaxTokens: 40, Words: 500, Topics: 20}
	for id := from; id < to; id++ {
		docs = append(docs, profile.Document(seed, id, nil))
	}
	return docs
}

func queryOf(doc index.Document, shape index.Shape) (q Query) {
	floats := func(halves []float16.Float16) (values []float32) {
		for _, value := range halves {
			values = append(values, value.Float32())
		}
		return values
	}
	return Query{CLS: floats(doc.CLS), BOW: slices.Collect(slices.Chunk(floats(doc.BOW), max(shape.BOW, 1)))}
}

// unseen returns queries that are like the documents of a seed, and none of them.
func unseen(shape index.Shape, seed uint64, count int64) (queries []Query) {
	for _, doc := range wordy(shape, seed, 1<<40, 1<<40+count) {
		queries = append(queries, queryOf(doc, shape))
	}
	return queries
}

func sketched(t *testing.T, c *corpus, options Options) *Engine {
	t.Helper()
	e := c.open(t, options)
	dt.Check(t, e.BuildSketch(t.Context(), SketchOptions{}))
	return e
}

func mustSearch(t *testing.T, e *Engine, q Query, options SearchOptions) []Hit {
	t.Helper()
	hits, err := e.Search(t.Context(), q, options)
	dt.Check(t, err)
	return hits
}

func mustRerank(t *testing.T, e *Engine, q Query, ids []int64, options RerankOptions) []Hit {
	t.Helper()
	hits, err := e.Rerank(t.Context(), q, ids, options)
	dt.Check(t, err)
	return hits
}

func idsOf(hits []Hit) (ids []int64) {
	for _, hit := range hits {
		ids = append(ids, hit.ID)
	}
	return ids
}

// recallOf returns the share of the exact hits that searches find, and the documents that each reads.
func recallOf(t *testing.T, e *Engine, queries []Query, options SearchOptions) (recall float64, read int64) {
	t.Helper()
	exactly := options
	exactly.Exact, exactly.Shortlist = true, 0
	exact, err := e.SearchBatch(t.Context(), queries, exactly)
	dt.Check(t, err)
	before, found, wanted := e.Stats().Documents, 0, 0
	for i, q := range queries {
		hits := mustSearch(t, e, q, options)
		if len(hits) != len(exact[i]) {
			t.Fatalf("%d hits, and the exact search has %d", len(hits), len(exact[i]))
		}
		wanted += len(hits)
		found += len(slices.DeleteFunc(hits, func(hit Hit) bool { return !slices.Contains(exact[i], hit) }))
	}
	return float64(found) / float64(wanted), (e.Stats().Documents - before) / int64(len(queries))
}

func wantRecall(t *testing.T, e *Engine, queries []Query, options SearchOptions, mostRead int64) {
	t.Helper()
	if recall, read := recallOf(t, e, queries, options); recall < 0.98 || read > mostRead {
		t.Errorf("recall %.3f from %d documents, with %+v", recall, read, e.Info().Store.Sketch)
	}
}

func TestExactSearchIsRerankOfEverything(t *testing.T) {
	eachEncoding(t, func(t *testing.T, encoding index.Encoding, options Options) {
		c, r := newEncodedCorpus(t, encoding, usual, 500, 20), seeded(1)
		e := c.open(t, options)
		dt.Check(t, errors.Join(e.Put(t.Context(), []index.Document{randomDoc(r, usual, 7, 5), randomDoc(r, usual, 900, 3)}), e.Delete(t.Context(), []int64{3, 499})))
		queries := []Query{randomQuery(r, usual, 3), randomQuery(r, usual, 40), randomQuery(r, usual, 0)}
		for _, top := range []int{1, 10, 499, 1000, math.MaxInt} {
			lists, err := e.SearchBatch(t.Context(), queries, SearchOptions{TopK: top})
			dt.Check(t, err)
			for i, q := range queries {
				if want := mustRerank(t, e, q, span(0, 901), RerankOptions{TopK: top, SkipMissing: true}); !slices.Equal(lists[i], want) {
					t.Fatalf("the top %d of query %d are %v, want %v", top, i, lists[i], want)
				}
			}
		}
	})
}

func TestSearchFindsTheExactTopFromFewReads(t *testing.T) {
	type setup struct {
		shape    index.Shape
		encoding index.Encoding
	}
	setups := []setup{{index.Shape{CLS: 96}, ""}, {index.Shape{CLS: 70, BOW: 33}, ""}}
	for _, encoding := range encodings {
		setups = append(setups, setup{index.Shape{BOW: 64}, encoding})
	}
	if testing.Short() { // one store that has both kinds of vector, encoded
		setups = []setup{{index.Shape{CLS: 96, BOW: 64}, index.Encoding2Bit}}
	}
	eachDevice(t, func(t *testing.T, options Options) {
		for _, s := range setups {
			t.Run(fmt.Sprint(s), func(t *testing.T) {
				e := sketched(t, storeDocs(t, s.shape, wordy(s.shape, 1, 0, 5000), index.WriteOptions{Encoding: s.encoding}), options)
				queries := unseen(s.shape, 1, 30)
				wantRecall(t, e, queries, SearchOptions{}, 512)
				wantRecall(t, e, queries, SearchOptions{CLSWeight: new(float32(1))}, 512)
				if info := e.Info().Store; info.Sketch.Recall < 0.99 || info.Sketch.Bytes-info.Sketch.ResidualBytes > 8*info.Tokens+32*info.Documents {
					t.Errorf("%+v", info)
				}
				lists, err := e.SearchBatch(t.Context(), queries, SearchOptions{})
				dt.Check(t, err)
				for i, q := range queries {
					if want := mustRerank(t, e, q, slices.Sorted(slices.Values(idsOf(lists[i]))), RerankOptions{}); !slices.Equal(lists[i], want) || len(want) != 10 {
						t.Fatalf("found %v, and Rerank gives %v", lists[i], want)
					}
				}
			})
		}
	})
}

func TestVectorsOfAnyLengthAndCentreAreFound(t *testing.T) {
	if testing.Short() {
		t.Skip("it trains four sketches, and checks only their arithmetic")
	}
	shape := index.Shape{CLS: 32, BOW: 64}
	for name, change := range map[string]func(id int64, value float32) float32{
		"long":       func(_ int64, value float32) float32 { return 3000 * value },
		"short":      func(_ int64, value float32) float32 { return value / 1000 },
		"off centre": func(_ int64, value float32) float32 { return value - 1 },
		"uneven":     func(id int64, value float32) float32 { return value * float32(1+id%4) },
	} {
		t.Run(name, func(t *testing.T) {
			docs := wordy(shape, 1, 0, 3000)
			for _, doc := range docs {
				for _, values := range [][]float16.Float16{doc.CLS, doc.BOW} {
					for i := range values {
						values[i] = float16.Fromfloat32(change(doc.ID, values[i].Float32()))
					}
				}
			}
			e := storeDocs(t, shape, docs, index.WriteOptions{}).open(t, Options{})
			queries := unseen(shape, 1, 90)
			dt.Check(t, e.BuildSketch(t.Context(), SketchOptions{Queries: queries[30:]}))
			wantRecall(t, e, queries[:30], SearchOptions{}, 512)
		})
	}
}

func TestFilters(t *testing.T) {
	documents := sized[int64](70_000, 200_000) // several blocks, and more than a filter that is ranked directly
	shape := index.Shape{BOW: 16}
	profile := synth.Profile{Shape: shape, MedianTokens: 3, MaxTokens: 3, Words: 3000}
	c := &corpus{dir: filepath.Join(t.TempDir(), "store")}
	dt.Check(t, profile.Store(t.Context(), c.dir, 1, documents, index.WriteOptions{}, func(int64, int64) {}))
	e, q := c.open(t, Options{}), queryOf(profile.Document(1, 77, nil), shape)
	every := func(step int64) (ids []int64) {
		for id := int64(0); id < documents; id += step {
			ids = append(ids, id)
		}
		return ids
	}
	best := mustSearch(t, e, q, SearchOptions{TopK: int(documents / 4)})
	allBut := roaring64.New()
	allBut.AddRange(12, uint64(documents))
	check := func(t *testing.T) {
		for name, options := range map[string]SearchOptions{
			"25":           {Only: &IDSet{IDs: append(every(documents/25), -1, -7, documents+5)}},
			"some":         {Only: &IDSet{IDs: every(40)}},
			"many":         {Only: &IDSet{IDs: every(2)}, Except: &IDSet{Names: []string{"0", "nothing"}}},
			"not the best": {Except: &IDSet{IDs: idsOf(best)}},
			"all but 12":   {Except: &IDSet{Bitmap: allBut}},
			"union":        {Only: &IDSet{IDs: span(0, 5), Names: []string{"9"}, Bitmap: roaring64.BitmapOf(20, 21, 22, 23)}},
		} {
			has := func(set *IDSet, id int64) bool {
				return slices.Contains(set.IDs, id) || slices.Contains(set.Names, fmt.Sprint(id)) || set.Bitmap != nil && set.Bitmap.Contains(uint64(id))
			}
			hits := mustSearch(t, e, q, options)
			ruledOut := func(id int64) bool {
				return options.Only != nil && !has(options.Only, id) || options.Except != nil && has(options.Except, id)
			}
			if len(hits) != 10 || slices.ContainsFunc(idsOf(hits), ruledOut) {
				t.Errorf("%s: %v", name, hits)
			}
			if recall, _ := recallOf(t, e, []Query{q}, options); recall < 0.9 {
				t.Errorf("%s: recall %v", name, recall)
			}
		}
		if hits := mustSearch(t, e, q, SearchOptions{Only: &IDSet{}}); hits == nil || len(hits) > 0 {
			t.Errorf("with nothing allowed: %v", hits)
		}
	}
	t.Run("exact", check)
	dt.Check(t, e.BuildSketch(t.Context(), SketchOptions{Centroids: sized(3000, 0), Queries: sized([]Query{q}, nil)}))
	t.Run("sketched", check)
}

func TestSearchOfOddStoresAndQueries(t *testing.T) {
	eachDevice(t, func(t *testing.T, options Options) {
		r := seeded(4)
		same, zeros := randomDoc(r, tiny, 0, 3), index.Document{CLS: make([]float16.Float16, 8), BOW: make([]float16.Float16, 16)}
		for name, makeDoc := range map[string]func() index.Document{
			"identical": func() index.Document { return same },
			"zeros":     func() index.Document { return zeros },
			"no tokens": func() index.Document { return index.Document{CLS: same.CLS} },
		} {
			for _, count := range []int{0, 1, 9, sized(300, 700)} {
				var docs []index.Document
				for id := range count {
					docs = append(docs, makeDoc())
					docs[id].ID = int64(id)
				}
				e := sketched(t, storeDocs(t, tiny, docs, index.WriteOptions{}), options)
				for _, tokens := range []int{0, 1, MaxQueryTokens} {
					for _, top := range []int{10, 1000} {
						q := randomQuery(r, tiny, tokens)
						want := mustRerank(t, e, q, span(0, int64(count)), RerankOptions{TopK: top})
						if hits := mustSearch(t, e, q, SearchOptions{TopK: top}); !slices.Equal(hits, want) {
							t.Fatalf("%d documents, %s, %d query tokens: %v, want %v", count, name, tokens, hits, want)
						}
					}
				}
				if info := e.Info().Store.Sketch; info.Queries > 0 && info.Recall != 1 {
					t.Errorf("%d documents, %s: %+v", count, name, info)
				}
			}
		}
		shape := index.Shape{BOW: 64}
		e := sketched(t, storeDocs(t, shape, wordy(shape, 1, 0, sized[int64](1500, 4000)), index.WriteOptions{}), options)
		var long Query
		for _, q := range unseen(shape, 1, 200) {
			long.BOW = append(long.BOW, q.BOW...)
		}
		wantRecall(t, e, []Query{{BOW: long.BOW[:MaxQueryTokens]}, {BOW: long.BOW[:33]}}, SearchOptions{Shortlist: 500}, 500)
		if lists, err := e.SearchBatch(t.Context(), nil, SearchOptions{}); err != nil || len(lists) > 0 {
			t.Errorf("no queries: %v, %v", lists, err)
		}
	})
}

func TestSearchRefusesBadOptions(t *testing.T) {
	e := newCorpus(t, tiny, 20, 3).open(t, Options{})
	q := randomQuery(seeded(1), tiny, 2)
	for i, err := range []error{
		second(e.Search(t.Context(), q, SearchOptions{TopK: -1})),
		second(e.Search(t.Context(), q, SearchOptions{Shortlist: -2})),
		second(e.Search(t.Context(), q, SearchOptions{Shortlist: 5, Exact: true})),
		second(e.Search(t.Context(), Query{}, SearchOptions{})),
		second(e.Search(t.Context(), q, SearchOptions{Recall: 0.5})),
		second(e.Search(t.Context(), q, SearchOptions{Recall: math.NaN()})),
		second(e.Search(t.Context(), q, SearchOptions{Recall: 0.99, Shortlist: 50})),
		second(e.Rerank(t.Context(), q, span(0, 9), RerankOptions{Shortlist: 5})),
		second(e.Rerank(t.Context(), q, span(0, 9), RerankOptions{Shortlist: 5, TopK: 2})), // no sketch
		e.BuildSketch(t.Context(), SketchOptions{Centroids: 1 << 30}),
		e.BuildSketch(t.Context(), SketchOptions{Queries: []Query{{}}}),
	} {
		if !errors.Is(err, ErrInvalid) {
			t.Errorf("call %d: %v", i, err)
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	err := e.BuildSketch(ctx, SketchOptions{Progress: func(int64, int64) { cancel() }})
	if !errors.Is(err, context.Canceled) || e.Info().Store.Sketch != (index.SketchInfo{}) {
		t.Errorf("a cancelled build: %v", err)
	}
}

func TestRerankWithAShortlist(t *testing.T) {
	shape := index.Shape{BOW: 64}
	documents := sized(1500, 4000)
	e := sketched(t, storeDocs(t, shape, wordy(shape, 1, 0, int64(documents)), index.WriteOptions{}), Options{})
	ids, missed := append(randomIDs(seeded(2), 1000, documents), -1), 0
	for _, q := range unseen(shape, 1, 20) {
		want := mustRerank(t, e, q, ids, RerankOptions{TopK: 10})
		before := e.Stats().Documents
		hits := mustRerank(t, e, q, ids, RerankOptions{TopK: 10, Shortlist: 100})
		if read := e.Stats().Documents - before; read != 100 || len(hits) != 10 {
			t.Fatalf("%d hits from %d documents", len(hits), read)
		}
		missed += len(slices.DeleteFunc(want, func(hit Hit) bool { return slices.Contains(hits, hit) }))
		how := RerankOptions{TopK: 30, Shortlist: AutoShortlist, Depth: 20}
		if got, want := mustRerank(t, e, q, ids, how), mustRerank(t, e, q, ids, RerankOptions{TopK: 30, Depth: 20}); !slices.Equal(got, want) {
			t.Fatalf("to a depth within the shortlist: %v, want %v", got, want)
		}
	}
	for _, q := range unseen(shape, 1, 20) {
		want, hits := mustRerank(t, e, q, ids, RerankOptions{TopK: 10}), mustRerank(t, e, q, ids, RerankOptions{TopK: 10, Shortlist: AutoShortlist})
		missed += len(slices.DeleteFunc(want, func(hit Hit) bool { return slices.Contains(hits, hit) }))
	}
	if missed > 4 {
		t.Errorf("missed %d of 400 hits", missed)
	}
	q, how := unseen(shape, 1, 1)[0], RerankOptions{TopK: 10, Shortlist: 3}
	wantDocumentError(t, second(e.Rerank(t.Context(), q, append(ids, 5000), how)), 5000, ErrNotFound)
	how.SkipMissing = true
	if hits := mustRerank(t, e, q, append(span(5000, 5100), ids...), how); len(hits) != 10 {
		t.Errorf("a shortlist below TopK, among missing ids: %v", hits)
	}
}

func TestSearchSeesEveryCommit(t *testing.T) {
	shape := index.Shape{CLS: 16, BOW: 64}
	docs := wordy(shape, 1, 0, sized[int64](1500, 3000))
	for i := range docs {
		docs[i].Name = fmt.Sprint("page ", i)
	}
	c := storeDocs(t, shape, docs, index.WriteOptions{Named: true})
	e, other := sketched(t, c, Options{}), c.open(t, Options{})
	wantFirst := func(q Query, name string, found bool) {
		t.Helper()
		for _, engine := range []*Engine{e, other} {
			hits, err := engine.SearchNames(t.Context(), q, SearchOptions{})
			dt.Check(t, err)
			if place := slices.IndexFunc(hits, func(hit NamedHit) bool { return hit.Name == name }); len(hits) != 10 || found && place != 0 || !found && place >= 0 {
				t.Fatalf("looking for %q: %v", name, hits)
			}
		}
	}
	for i, doc := range wordy(shape, 1, 5000, 5012) {
		doc.Name = fmt.Sprint("page ", len(docs)/10*i) // the last two are new
		dt.Check(t, e.Put(t.Context(), []index.Document{doc}))
		wantFirst(queryOf(doc, shape), doc.Name, true)
		dt.Check(t, e.DeleteNames(t.Context(), []string{doc.Name}))
		wantFirst(queryOf(doc, shape), doc.Name, false)
	}
	_, err := e.DeleteIfPresent(t.Context(), span(0, int64(len(docs))-500))
	dt.Check(t, err)
	wantRecall(t, e, unseen(shape, 1, 20), SearchOptions{}, 500)
}

// The damage comes while the engine is open, and after it has searched. By then a GPU has a copy.
func TestADamagedSketchNeverChangesAResult(t *testing.T) {
	for _, component := range []string{"sketch", "residuals"} {
		t.Run(component, func(t *testing.T) {
			eachDevice(t, func(t *testing.T, options Options) { testDamagedSketch(t, options, component) })
		})
	}
}

func testDamagedSketch(t *testing.T, options Options, component string) {
	shape := index.Shape{CLS: 16, BOW: 16}
	c := storeDocs(t, shape, wordy(shape, 1, 0, sized[int64](1000, 3000)), index.WriteOptions{})
	e, q, how := sketched(t, c, options), unseen(shape, 1, 1)[0], SearchOptions{Shortlist: 10}
	want, exact := mustSearch(t, e, q, how), mustSearch(t, e, q, SearchOptions{Exact: true})
	files, err := filepath.Glob(filepath.Join(c.dir, "*."+component))
	dt.Check(t, err)
	path, outcomes := files[0], map[bool]int{}
	check := func(e *Engine, path string) {
		t.Helper()
		hits, err := e.Search(t.Context(), q, how)
		if outcomes[err == nil]++; !slices.Equal(hits, want) && (!errors.Is(err, ErrCorrupt) || !strings.Contains(err.Error(), path)) {
			t.Fatalf("%v, %v; want %v", hits, err, want)
		}
	}
	file, err := os.Stat(path)
	dt.Check(t, err)
	for offset := int64(0); offset < file.Size(); offset += file.Size()/sized[int64](40, 400) + 1 {
		flipBit(t, path, offset)
		check(e, path)
		flipBit(t, path, offset)
	}
	if outcomes[true] == 0 || outcomes[false] == 0 && !e.dev.IsGPU() {
		t.Errorf("the searches that succeeded and failed: %v", outcomes)
	}
	dt.Check(t, os.Truncate(path, 0))
	check(e, path)
	dt.Check(t, os.Remove(path))
	fresh := c.open(t, options)
	check(fresh, path)
	if hits := mustSearch(t, fresh, q, SearchOptions{Exact: true}); !slices.Equal(hits, exact) {
		t.Errorf("the exact search gives %v, want %v", hits, exact)
	}
	dt.Check(t, errors.Join(fresh.BuildSketch(t.Context(), SketchOptions{}), e.Refresh()))
	if hits := mustSearch(t, e, q, how); !slices.Equal(hits, want) {
		t.Errorf("after rebuilding: %v, want %v", hits, want)
	}
}
