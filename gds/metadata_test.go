package gds

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/base"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
)

// passage is the metadata of a test's document. Without a Source, it is a group of its own.
type passage struct {
	Level  int    `json:"level"`
	Source string `json:"source,omitempty"`
}

func (p passage) metadata() Metadata {
	object, _ := MetadataOf(p) // such a struct always marshals
	return object
}

// library is a store in which half of the passages have the same source, and the metadata that it must have.
type library struct {
	*Engine
	passages map[int64]passage
}

func newLibrary(t *testing.T, count int, options Options) library {
	r, passages, docs := seeded(3), map[int64]passage{}, make([]index.Document, count)
	for id := range int64(count) {
		passages[id] = passage{r.IntN(100), []string{"long", "long", "long", "", fmt.Sprint(id / 20), fmt.Sprint(id % 7)}[r.IntN(6)]}
		docs[id] = randomDoc(r, tiny, id, 1+r.IntN(4))
		docs[id].Metadata = passages[id].metadata()
	}
	l := library{storeDocs(t, tiny, docs[:count-30], index.WriteOptions{}).open(t, options), passages}
	dt.Check(t, errors.Join(l.Put(t.Context(), docs[count-40:]), l.Delete(t.Context(), span(5, 15))))
	dt.Check(t, l.UpdateMetadata(t.Context(), Keys{Numbers: span(20, 60)}, `{"source":"moved"}`))
	for id := range int64(60) {
		if id >= 20 {
			passages[id] = passage{passages[id].Level, "moved"}
		} else if id >= 5 && id < 15 {
			delete(passages, id)
		}
	}
	return l
}

// expect applies some options to the ranking of every document, in the plainest way.
func (l library) expect(ranking []Hit, levels int, o SearchOptions) []Hit {
	var groups [][]Hit
	for _, hit := range ranking {
		p := l.passages[hit.ID]
		if p.Level >= levels || o.MinScore != nil && hit.Score < *o.MinScore {
			continue
		}
		hit.Metadata = p.metadata()
		i := slices.IndexFunc(groups, func(g []Hit) bool { return o.GroupBy != "" && p.Source != "" && l.passages[g[0].ID].Source == p.Source })
		if i < 0 && len(groups) < o.TopK {
			groups = append(groups, []Hit{hit})
		} else if i >= 0 && len(groups[i]) < o.GroupSize {
			groups[i] = append(groups[i], hit)
		}
	}
	return slices.Concat(groups...)
}

func TestFiltersAndGroupsApplyToEveryKindOfRanking(t *testing.T) {
	eachDevice(t, func(t *testing.T, options Options) {
		options.CacheBytes = 1 << 20
		ctx, r, l := t.Context(), seeded(4), newLibrary(t, 400, options)
		all := slices.Sorted(maps.Keys(l.passages))
		batch, err := l.Read(ctx, all)
		dt.Check(t, err)
		defer func() { dt.Check(t, batch.Release()) }()
		for round := range sized(24, 400) {
			query, levels := randomQuery(r, tiny, 3), []int{0, 1, 10, 90, 100}[r.IntN(5)]
			ranking, err := l.Rerank(ctx, query, all, RerankOptions{})
			dt.Check(t, err)
			o := SearchOptions{TopK: []int{1, 5, 300}[r.IntN(3)], Where: filter(t, fmt.Sprintf(`{"level":{"$lt":%d}}`, levels)), Metadata: &Fields{All: true}}
			if levels == 100 {
				o.Where = nil
			}
			if round%3 > 0 {
				o.GroupBy, o.GroupSize = "source", r.IntN(4)
			}
			if round%4 == 0 {
				o.MinScore = &ranking[r.IntN(100)].Score
			}
			want := l.expect(ranking, levels, o)
			check := func(call string) func([]Hit, error) {
				return func(got []Hit, err error) {
					if !slices.Equal(got, want) || err != nil {
						t.Fatalf("%s with %+v gives\n%v, %v\nwant %v", call, o, got, err, want)
					}
				}
			}
			check("Search")(l.Search(ctx, query, o))
			check("Rerank")(l.Rerank(ctx, query, all, o))
			check("Score")(l.Score(ctx, query, batch, o))
			prefetch, err := l.Prefetch(ctx, query, o)
			dt.Check(t, errors.Join(err, prefetch.Add(all), prefetch.Wait(ctx)))
			hits, _, err := prefetch.Finish(ctx, all)
			check("Finish")(hits, err)

			o.Where = filter(t, fmt.Sprintf(`[{"level":-1},%v,null]`, o.Where))
			queries := []Query{query, query, query}
			found, searchErr := l.SearchBatch(ctx, queries, o)
			ranked, err := l.RerankBatch(ctx, queries, [][]int64{all, all, all}, o)
			dt.Check(t, errors.Join(searchErr, err))
			for _, lists := range [][][]Hit{found, ranked} {
				if check("a batch")(lists[1], nil); len(lists[0]) > 0 || !slices.Equal(lists[2], l.expect(ranking, 100, o)) {
					t.Fatalf("the other queries found %v and %v", lists[0], lists[2])
				}
			}
			o.Where, o.Only, o.Except = o.Where.For(1), &IDSet{IDs: span(0, 200)}, &IDSet{IDs: span(0, 30)}
			want = l.expect(slices.DeleteFunc(ranking, func(h Hit) bool { return h.ID < 30 || h.ID >= 200 }), levels, o)
			check("Search among ids")(l.Search(ctx, query, o))
		}
	})
}

