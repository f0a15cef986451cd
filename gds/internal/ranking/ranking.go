// Package ranking follows the candidates of one or more queries from ids to hits.
package ranking

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"

	"github.com/gdsembed/gdsembed/gds/internal/radix"
	"github.com/gdsembed/gdsembed/gds/internal/scratch"
	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/collector"
	"github.com/gdsembed/gdsembed/internal/score"
)

// step is how many candidates are handled between looks at the context.
const step = 1 << 14

type state uint8

const (
	dropped state = iota // filler, repeated or missing
	beyond               // past the depth
	wanted
	scored
)

type candidate struct {
	score float32
	query int32
	state state
}

// Ranking knows a candidate by its position in all the lists together, and a document by its
// position in Documents. Scores of different candidates may be set concurrently.
type Ranking struct {
	ctx       context.Context
	lists     [][]int64
	clsWeight float32

	candidates []candidate
	documents  []int64 // ascending
	grouped    []int32 // the wanted candidates, grouped by document
	ends       []int32 // for each document, where its group ends
	sorter     radix.Sorter
	best       collector.Best
	space      scratch.Space
}

var pool = sync.Pool{New: func() any { return new(Ranking) }}

// New finds the distinct documents among the lists, and which candidates want each. Its methods
// stop with the context's cause when that ends.
func New(ctx context.Context, lists [][]int64, clsWeight float32) (*Ranking, error) {
	k := pool.Get().(*Ranking)
	k.ctx, k.lists, k.clsWeight = ctx, lists, clsWeight
	if err := k.collect(); err != nil {
		k.Close()
		return nil, err
	}
	return k, nil
}

// Close frees a large ranking's memory, and keeps a small ranking's memory for reuse.
func (k *Ranking) Close() {
	if !k.space.Free() {
		k.ctx, k.lists = nil, nil
		pool.Put(k)
	}
}

// pause is called for each item of a loop that may be long. Now and then it lets other goroutines run,
// and looks at the context. It is short enough to be inlined.
func (k *Ranking) pause(item int) error {
	if item&(step-1) != step-1 {
		return nil
	}
	return k.yield()
}

//go:noinline
func (k *Ranking) yield() error {
	runtime.Gosched()
	return context.Cause(k.ctx)
}

func (k *Ranking) collect() error {
	total := 0
	for _, list := range k.lists {
		total += len(list)
	}
	err := errors.Join(k.sorter.Reserve(&k.space, total), scratch.Reserve(&k.space, &k.candidates, total),
		scratch.Reserve(&k.space, &k.documents, total), scratch.Reserve(&k.space, &k.grouped, total), scratch.Reserve(&k.space, &k.ends, total))
	if err != nil {
		return err
	}
	// The loops keep their lists in variables, which is much faster than appending to fields.
	candidates, items := k.candidates, k.sorter.Items
	for query, list := range k.lists {
		for _, id := range list {
			if err := k.pause(len(candidates)); err != nil {
				return err
			}
			if id != base.Filler {
				items = append(items, radix.Item{Key: uint64(id), Index: int32(len(candidates))})
			}
			candidates = append(candidates, candidate{query: int32(query)})
		}
	}
	k.candidates, k.sorter.Items = candidates, items
	if items, err = k.sorter.SortLong(k.ctx); err != nil {
		return err
	}
	return k.group(items)
}

// group lists each document once, with its candidates. items has the candidates in the order of their ids.
// A query that repeats an id wants it only the first time.
func (k *Ranking) group(items []radix.Item) error {
	candidates, documents, ends, grouped := k.candidates, k.documents[:len(items)], k.ends[:len(items)], k.grouped[:len(items)]
	doc, count, lastQuery := -1, 0, int32(0)
	for i, item := range items {
		if err := k.pause(i); err != nil {
			return err
		}
		c := &candidates[item.Index]
		if i == 0 || item.Key != items[i-1].Key {
			doc++
		} else if c.query == lastQuery {
			continue
		}
		c.state, lastQuery, grouped[count] = wanted, c.query, item.Index
		count++
		documents[doc], ends[doc] = int64(item.Key), int32(count)
	}
	k.documents, k.ends, k.grouped = documents[:doc+1], ends[:doc+1], grouped[:count]
	return nil
}

// Documents returns the ids that need scores, in ascending order.
func (k *Ranking) Documents() []int64 { return k.documents }

