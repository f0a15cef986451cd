package fetch

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/gdsembed/gdsembed/gds/internal/cache"
	"github.com/gdsembed/gdsembed/gds/internal/ranking"
	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/base"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/gdsembed/gdsembed/internal/half"
	"github.com/gdsembed/gdsembed/internal/score"
	"github.com/gdsembed/gdsembed/internal/view"
)

func randomIDs(seed uint64, count, below int) []int64 {
	r, ids := rand.New(rand.NewPCG(seed, 0)), make([]int64, count)
	for i := range ids {
		ids[i] = r.Int64N(int64(below))
	}
	return ids
}

func fetchInto(r *Request, sink Sink, ids []int64, options Options) error {
	documents := r.Select(ids, options)
	defer documents.Close()
	return documents.Fetch(sink)
}

// readAndCompare fetches documents into matrices, and checks every byte.
func readAndCompare(t *testing.T, r *Request, ids []int64, padTo int) *Matrices {
	t.Helper()
	documents := r.Select(ids, Options{})
	defer documents.Close()
	lengths, err := documents.Lengths(nil)
	dt.Check(t, err)
	m := &Matrices{Rows: NewRows(lengths, padTo)}
	clsBytes, bowBytes := m.Rows.Bytes(shape, half.Bytes)
	m.CLS, m.BOW = dt.Poisoned(t, r.Device, clsBytes), dt.Poisoned(t, r.Device, bowBytes)
	dt.Check(t, documents.Fetch(m))
	var cls, bow []byte
	for _, id := range ids {
		doc := document(id)
		cls = append(cls, view.Bytes(doc.CLS)...)
		bow = append(append(bow, view.Bytes(doc.BOW)...), make([]byte, max(padTo-tokensOf(id), 0)*width*half.Bytes)...)
	}
	dt.Equal(t, "CLS", m.CLS, cls)
	dt.Equal(t, "BOW", m.BOW, bow)
	return m
}

// scoreAndCompare has fill score each query's list, and checks every hit.
func scoreAndCompare(t *testing.T, r *Request, queries []score.Query, lists [][]int64, fill func(*Scores) error) {
	t.Helper()
	candidates, err := ranking.New(r.Ctx, lists, 0.5)
	dt.Check(t, err)
	defer candidates.Close()
	sink, result := NewScores(candidates, queries, r.Snapshot.Codec), new(base.Result)
	dt.Check(t, errors.Join(fill(sink), sink.Close(), candidates.AppendHits(result, base.MaxIDs, nil)))
	ids, scores := result.Keys.Numbers, result.Scores
	for query, count := range result.Counts {
		if want := slices.Compact(slices.Sorted(slices.Values(lists[query]))); !slices.Equal(slices.Sorted(slices.Values(ids[:count])), want) {
			t.Fatalf("query %d has %d hits, which are not its %d candidates", query, count, len(want))
		}
		for i, id := range ids[:count] {
			if want := plainScore(queries[query], id); scores[i] != want || i > 0 && scores[i] > scores[i-1] {
				t.Fatalf("hit %d of query %d is document %d with a score of %v, want %v", i, query, id, scores[i], want)
			}
		}
		ids, scores = ids[count:], scores[count:]
	}
}

func TestMatricesFromTheDiskAndTheCache(t *testing.T) {
	eachDevice(t, makeStore(t, 3000), 32<<10, func(t *testing.T, r *Request) {
		for _, count := range []int{0, 1, 128, 129, 257, Window, 2*Window + 9} {
			for _, padTo := range []int{0, 5} {
				readAndCompare(t, r, randomIDs(1, count, 3000), padTo)
			}
		}
		if c := r.Cost; c.CacheHits == 0 || c.CacheMisses == 0 || c.CacheHits+c.CacheMisses != c.Documents {
			t.Errorf("%+v", c)
		}
	})
}

// Document 1 is every query's candidate, so its work fills several pieces. All the candidates fill several windows.
func TestManyQueriesShareTheirDocuments(t *testing.T) {
	const documents = Window + Window/4
	queries, lists := makeQueries(maxPieceUses+9), make([][]int64, maxPieceUses+9)
	for i := range lists {
		lists[i] = append(randomIDs(uint64(i), 5, documents), 1)
	}
	eachDevice(t, makeStore(t, documents), 1<<20, func(t *testing.T, r *Request) {
		rerank := func(s *Scores) error {
			if len(s.ranking.Documents()) <= Window {
				t.Error("the documents fit one window")
			}
			return fetchInto(r, s, s.ranking.Documents(), Options{})
		}
		scoreAndCompare(t, r, queries, lists, rerank)
		scoreAndCompare(t, r, queries, lists, rerank) // partly from the cache
		scoreAndCompare(t, r, queries[:1], [][]int64{slices.Concat(lists...)}, rerank)
	})
}

