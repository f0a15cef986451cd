package gds

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/score"
	"github.com/x448/float16"
)

const defaultCLSWeight = 0.5

// Query is a query's embedding. A part that the store lacks is ignored.
type Query struct {
	CLS []float32
	// BOW has a row for each token, up to MaxQueryTokens. It is rounded to fp16, like the documents.
	BOW [][]float32
}

// RerankOptions configures scoring. A document's score is
//
//	w · (query CLS · document CLS) + (1 − w) · Σᵢ maxⱼ (query tokenᵢ · document tokenⱼ)
//
// accumulated in fp32. The sum is 0 if either side has no tokens. Where the store has only one of
// the two parts, that part is the score.
type RerankOptions struct {
	// TopK is the most hits to return. 0 returns all.
	TopK int
	// CLSWeight is w, from 0 to 1: 0.5 if nil. At 0, a query needs no CLS vector.
	CLSWeight *float32
	// Depth scores only the first so many distinct candidates. The rest are not read, and follow
	// in their given order. 0 scores all.
	Depth int
	// SkipMissing leaves out ids that the store lacks, instead of failing.
	SkipMissing bool
}

// Hit is a ranked document.
type Hit struct {
	ID    int64   `json:"id"`
	Score float32 `json:"score"`
	// Scored is false beyond RerankOptions.Depth. Score is then just 1 less than the hit above,
	// so that sorting by score keeps the order.
	Scored bool `json:"scored"`
}

// Rerank scores candidates straight from storage and returns them best first: each id once, ties
// in candidate order, and without FAISS's filler id −1.
func (e *Engine) Rerank(ctx context.Context, query Query, ids []int64, options RerankOptions) ([]Hit, error) {
	hits, err := e.RerankBatch(ctx, []Query{query}, [][]int64{ids}, options)
	if err != nil {
		return nil, err
	}
	return hits[0], nil
}

// RerankBatch is Rerank for several queries, each with its own candidates. A document that they
// share is read once.
func (e *Engine) RerankBatch(ctx context.Context, queries []Query, ids [][]int64, options RerankOptions) (hits [][]Hit, err error) {
	if len(queries) != len(ids) {
		return nil, invalid("%d queries with %d lists of candidates", len(queries), len(ids))
	}
	job, err := e.newScoring(queries, options)
	if err != nil {
		return nil, err
	}
	err = e.run(ctx, func(c *call) error { return c.chooseCandidates(job, ids, nil) }, func(c *call) error {
		if err := c.withQueries(job, func() error { return c.fetch(ctx) }); err != nil {
			return err
		}
		hits = c.ranking.hits(ids, options.TopK)
		return nil
	})
	return hits, err
}

// Score is Rerank for documents that were read already, packed or padded. It does no IO.
func (e *Engine) Score(ctx context.Context, query Query, batch *Batch, options RerankOptions) (hits []Hit, err error) {
	if batch == nil || len(batch.IDs) != len(batch.Lengths) {
		return nil, invalid("the batch is nil, or does not have a length for each id")
	}
	job, err := e.newScoring([]Query{query}, options)
	if err != nil {
		return nil, err
	}
	lists := [][]int64{batch.IDs}
	err = e.run(ctx, func(c *call) error { return c.ranking.collect(lists) }, func(c *call) error {
		k := &c.ranking
		k.cut(options.Depth)
		k.narrow(func(int, int) {})
		c.rows = c.rows[:0]
		row := int64(0)
		for _, tokens := range batch.Lengths {
			c.rows, row = append(c.rows, row), row+int64(max(int(tokens), batch.PadTo))
		}
		err := c.withQueries(job, func() error {
			return e.spread(ctx, len(k.asks), func(w *workspace, from, to int) error { return w.scoreRows(c, batch, k.asks[from:to]) })
		})
		if err == nil {
			hits = k.hits(lists, options.TopK)[0]
		}
		return err
	})
	return hits, err
}

// scoreRows scores documents of a batch, whose positions are those of their candidates.
func (w *workspace) scoreRows(c *call, batch *Batch, asks []int32) error {
	shape := c.e.shape
	w.pairs = resize(w.pairs, len(asks))
	for i, doc := range asks {
		w.pairs[i] = score.Pair{CLS: int64(doc) * int64(shape.CLS) * halfBytes, BOW: c.rows[doc] * int64(shape.BOW) * halfBytes, Tokens: batch.Lengths[doc]}
	}
	if err := w.scorePairs(c, batch.CLS, batch.BOW); err != nil {
		return err
	}
	for i, ask := range asks {
		c.ranking.setScore(ask, &w.pairs[i])
	}
	return nil
}

