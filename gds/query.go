package gds

import (
	"fmt"
	"slices"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/internal/view"
	"github.com/x448/float16"
)

// Query is a query's embedding. It has the parts that the store has.
type Query struct {
	CLS []float32
	// BOW has a row for each token, up to MaxQueryTokens. It is rounded to fp16, like the documents.
	BOW [][]float32
}

// Hit is a ranked document.
type Hit struct {
	ID    int64   `json:"id"`
	Score float32 `json:"score"`
	// Scored is false beyond RerankOptions.Depth. Score is then just 1 less than the hit above,
	// so that sorting by score keeps the order.
	Scored bool `json:"scored"`
	// Metadata is empty unless the options asked for it.
	Metadata Metadata `json:"metadata,omitempty"`
}

// NamedHit is a ranked document with its string id, or with the name that it was asked for by.
type NamedHit struct {
	Name string `json:"doc"`
	Hit
}

// newRequest returns a search request. A re-rank adds its candidates.
func (e *Engine) newRequest(queries []Query, options base.Options) (*Request, error) {
	request, rows, shape := &Request{Options: options}, 0, e.shape()
	v := &request.Queries
	v.BOW = Matrix{Width: max(shape.BOW, 1), Half: true}
	for _, query := range queries {
		if len(query.BOW) > MaxQueryTokens {
			return nil, invalid.Errorf("a query has %d tokens, and the limit is %d", len(query.BOW), MaxQueryTokens)
		}
		if len(query.BOW) > 0 && rows == 0 {
			v.BOW.Width = max(len(query.BOW[0]), 1)
		}
		v.CLS.Width, v.Lengths = max(v.CLS.Width, len(query.CLS)), append(v.Lengths, int32(len(query.BOW)))
		rows += len(query.BOW)
	}
	cls, tokens := make([]float32, len(queries)*v.CLS.Width), make([]float16.Float16, 0, rows*min(v.BOW.Width, shape.BOW))
	for i, query := range queries {
		if copy(cls[i*v.CLS.Width:], query.CLS) != v.CLS.Width && (query.CLS != nil || options.Weight(shape) > 0) {
			return nil, invalid.Errorf("the cls of query %d has width %d, and another query's has %d", i, len(query.CLS), v.CLS.Width)
		}
		for j, token := range query.BOW {
			if len(token) != v.BOW.Width {
				return nil, invalid.Errorf("token %d of %s has width %d, and the first token has %d", j, request.QueryLabel(i), len(token), v.BOW.Width)
			}
			var err error
			if tokens, err = base.Halves(tokens, token); err != nil {
				return nil, fmt.Errorf("token %d of %s: %w", j, request.QueryLabel(i), err)
			}
		}
	}
	v.CLS.Values, v.BOW.Values = view.Bytes(cls), view.Bytes(tokens)
	return request, nil
}

// QueriesOf returns each item of some vectors as a Query, which may share their memory.
func QueriesOf(vectors Vectors) (queries []Query, err error) {
	if err := vectors.Check(); err != nil {
		return nil, err
	}
	for _, item := range vectors.Items() {
		query := Query{BOW: slices.Collect(slices.Chunk(item.BOW.Singles(), max(item.BOW.Width, 1)))}
		if item.CLS.Width > 0 {
			query.CLS = item.CLS.Singles()
		}
		queries = append(queries, query)
	}
	return queries, nil
}

func hitsOf(result *Result, err error) ([][]Hit, error) {
	return byQuery(result, err, func(i int) Hit { return hitAt(result, i) })
}

func namedHitsOf(result *Result, err error) ([][]NamedHit, error) {
	return byQuery(result, err, func(i int) NamedHit { return NamedHit{result.Keys.Names[i], hitAt(result, i)} })
}

func hitAt(result *Result, i int) Hit {
	hit := Hit{ID: result.Keys.Numbers[i], Score: result.Scores[i], Scored: result.Scored[i]}
	if result.Metadata != nil {
		hit.Metadata = result.Metadata[i]
	}
	return hit
}

// byQuery returns a list of hits for each query of a result.
func byQuery[H any](result *Result, err error, hit func(i int) H) ([][]H, error) {
	if err != nil {
		return nil, err
	}
	all, lists := make([]H, len(result.Scores)), make([][]H, len(result.Counts))
	for i := range all {
		all[i] = hit(i)
	}
	for query, count := range result.Counts {
		lists[query], all = all[:count:count], all[count:]
	}
	return lists, nil
}

// only returns the hits of a batch that has one query.
func only[H any](hits [][]H, err error) ([]H, error) {
	if err != nil {
		return nil, err
	}
	return hits[0], nil
}
