package gds

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/gdsembed/gdsembed/index"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/gdsembed/gdsembed/internal/view"
)

// oneTokenEach returns items that each have one token of width 1.
func oneTokenEach(values ...float32) Vectors {
	return Vectors{BOW: Matrix{Values: view.Bytes(values), Width: 1}, Lengths: slices.Repeat([]int32{1}, len(values))}
}

func TestKeysAreNeverTheStoresOwnNumbers(t *testing.T) {
	e := storeDocs(t, index.Shape{BOW: 1}, nil, index.WriteOptions{Named: true}).open(t, Options{})
	// The store numbers these 0, 1 and 2.
	_, err := e.Apply(t.Context(), &Mutation{Puts: Keys{Names: []string{"2", "b", "0"}}, Documents: oneTokenEach(1, 2, 3)})
	dt.Check(t, err)
	two := Keys{Numbers: []int64{2}}
	for name, request := range map[string]Request{
		"re-rank": {Candidates: []Keys{two}},
		"only":    {Options: SearchOptions{Only: two.Set()}},
		"except":  {Options: SearchOptions{Except: &IDSet{IDs: []int64{0}, Names: []string{"b"}}}},
	} {
		request.Queries = oneTokenEach(1)
		result, err := e.Query(t.Context(), &request)
		dt.Check(t, err)
		if !slices.Equal(result.Keys.Names, []string{"2"}) || result.Keys.Numbers != nil || result.Scores[0] != 1 {
			t.Errorf("%s: %+v", name, result)
		}
	}
	got, err := e.Get(t.Context(), &Lookup{Keys: two})
	dt.Check(t, err)
	if !slices.Equal(got.BOW.Singles(), []float32{1}) {
		t.Errorf("got %+v", got)
	}
	receipt, err := e.Apply(t.Context(), &Mutation{Deletes: Keys{Numbers: []int64{1, 2}}, SkipMissing: true})
	dt.Check(t, err)
	got, err = e.Get(t.Context(), &Lookup{Keys: Keys{Names: []string{"2", "b", "0"}}, LengthsOnly: true, SkipMissing: true})
	if err != nil || !slices.Equal(receipt.Deleted, []bool{false, true}) || !slices.Equal(got.Lengths, []int32{-1, 1, 1}) {
		t.Errorf("deleted %v, which leaves the lengths %v, %v", receipt.Deleted, got.Lengths, err)
	}
}

func TestAMutationIsMadeWholeOrNotAtAll(t *testing.T) {
	c, _ := levels(t, 1, 2)
	e := c.open(t, Options{})
	_, err := e.Apply(t.Context(), &Mutation{Puts: Keys{Numbers: []int64{0}}, Documents: oneTokenEach(9), Deletes: Keys{Numbers: []int64{1, 7}}})
	if !errors.Is(err, ErrNotFound) {
		t.Errorf("with an unknown id to delete: %v", err)
	}
	_, err = e.Apply(t.Context(), &Mutation{Puts: Keys{Names: []string{"0", "007"}}, Documents: oneTokenEach(9, 9)})
	if !errors.Is(err, ErrInvalid) {
		t.Errorf("with an id that would come back as another: %v", err)
	}
	c.mustRead(t, e, []int64{0, 1})
}

func TestMisalignedVectorsGiveTheSameHits(t *testing.T) {
	c, _ := levels(t, 1, 2)
	queries := oneTokenEach(3)
	queries.BOW.Values = bytes.Join([][]byte{{0}, queries.BOW.Values}, nil)[1:]
	result, err := c.open(t, Options{}).Query(t.Context(), &Request{Queries: queries})
	if err != nil || !slices.Equal(result.Scores, []float32{6, 3}) {
		t.Errorf("%+v, %v", result, err)
	}
}

func TestNoPartOfAQueryIsIgnoredInSilence(t *testing.T) {
	both := randomQuery(seeded(1), tiny, 2)
	for _, test := range []struct {
		shape   index.Shape
		query   Query
		weight  *float32
		refusal string
	}{
		{index.Shape{BOW: 8}, both, nil, "set cls_weight to 0"},
		{index.Shape{BOW: 8}, both, new(float32(0)), ""},
		{index.Shape{CLS: 8}, both, nil, "set cls_weight to 1"},
		{index.Shape{CLS: 8}, both, new(float32(1)), ""},
		{index.Shape{BOW: 8}, Query{BOW: [][]float32{}}, nil, "no tokens"},
		{tiny, Query{CLS: both.CLS}, new(float32(0)), "no tokens"},
		{tiny, Query{CLS: both.CLS}, nil, ""},
	} {
		e := newCorpus(t, test.shape, 20, 3).open(t, Options{})
		options := SearchOptions{CLSWeight: test.weight}
		for _, err := range []error{second(e.Search(t.Context(), test.query, options)), second(e.Rerank(t.Context(), test.query, span(0, 5), options))} {
			if test.refusal == "" && err != nil || test.refusal != "" && (!errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), test.refusal)) {
				t.Errorf("%+v: %v", test, err)
			}
		}
	}
}