func TestASketchFindsTheBestMatches(t *testing.T) {
	eachDevice(t, func(t *testing.T, options Options) {
		ctx, r, l := t.Context(), seeded(5), newLibrary(t, sized(3000, 30_000), options)
		dt.Check(t, l.BuildSketch(ctx, SketchOptions{}))
		dt.Check(t, l.UpdateMetadata(ctx, Keys{Numbers: []int64{0}}, `{"level":0}`)) // a segment without a sketch file
		l.passages[0] = passage{0, l.passages[0].Source}
		found, wanted := 0, 0
		for round := range 24 {
			query, levels := randomQuery(r, tiny, 3), []int{1, 10, 90}[round%3]
			ranking, err := l.Search(ctx, query, SearchOptions{TopK: len(l.passages), Exact: true})
			o := SearchOptions{TopK: 10, Where: filter(t, fmt.Sprintf(`{"level":{"$lt":%d}}`, levels)), Metadata: &Fields{All: true}}
			if round%2 == 0 {
				o.GroupBy, o.GroupSize = "source", 2
			}
			hits, searchErr := l.Search(ctx, query, o)
			dt.Check(t, errors.Join(err, searchErr))
			want := l.expect(ranking, levels, o)
			for _, hit := range hits {
				if l.passages[hit.ID].Level >= levels {
					t.Fatalf("%v does not match %v", hit, o.Where)
				}
				if slices.Contains(want, hit) {
					found++
				}
			}
			wanted += len(want)
		}
		if found*100 < 95*wanted {
			t.Errorf("found %d of %d", found, wanted)
		}
		query := randomQuery(r, tiny, 3)
		request, err := l.newRequest([]Query{query, query}, SearchOptions{Where: filter(t, `[{"level":-1},{"level":3,"source":"long"}]`)})
		dt.Check(t, err)
		matches, countErr := l.Count(ctx, request.Where.For(1))
		result, queryErr := l.Query(ctx, request)
		report, err := l.MeasureRecall(ctx, request, nil)
		if dt.Check(t, errors.Join(countErr, queryErr, err)); result.ByRecords[0] != 0 || result.ByRecords[1] > matches || 2*report.ByRecords != float64(result.ByRecords[1]) {
			t.Errorf("%d documents match; the search read %v, and the measurement is %+v", matches, result.ByRecords, report)
		}
	})
}

func TestRerankDropsWhatDoesNotMatchBeforeTheDepth(t *testing.T) {
	ctx, r, e := t.Context(), seeded(6), create(t, t.TempDir())
	query := randomQuery(r, tiny, 2)
	dt.Check(t, e.Put(ctx, passagesOf(r, "a", 0, "-1", "x", "y", "z")))
	dt.Check(t, e.UpdateMetadata(ctx, Keys{Names: []string{"-1", "x"}}, `{"source":null}`, `{"source":"b"}`))
	o := RerankOptions{Where: filter(t, `{"source":"a"}`), Depth: 1}
	hits, err := e.RerankNames(ctx, query, []string{"-1", "x", "z", "y"}, o)
	if dt.Check(t, err); len(hits) != 2 || hits[0].Name != "z" || !hits[0].Scored || hits[1].Name != "y" || hits[1].Scored {
		t.Errorf("got %v", hits)
	}
	if _, err := e.RerankNames(ctx, query, []string{"unknown"}, o); !errors.Is(err, ErrNotFound) {
		t.Errorf("an unknown id gives %v", err)
	}
}

