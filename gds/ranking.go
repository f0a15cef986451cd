package gds

import (
	"math"

	"github.com/gdsembed/gdsembed/internal/radix"
	"github.com/gdsembed/gdsembed/internal/score"
)

// filler is the id that FAISS returns where it has too few results.
const filler = -1

type candidateState uint8

const (
	dropped candidateState = iota // filler, repeated or missing
	beyond                        // past the depth
	wanted
	scored
)

type candidate struct {
	id    int64
	score float32
	query int32
	state candidateState
}

// ranking follows the candidates of one or more queries from ids to hits.
type ranking struct {
	clsWeight, bowWeight float32

	candidates []candidate // every query's, one query after another
	distinct   []int64     // their ids, ascending
	asks       []int32     // candidates, grouped by document
	ends       []int32     // for each document, where its group ends
	sorter     radix.Sorter
}

// collect finds the distinct documents among the lists, and which candidates ask for each.
func (k *ranking) collect(lists [][]int64) error {
	total := 0
	for _, list := range lists {
		total += len(list)
	}
	if total > MaxIDs {
		return invalid("%d candidates in one call, and the limit is %d", total, MaxIDs)
	}
	k.candidates, k.distinct, k.asks, k.ends = resize(k.candidates, total)[:0], k.distinct[:0], k.asks[:0], k.ends[:0]
	k.sorter.Reset(total)
	for query, list := range lists {
		for _, id := range list {
			if id != filler {
				k.sorter.Add(uint64(id), len(k.candidates))
			}
			k.candidates = append(k.candidates, candidate{id: id, query: int32(query)})
		}
	}
	var previous *candidate
	for _, item := range k.sorter.Sort() {
		c := &k.candidates[item.Index]
		if previous == nil || previous.id != c.id {
			k.distinct, k.ends = append(k.distinct, c.id), append(k.ends, 0)
		} else if previous.query == c.query {
			continue
		}
		c.state, previous = wanted, c
		k.asks = append(k.asks, item.Index)
		k.ends[len(k.ends)-1] = int32(len(k.asks))
	}
	return nil
}

func (k *ranking) asksOf(doc int32) []int32 {
	if doc == 0 {
		return k.asks[:k.ends[0]]
	}
	return k.asks[k.ends[doc-1]:k.ends[doc]]
}

// cut leaves each query's candidates after the first depth unscored. A depth of 0 cuts none.
func (k *ranking) cut(depth int) {
	if depth == 0 {
		return
	}
	query, count := int32(0), 0
	for i := range k.candidates {
		c := &k.candidates[i]
		if c.query != query {
			query, count = c.query, 0
		}
		if c.state == dropped {
			continue
		}
		if count++; count > depth {
			c.state = beyond
		}
	}
}

// narrow forgets the documents that no candidate wants any more, and calls move for each other.
func (k *ranking) narrow(move func(to, from int)) (documents int) {
	asks, start := 0, int32(0)
	for doc, end := range k.ends {
		before := asks
		for _, ask := range k.asks[start:end] {
			if k.candidates[ask].state == wanted {
				k.asks[asks] = ask
				asks++
			}
		}
		if start = end; asks > before {
			k.ends[documents] = int32(asks)
			move(documents, doc)
			documents++
		}
	}
	k.asks, k.ends = k.asks[:asks], k.ends[:documents]
	return documents
}

func (k *ranking) setScore(ask int32, p *score.Pair) {
	c := &k.candidates[ask]
	c.score, c.state = k.clsWeight*p.Dot+k.bowWeight*p.MaxSim, scored
}

// hits returns the best top hits of each list, or all for 0.
func (k *ranking) hits(lists [][]int64, top int) [][]Hit {
	all, rest := make([][]Hit, len(lists)), k.candidates
	for query, list := range lists {
		all[query], rest = k.order(rest[:len(list)], top), rest[len(list):]
	}
	return all
}

func (k *ranking) order(candidates []candidate, top int) []Hit {
	k.sorter.Reset(len(candidates))
	for i, c := range candidates {
		switch c.state {
		case scored:
			k.sorter.Add(descending(c.score), i)
		case beyond:
			k.sorter.Add(math.MaxUint32, i)
		}
	}
	items := k.sorter.Sort()
	if top > 0 {
		items = items[:min(top, len(items))]
	}
	hits := make([]Hit, len(items))
	for i, item := range items {
		c := candidates[item.Index]
		if hits[i] = (Hit{ID: c.id, Score: c.score, Scored: c.state == scored}); c.state == beyond {
			above := hits[i-1].Score
			hits[i].Score = min(above-1, math.Nextafter32(above, -math.MaxFloat32))
		}
	}
	return hits
}

// descending maps scores to keys that sort the highest first, and -0 with 0.
func descending(score float32) uint64 {
	bits := math.Float32bits(score)
	if score < 0 {
		return uint64(bits)
	}
	return uint64(^bits & math.MaxInt32)
}
