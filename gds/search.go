package gds

import (
	"context"

	"github.com/gdsembed/gdsembed/internal/base"
)

// SearchOptions configures [Engine.Search]. The zero value finds the top 10. It has the fields TopK,
// CLSWeight, Shortlist, Exact, Only and Except, which docs/search.md describes.
type SearchOptions = base.Options

// IDSet is the documents that its IDs, its Names or its Roaring Bitmap have. Ids that the store lacks do
// no harm. The engine only reads the set, so calls may share it.
type IDSet = base.IDSet

// Search returns the store's best documents for a query, best first, and ties by ascending id. The
// sketch only chooses which documents to read: every score comes from the records, and equals Rerank's.
func (e *Engine) Search(ctx context.Context, query Query, options SearchOptions) ([]Hit, error) {
	return only(e.SearchBatch(ctx, []Query{query}, options))
}

// SearchBatch is Search for several queries. A document that they share is read once, so an exact
// search of many queries costs the disk no more than a search of one.
func (e *Engine) SearchBatch(ctx context.Context, queries []Query, options SearchOptions) ([][]Hit, error) {
	return hitsOf(e.rank(ctx, queries, nil, options, false))
}

// SearchNames is Search with each hit's string id, from the commit that was searched. In a store of
// numeric ids, a name is the id in decimal.
func (e *Engine) SearchNames(ctx context.Context, query Query, options SearchOptions) ([]NamedHit, error) {
	return only(e.SearchBatchNames(ctx, []Query{query}, options))
}

// SearchBatchNames is SearchBatch with each hit's string id.
func (e *Engine) SearchBatchNames(ctx context.Context, queries []Query, options SearchOptions) ([][]NamedHit, error) {
	return namedHitsOf(e.rank(ctx, queries, nil, options, true))
}

// rank re-ranks the candidates, or searches if they are nil.
func (e *Engine) rank(ctx context.Context, queries []Query, candidates []Keys, options base.Options, named bool) (*Result, error) {
	request, err := e.newRequest(queries, options)
	if err != nil {
		return nil, err
	}
	request.Candidates = candidates
	return e.query(ctx, e.shape(), request, named)
}