func TestLosingAccessTakesEffectAtOnce(t *testing.T) {
	ctx, r, dir := t.Context(), seeded(7), t.TempDir()
	e, other, query, ids := create(t, dir), create(t, dir), randomQuery(r, tiny, 2), []int64{0, 1, 2}
	dt.Check(t, e.Put(ctx, passagesOf(r, "a", 0, "x", "y", "z")))
	o := RerankOptions{Where: filter(t, `{"source":"a"}`)}
	batch, readErr := e.Read(ctx, ids) // also fills the cache
	prefetch, err := e.Prefetch(ctx, query, o)
	dt.Check(t, errors.Join(readErr, err, prefetch.Add(ids), prefetch.Wait(ctx)))
	dt.Check(t, errors.Join(other.UpdateMetadata(ctx, Keys{Names: []string{"x"}}, `{"source":"b"}`), other.DeleteNames(ctx, []string{"y"})))
	finished, _, finishErr := prefetch.Finish(ctx, []int64{0, 2})
	scored, scoreErr := e.Score(ctx, query, batch, o)
	found, err := e.Search(ctx, query, o)
	dt.Check(t, errors.Join(finishErr, scoreErr, err, batch.Release()))
	for _, hits := range [][]Hit{finished, scored, found} {
		if len(hits) != 1 || hits[0].ID != 2 {
			t.Errorf("got %v", hits)
		}
	}
}

func passagesOf(r *rand.Rand, source string, level int, names ...string) (docs []index.Document) {
	for _, name := range names {
		doc := randomDoc(r, tiny, 0, 2)
		doc.Name, doc.TokenWidth, doc.Metadata = name, tiny.BOW, passage{level, source}.metadata()
		docs = append(docs, doc)
	}
	return docs
}

func TestNoSearchSeesAHalfReplacedFile(t *testing.T) {
	ctx, r, e := t.Context(), seeded(8), create(t, t.TempDir())
	where, query := filter(t, `{"source":"a"}`), randomQuery(r, tiny, 2)
	versions := [][]string{{"1", "2", "3"}, {"3", "4"}, {"1", "4", "5", "6"}}
	dt.Check(t, e.Put(ctx, append(passagesOf(r, "a", 0, versions[0]...), passagesOf(r, "b", 0, "other")...)))
	searching, stop := context.WithCancel(ctx)
	var searcher sync.WaitGroup
	defer searcher.Wait()
	defer stop()
	searcher.Go(func() {
		for searching.Err() == nil {
			hits, err := e.Search(ctx, query, SearchOptions{Where: where, Metadata: &Fields{Names: []string{"level"}}})
			var first passage
			if err != nil || len(hits) == 0 || hits[0].Metadata.Decode(&first) != nil || len(hits) != len(versions[first.Level%3]) ||
				slices.ContainsFunc(hits, func(h Hit) bool { return h.Metadata != hits[0].Metadata }) {
				t.Errorf("got %v, %v", hits, err)
				return
			}
		}
	})
	for level := 1; level < sized(13, 300); level++ {
		deleted, err := e.Replace(ctx, passagesOf(r, "a", level, versions[level%3]...), where)
		if want := []int64{3, 2, 1}[level%3]; err != nil || deleted != want {
			t.Fatalf("deleted %d, %v; want %d", deleted, err, want)
		}
	}
}

