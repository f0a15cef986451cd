package ranking

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"strconv"
	"testing"

	"github.com/gdsembed/gdsembed/gds/internal/scratch"
	"github.com/gdsembed/gdsembed/internal/base"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/gdsembed/gdsembed/internal/score"
	"pgregory.net/rapid"
)

// scoreOf gives many ties, and both zeros.
func scoreOf(query int, id int64) float32 {
	return []float32{3, -2, 0, float32(math.Copysign(0, -1)), 1e-3, 7e4}[(uint64(id)+uint64(query))%6]
}

func isMissing(id int64) bool { return id%7 == 3 }

type hit struct {
	id     int64
	score  float32
	scored bool
}

// plainHits is the definition of one list's hits.
func plainHits(query int, list []int64, depth, top int) (hits []hit) {
	seen := map[int64]bool{base.Filler: true}
	for _, id := range list {
		if !seen[id] && !isMissing(id) {
			hits = append(hits, hit{id, scoreOf(query, id), depth == 0 || len(hits) < depth})
		}
		seen[id] = true
	}
	scored := min(cmp.Or(depth, len(hits)), len(hits))
	slices.SortStableFunc(hits[:scored], func(a, b hit) int { return cmp.Compare(b.score, a.score) })
	for i := scored; i < len(hits); i++ {
		hits[i].score = base.ScoreBelow(hits[i-1].score)
	}
	return hits[:min(top, len(hits))]
}

// rank takes lists through a ranking as a re-rank does.
func rank(lists [][]int64, depth, top int, names [][]string) (*base.Result, error) {
	k, err := New(context.Background(), lists, 0)
	if err != nil {
		return nil, err
	}
	defer k.Close()
	for doc, id := range k.Documents() {
		if isMissing(id) {
			k.Drop(doc)
		}
	}
	if err := k.Cut(depth); err != nil {
		return nil, err
	}
	var pairs []score.Pair
	for doc, id := range k.Documents() {
		for _, candidate := range k.CandidatesOf(doc) {
			pairs = append(pairs, score.Pair{Tag: candidate, MaxSim: scoreOf(int(k.QueryOf(candidate)), id)})
		}
	}
	k.SetScores(pairs)
	result := new(base.Result)
	return result, k.AppendHits(result, top, names)
}

func checkHits(t rapid.TB, lists [][]int64, depth, top int) {
	names := make([][]string, len(lists))
	for query, list := range lists {
		for _, id := range list {
			names[query] = append(names[query], strconv.FormatInt(id, 10))
		}
	}
	result, err := rank(lists, depth, top, names)
	if err != nil || len(result.Counts) != len(lists) {
		t.Fatalf("%v, %v", result, err)
	}
	next := 0
	for query, list := range lists {
		want := plainHits(query, list, depth, top)
		if int(result.Counts[query]) != len(want) {
			t.Fatalf("query %d has %d hits, want %d", query, result.Counts[query], len(want))
		}
		for i := range want {
			got, name := hit{result.Keys.Numbers[next], result.Scores[next], result.Scored[next]}, result.Keys.Names[next]
			if got != want[i] || name != strconv.FormatInt(got.id, 10) {
				t.Fatalf("hit %d of query %d is %+v with the name %s, want %+v", i, query, got, name, want[i])
			}
			next++
		}
	}
}

func TestHitsEqualAPlainRanking(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		lists := rapid.SliceOfN(rapid.SliceOfN(rapid.OneOf(rapid.Int64Range(-2, 90), rapid.Int64()), 0, 200), 0, 4).Draw(t, "lists")
		top := rapid.SampledFrom([]int{1, 5, mostCollected, mostCollected + 1, math.MaxInt32}).Draw(t, "top")
		checkHits(t, lists, rapid.IntRange(0, 100).Draw(t, "depth"), top)
	})
}

func longList() []int64 {
	list := make([]int64, scratch.HeapItems+9)
	for i := range list {
		list[i] = int64(i) * 7919 % 50_021
	}
	return list
}

func TestListsTooLongForTheHeap(t *testing.T) {
	checkHits(t, [][]int64{longList(), {5, 4}}, 40_000, math.MaxInt32)
	checkHits(t, [][]int64{{5, 4}}, 0, 1) // must not get the freed memory from the pool
}

func TestEachDocumentIsListedOnceWithItsCandidates(t *testing.T) {
	k, err := New(t.Context(), [][]int64{{9, base.Filler, 4, 9}, {}, {4, 2}}, 0.25)
	dt.Check(t, err)
	defer k.Close()
	wanted, err := k.Wanted()
	dt.Check(t, err)
	if !slices.Equal(k.Documents(), []int64{2, 4, 9}) || !slices.Equal(k.CandidatesOf(1), []int32{2, 4}) || k.SoleCandidates() != nil {
		t.Errorf("documents %v; the second has the candidates %v", k.Documents(), k.CandidatesOf(1))
	}
	if !slices.EqualFunc(wanted, [][]int64{{4, 9}, nil, {2, 4}}, slices.Equal) {
		t.Errorf("the queries want %v", wanted)
	}

	k.SetScores([]score.Pair{{Tag: k.CandidateOf(2, 4), Dot: 8, MaxSim: 4}})
	k.Restore(k.CandidateOf(0, 9), 1)
	dt.Check(t, k.Narrow())
	if got, ok := k.Score(4); got != 0.25*8+0.75*4 || !ok {
		t.Errorf("the score is %v, %v", got, ok)
	}
	if !slices.Equal(k.Documents(), []int64{2, 4}) || !slices.Equal(k.SoleCandidates(), []int32{5, 2}) {
		t.Errorf("documents %v are left for the candidates %v", k.Documents(), k.SoleCandidates())
	}
}

func TestLongWorkEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancelCause(t.Context())
	lists, cause := [][]int64{longList()}, errors.New("the caller left")
	k, err := New(ctx, lists, 0)
	dt.Check(t, err)
	defer k.Close()
	cancel(cause)
	_, newErr := New(ctx, lists, 0)
	_, wantedErr := k.Wanted()
	for name, err := range map[string]error{
		"New": newErr, "Wanted": wantedErr, "AppendHits": k.AppendHits(new(base.Result), 1, nil), "Cut": k.Cut(1), "Narrow": k.Narrow(),
	} {
		if !errors.Is(err, cause) {
			t.Errorf("%s: %v", name, err)
		}
	}
}