func TestMatricesAreScoredWhereTheyLie(t *testing.T) {
	eachDevice(t, makeStore(t, 3000), 0, func(t *testing.T, r *Request) {
		ids := randomIDs(2, 5000, 3000)
		for _, padTo := range []int{0, 3} {
			m := readAndCompare(t, r, ids, padTo)
			scoreAndCompare(t, r, makeQueries(1), [][]int64{ids}, func(s *Scores) error { return s.ScoreMatrices(r, m) })
		}
	})
}

func TestAScanScoresEachAllowedDocumentOnce(t *testing.T) {
	eachDevice(t, makeStore(t, 3000), 0, func(t *testing.T, r *Request) {
		for _, queries := range [][]score.Query{makeQueries(1), makeQueries(stagedPasses + 1)} {
			var seen sync.Map
			var found atomic.Int64
			done := 0
			dt.Check(t, r.Scan(Scan{
				Queries: queries, Allows: func(ordinal int) bool { return ordinal%3 != 0 }, Progress: func(documents int) { done = documents },
				Found: func(pairs []score.Pair, ids []int64, ordinals []int) {
					found.Add(int64(len(pairs)))
					for _, p := range pairs {
						id := ids[p.Tag]
						_, again := seen.LoadOrStore([2]int64{id, int64(p.Query)}, true)
						if again || ordinals[p.Tag]%3 == 0 || ranking.Combine(0.5, p.Dot, p.MaxSim) != plainScore(queries[p.Query], id) {
							t.Errorf("document %d: %+v; seen before: %v", id, p, again)
						}
					}
				},
			}))
			if done != 2000 || found.Load() != int64(2000*len(queries)) {
				t.Errorf("%d documents and %d scores for %d queries", done, found.Load(), len(queries))
			}
		}
	})
}

func wantDocumentError(t *testing.T, err error, id int64, cause error) {
	t.Helper()
	if failure, ok := errors.AsType[*base.DocumentError](err); !ok || failure.ID != id || !errors.Is(err, cause) {
		t.Fatalf("got %v, want document %d and %v", err, id, cause)
	}
}

func TestAnUnknownIDFailsUnlessItMayBeSkipped(t *testing.T) {
	eachDevice(t, makeStore(t, 10), 0, func(t *testing.T, r *Request) {
		for _, known := range []int{1, Window + 1} {
			ids := append(randomIDs(3, known, 10), 77)
			wantDocumentError(t, fetchInto(r, Discard{}, ids, Options{}), 77, index.ErrNotFound)
			r.Cost = Cost{}
			if err := fetchInto(r, Discard{}, ids, Options{SkipMissing: true}); err != nil || r.Cost.Documents != int64(known) {
				t.Errorf("fetched %d of %d documents: %v", r.Cost.Documents, known, err)
			}
		}
	})
}

func TestADamagedRecordIsNamedAndNeverCached(t *testing.T) {
	eachDevice(t, makeStore(t, 100), 1<<20, func(t *testing.T, r *Request) {
		var at [1]index.Location
		dt.Check(t, r.Snapshot.Store.Locate([]int64{42}, at[:]))
		file, err := os.OpenFile(r.Snapshot.Files[0].Path, os.O_WRONLY, 0)
		dt.Check(t, err)
		_, err = file.WriteAt([]byte{1}, at[0].Offset)
		dt.Check(t, errors.Join(err, file.Close()))

		ids := append(make([]int64, Window), 41, 42, 43) // the damage is in the second window
		wantDocumentError(t, fetchInto(r, Discard{}, ids, Options{Admission: cache.Always}), 42, index.ErrCorrupt)
		if r.Pin([]int64{42}, make([]cache.Slot, 1), false) > 0 {
			t.Error("the damaged record was cached")
		}
		readAndCompare(t, r, []int64{43, 41}, 0)
	})
}

// cancelling is a sink that ends the request's context in each piece.
type cancelling struct {
	Discard
	cancel context.CancelFunc
	pieces atomic.Int64
}

func (c *cancelling) Take(*Workspace, *Piece) error {
	c.cancel()
	c.pieces.Add(1)
	return nil
}

func TestNoPieceStartsAfterTheContextEnds(t *testing.T) {
	eachDevice(t, makeStore(t, 100), 0, func(t *testing.T, r *Request) {
		sink := new(cancelling)
		r.Ctx, sink.cancel = context.WithCancel(r.Ctx)
		const workspaces = 2
		if err := fetchInto(r, sink, randomIDs(4, 3*Window, 100), Options{}); !errors.Is(err, context.Canceled) || sink.pieces.Load() > workspaces {
			t.Errorf("%v after %d pieces", err, sink.pieces.Load())
		}
	})
}