// scoring is checked queries and options.
type scoring struct {
	RerankOptions
	queries              []score.Query
	clsWeight, bowWeight float32
}

func (e *Engine) newScoring(queries []Query, options RerankOptions) (*scoring, error) {
	s := &scoring{RerankOptions: options, queries: make([]score.Query, len(queries)), clsWeight: defaultCLSWeight}
	if options.CLSWeight != nil {
		s.clsWeight = *options.CLSWeight
	}
	switch {
	case options.TopK < 0 || options.Depth < 0:
		return nil, invalid("TopK is %d and Depth is %d, and neither can be negative", options.TopK, options.Depth)
	case !(s.clsWeight >= 0 && s.clsWeight <= 1):
		return nil, invalid("the CLS weight is %v, outside 0 to 1", s.clsWeight)
	case e.shape.CLS == 0:
		s.clsWeight = 0
	case e.shape.BOW == 0:
		s.clsWeight = 1
	}
	s.bowWeight = 1 - s.clsWeight
	for i, query := range queries {
		if query.CLS == nil && s.clsWeight == 0 {
			query.CLS = make([]float32, e.shape.CLS)
		}
		var err error
		if s.queries[i], err = convertQuery(query, e.shape); err != nil && len(queries) > 1 {
			return nil, fmt.Errorf("query %d: %w", i, err)
		} else if err != nil {
			return nil, fmt.Errorf("query: %w", err)
		}
	}
	return s, nil
}

func convertQuery(query Query, shape index.Shape) (q score.Query, err error) {
	if shape.CLS > 0 {
		if len(query.CLS) != shape.CLS {
			return q, invalid("its CLS vector has width %d, and the store's have %d", len(query.CLS), shape.CLS)
		}
		if _, err := index.Halves(nil, query.CLS); err != nil {
			return q, fmt.Errorf("CLS vector: %w", err)
		}
		q.CLS = slices.Clone(query.CLS)
	}
	if shape.BOW == 0 {
		return q, nil
	}
	if len(query.BOW) > MaxQueryTokens {
		return q, invalid("it has %d tokens, and the limit is %d", len(query.BOW), MaxQueryTokens)
	}
	q.Tokens = make([]float16.Float16, 0, len(query.BOW)*shape.BOW)
	for i, token := range query.BOW {
		if len(token) != shape.BOW {
			return q, invalid("token %d has width %d, and the store's have %d", i, len(token), shape.BOW)
		}
		if q.Tokens, err = index.Halves(q.Tokens, token); err != nil {
			return q, fmt.Errorf("token %d: %w", i, err)
		}
	}
	return q, nil
}

// chooseCandidates makes the call's documents those that must be read to rank the lists.
// known, if not nil, supplies the scores that a prefetch has already.
func (c *call) chooseCandidates(job *scoring, lists [][]int64, known func(id int64, at index.Location) (float32, bool)) error {
	k := &c.ranking
	if err := k.collect(lists); err != nil {
		return err
	}
	find, wantsAll := c.locate, job.Depth == 0 && known == nil
	if wantsAll {
		find = c.find
	}
	if err := find(k.distinct); err != nil {
		return err
	}
	for doc, at := range c.locations {
		if at.Segment >= 0 {
			continue
		}
		if !job.SkipMissing {
			return &DocumentError{ID: c.ids[doc], Err: ErrNotFound}
		}
		for _, ask := range k.asksOf(int32(doc)) {
			k.candidates[ask].state = dropped
		}
	}
	k.cut(job.Depth)
	for doc := 0; known != nil && doc < len(c.ids); doc++ {
		if candidate := &k.candidates[k.asksOf(int32(doc))[0]]; candidate.state == wanted {
			if value, ok := known(c.ids[doc], c.locations[doc]); ok {
				candidate.score, candidate.state = value, scored
			}
		}
	}
	if c.keepDocuments(k.narrow(c.moveDocument)); !wantsAll {
		c.lookUp()
	}
	return nil
}

// withQueries runs f, during which c.queries gives the job's queries on the device.
func (c *call) withQueries(job *scoring, f func() error) error {
	c.ranking.clsWeight, c.ranking.bowWeight = job.clsWeight, job.bowWeight
	var prepared *score.Queries
	c.queries = sync.OnceValues(func() (_ *score.Queries, err error) {
		prepared, err = score.Prepare(c.e.dev, c.e.pool, c.e.shape.BOW, job.queries)
		return prepared, err
	})
	err := f()
	return cmp.Or(err, prepared.Free())
}