// CandidatesOf returns the candidates that want a document.
func (k *Ranking) CandidatesOf(doc int) []int32 {
	if doc == 0 {
		return k.grouped[:k.ends[0]]
	}
	return k.grouped[k.ends[doc-1]:k.ends[doc]]
}

// SoleCandidates returns each document's candidate if no document has several, and otherwise nil.
func (k *Ranking) SoleCandidates() []int32 {
	if len(k.grouped) > len(k.documents) {
		return nil
	}
	return k.grouped
}

// QueryOf returns the list that a candidate is in.
func (k *Ranking) QueryOf(candidate int32) int32 { return k.candidates[candidate].query }

// SetScores gives each pair's candidate, which is its Tag, the weighted sum of the pair's two results.
func (k *Ranking) SetScores(pairs []score.Pair) {
	candidates, clsWeight := k.candidates, k.clsWeight
	for i := range pairs {
		c := &candidates[pairs[i].Tag]
		c.score, c.state = Combine(clsWeight, pairs[i].Dot, pairs[i].MaxSim), scored
	}
}

// Combine returns a score. Its conversions keep the compiler from fusing operations, so that it rounds
// alike wherever it is inlined.
func Combine(clsWeight, dot, maxSim float32) float32 {
	return float32(clsWeight*dot) + float32((1-clsWeight)*maxSim)
}

// Restore gives a candidate a score that another ranking found.
func (k *Ranking) Restore(candidate int32, score float32) {
	c := &k.candidates[candidate]
	c.score, c.state = score, scored
}

// Score returns a candidate's score, and whether it has been scored.
func (k *Ranking) Score(candidate int32) (float32, bool) {
	c := k.candidates[candidate]
	return c.score, c.state == scored
}

// Drop leaves out a document that the store lacks. A document that is never scored is left out too, but it
// counts towards the depth, which a dropped document does not.
func (k *Ranking) Drop(doc int) {
	for _, candidate := range k.CandidatesOf(doc) {
		k.candidates[candidate].state = dropped
	}
}

// Cut leaves each query's candidates after the first depth unscored, and then calls Narrow. A depth of 0
// cuts no candidates.
func (k *Ranking) Cut(depth int) error {
	query, count := int32(0), 0
	for i := 0; i < len(k.candidates) && depth > 0; i++ {
		if err := k.pause(i); err != nil {
			return err
		}
		c := &k.candidates[i]
		if c.query != query {
			query, count = c.query, 0
		}
		if c.state == dropped {
			continue
		}
		count++
		if count > depth {
			c.state = beyond
		}
	}
	return k.Narrow()
}

// Wanted returns the ids that each query wants scores for, in ascending order.
func (k *Ranking) Wanted() ([][]int64, error) {
	ids := make([][]int64, len(k.lists))
	for doc, id := range k.documents {
		if err := k.pause(doc); err != nil {
			return nil, err
		}
		for _, candidate := range k.CandidatesOf(doc) {
			query := k.QueryOf(candidate)
			ids[query] = append(ids[query], id)
		}
	}
	return ids, nil
}

// CandidateOf returns the candidate by which a query wants an id. The query must want it.
func (k *Ranking) CandidateOf(query int, id int64) int32 {
	doc, _ := slices.BinarySearchFunc(k.documents, id, func(a, b int64) int { return cmp.Compare(uint64(a), uint64(b)) })
	candidates := k.CandidatesOf(doc)
	at, _ := slices.BinarySearchFunc(candidates, int32(query), func(candidate, query int32) int { return cmp.Compare(k.QueryOf(candidate), query) })
	return candidates[at]
}

// Narrow forgets the documents that no candidate wants any more, which changes the positions of the other
// documents.
func (k *Ranking) Narrow() error {
	documents, grouped, start := 0, 0, int32(0)
	for doc, end := range k.ends {
		before := grouped
		for i := start; i < end; i++ {
			if err := k.pause(int(i)); err != nil {
				return err
			}
			if candidate := k.grouped[i]; k.candidates[candidate].state == wanted {
				k.grouped[grouped] = candidate
				grouped++
			}
		}
		start = end
		if grouped > before {
			k.documents[documents], k.ends[documents] = k.documents[doc], int32(grouped)
			documents++
		}
	}
	k.documents, k.grouped, k.ends = k.documents[:documents], k.grouped[:grouped], k.ends[:documents]
	return nil
}
