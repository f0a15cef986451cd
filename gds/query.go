package gds

import (
	"context"
	"fmt"
	"slices"

	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/invalid"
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
	// Shortlist reads and scores only so many candidates, and at least TopK: those that the store's
	// sketch ranks best. It needs a TopK. AutoShortlist takes the default of a search, and 0 reads all.
	Shortlist int
}

// AutoShortlist is the RerankOptions.Shortlist that was measured when the sketch was built.
const AutoShortlist = -1

// scoring is checked queries and options.
type scoring struct {
	RerankOptions
	queries   []score.Query
	clsWeight float32
}

// newBatchScoring also checks the queries' lists of candidates.
func newBatchScoring[ID any](ctx context.Context, shape index.Shape, queries []Query, lists [][]ID, options RerankOptions) (*scoring, error) {
	if len(queries) != len(lists) {
		return nil, invalid.Errorf("%d queries with %d lists of candidates", len(queries), len(lists))
	}
	if err := checkCount(lists...); err != nil {
		return nil, err
	}
	return newScoring(ctx, shape, queries, options)
}

func newScoring(ctx context.Context, shape index.Shape, queries []Query, options RerankOptions) (*scoring, error) {
	s := &scoring{RerankOptions: options, queries: make([]score.Query, len(queries)), clsWeight: defaultCLSWeight}
	if options.CLSWeight != nil {
		s.clsWeight = *options.CLSWeight
	}
	switch {
	case options.TopK < 0 || options.Depth < 0:
		return nil, invalid.Errorf("TopK is %d and Depth is %d, and neither can be negative", options.TopK, options.Depth)
	case options.Shortlist < AutoShortlist || options.Shortlist != 0 && options.TopK == 0:
		return nil, invalid.Errorf("Shortlist is %d and TopK is %d: a shortlist is a positive number or AutoShortlist, and needs a TopK", options.Shortlist, options.TopK)
	case !(s.clsWeight >= 0 && s.clsWeight <= 1):
		return nil, invalid.Errorf("the CLS weight is %v, outside 0 to 1", s.clsWeight)
	case shape.CLS == 0:
		s.clsWeight = 0
	case shape.BOW == 0:
		s.clsWeight = 1
	}
	for i, query := range queries {
		if len(query.CLS) > 0 && len(query.BOW) == 0 && shape.CLS == 0 {
			return nil, invalid.Errorf("a query has a CLS vector and no token vectors, and the store has only token vectors")
		}
		if query.CLS == nil && s.clsWeight == 0 {
			query.CLS = make([]float32, shape.CLS)
		}
		var err error
		s.queries[i], err = convertQuery(query, shape)
		switch {
		case err != nil && len(queries) > 1:
			return nil, fmt.Errorf("query %d: %w", i, err)
		case err != nil:
			return nil, fmt.Errorf("query: %w", err)
		case i > 0 && ctx.Err() != nil:
			return nil, context.Cause(ctx)
		}
	}
	return s, nil
}

func convertQuery(query Query, shape index.Shape) (q score.Query, err error) {
	if shape.CLS > 0 {
		if len(query.CLS) != shape.CLS {
			return q, invalid.Errorf("its CLS vector has width %d, and the store's have %d", len(query.CLS), shape.CLS)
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
		return q, invalid.Errorf("it has %d tokens, and the limit is %d", len(query.BOW), MaxQueryTokens)
	}
	q.Tokens = make([]float16.Float16, 0, len(query.BOW)*shape.BOW)
	for i, token := range query.BOW {
		if len(token) != shape.BOW {
			return q, invalid.Errorf("token %d has width %d, and the store's have %d", i, len(token), shape.BOW)
		}
		if q.Tokens, err = index.Halves(q.Tokens, token); err != nil {
			return q, fmt.Errorf("token %d: %w", i, err)
		}
	}
	return q, nil
}