func TestAListingSurvivesWrites(t *testing.T) {
	ctx, l := t.Context(), newLibrary(t, 200, Options{Device: "cpu"})
	listing := Listing{Where: filter(t, `{"source":{"$ne":"long"}}`), Limit: 25, Metadata: &Fields{All: true}}
	maps.DeleteFunc(l.passages, func(_ int64, p passage) bool { return p.Source == "long" })
	var got, streamed []int64
	for more := true; more; more = listing.Cursor != "" {
		page, err := l.List(ctx, &listing)
		dt.Check(t, err)
		for i, id := range page.Keys.Numbers {
			if page.Metadata[i] != l.passages[id].metadata() || int(page.Total) != len(l.passages) {
				t.Fatalf("document %d of %d has %s", id, page.Total, page.Metadata[i])
			}
		}
		got, listing.Cursor = append(got, page.Keys.Numbers...), page.Next
		_, err = l.DeleteWhere(ctx, filter(t, fmt.Sprintf(`{"source":"long","level":{"$lt":%d}}`, len(got))))
		dt.Check(t, errors.Join(err, l.Put(ctx, []index.Document{randomDoc(seeded(1), tiny, got[0], 1)}), l.Compact(ctx, index.CompactOptions{})))
	}
	for key, err := range l.IDs(ctx, listing.Where) {
		id, _ := key.AsNumber()
		dt.Check(t, err)
		streamed = append(streamed, id)
	}
	if want := slices.Sorted(maps.Keys(l.passages)); !slices.Equal(got, want) || !slices.Equal(streamed, want) {
		t.Errorf("listed %v and %v, want %v", got, streamed, want)
	}
}

func TestLargeAnswersAreBounded(t *testing.T) {
	ctx, e := t.Context(), create(t, t.TempDir())
	docs := passagesOf(seeded(9), "a", 0, strings.Split("abcdefghij", "")...)
	for i := range docs {
		docs[i].Metadata = Metadata(`{"text":"` + strings.Repeat("x", 1_000_000) + `"}`)
	}
	dt.Check(t, e.Put(ctx, docs))
	if page, err := e.List(ctx, &Listing{Metadata: &Fields{All: true}}); err != nil || page.Keys.Len() != 9 || page.Next == "" {
		t.Errorf("the page has %d documents, %v", page.Keys.Len(), err)
	}
	lookup := &MetadataLookup{Keys: Keys{Names: []string{"unknown", "a"}}, Fields: &Fields{Names: []string{}}, SkipMissing: true}
	if got, err := e.GetMetadata(ctx, lookup); !slices.Equal(got, []Metadata{"", "{}"}) {
		t.Errorf("got %v, %v", got, err)
	}
	if _, err := e.GetMetadata(base.WithReserve(ctx, func(int) error { return errors.ErrUnsupported }), lookup); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("a refusal of memory gives %v", err)
	}
}

func TestBadCallsOnMetadataChangeNothing(t *testing.T) {
	ctx, l := t.Context(), newLibrary(t, 100, Options{Device: "cpu"})
	before, query, two := l.Info().Store.Generation, randomQuery(seeded(1), tiny, 1), Keys{Numbers: []int64{0, 1}}
	failure := func(_ any, err error) error { return err }
	for cause, err := range map[string]error{
		"empty":             failure(l.DeleteWhere(ctx, nil)),
		"needs a condition": failure(l.Apply(ctx, &Mutation{DeleteWhere: filter(t, `{}`)})),
		"only a batch":      failure(l.Count(ctx, filter(t, `[{}]`))),
		"for 1 queries":     failure(l.Search(ctx, query, SearchOptions{Where: filter(t, `[{},{}]`)})),
		"needs group_by":    failure(l.Search(ctx, query, SearchOptions{GroupSize: 2})),
		"cursor":            failure(l.List(ctx, &Listing{Cursor: "x"})),
		"one for all":       l.UpdateMetadata(ctx, two),
		"document 1":        l.UpdateMetadata(ctx, two, `{"a":1}`, `[]`),
		"second time":       l.UpdateMetadata(ctx, Keys{Numbers: []int64{0, 0}}, `{"a":1}`),
	} {
		if !errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
	for _, err := range []error{l.UpdateMetadata(ctx, Keys{Numbers: []int64{0, 5}}, `{"a":1}`), failure(l.GetMetadata(ctx, &MetadataLookup{Keys: Keys{Numbers: []int64{5}}}))} {
		if !errors.Is(err, ErrNotFound) || l.Info().Store.Generation != before {
			t.Errorf("an unknown id gives %v, at generation %d", err, l.Info().Store.Generation)
		}
	}
}
