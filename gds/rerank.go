package gds

import (
	"context"
	"slices"

	"github.com/gdsembed/gdsembed/gds/internal/fetch"
	"github.com/gdsembed/gdsembed/gds/internal/search"
	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/invalid"
)

// RerankOptions configures [Engine.Rerank]. The zero value scores and returns every candidate. It has the
// fields TopK, CLSWeight, Depth, SkipMissing and Shortlist, which docs/library.md describes.
type RerankOptions = base.Options

// AutoShortlist is the RerankOptions.Shortlist that lets the engine decide how many candidates to read.
const AutoShortlist = base.AutoShortlist

// Rerank scores candidates straight from storage and returns them best first: each id once, ties
// in candidate order, and without FAISS's filler id −1.
func (e *Engine) Rerank(ctx context.Context, query Query, ids []int64, options RerankOptions) ([]Hit, error) {
	return only(e.RerankBatch(ctx, []Query{query}, [][]int64{ids}, options))
}

// RerankBatch is Rerank for several queries, each with its own candidates. A document that they
// share is read once.
func (e *Engine) RerankBatch(ctx context.Context, queries []Query, ids [][]int64, options RerankOptions) ([][]Hit, error) {
	candidates := make([]Keys, len(ids))
	for i := range ids {
		candidates[i].Numbers = ids[i]
	}
	return hitsOf(e.rank(ctx, queries, candidates, options, false))
}

// RerankNames is Rerank by string id, as ReadNames is Read. An unknown name is an error unless
// SkipMissing is set, or the name is FAISS's filler "-1".
func (e *Engine) RerankNames(ctx context.Context, query Query, names []string, options RerankOptions) ([]NamedHit, error) {
	return only(e.RerankBatchNames(ctx, []Query{query}, [][]string{names}, options))
}

// RerankBatchNames is RerankBatch by string id.
func (e *Engine) RerankBatchNames(ctx context.Context, queries []Query, names [][]string, options RerankOptions) ([][]NamedHit, error) {
	candidates := make([]Keys, len(names))
	for i := range names {
		candidates[i].Names = names[i]
	}
	return namedHitsOf(e.rank(ctx, queries, candidates, options, true))
}

// Score is Rerank for documents that were read already, packed or padded. It does no IO, so it
// ignores Shortlist. In an encoded store it scores the decoded fp16 values, so its scores can differ
// from Rerank's by their rounding.
func (e *Engine) Score(ctx context.Context, query Query, batch *Batch, options RerankOptions) (_ []Hit, err error) {
	if batch == nil || len(batch.IDs) != len(batch.Lengths) {
		return nil, invalid.Errorf("the batch is nil, or does not have a length for each id")
	}
	request, err := e.newRequest([]Query{query}, options)
	if err != nil {
		return nil, err
	}
	request.Candidates = []Keys{{Numbers: batch.IDs}}
	job, err := search.NewJob(ctx, e.shape(), request)
	if err != nil {
		return nil, err
	}
	r, err := e.begin(ctx)
	if err != nil {
		return nil, err
	}
	defer r.end(&err)
	if err := r.checkMatrices(&batch.Matrices); err != nil {
		return nil, err
	}
	if len(batch.Lengths) > 0 && batch.PadTo > 0 && int(slices.Max(batch.Lengths)) > batch.PadTo {
		return nil, invalid.Errorf("the batch has a document of more tokens than its PadTo, %d", batch.PadTo)
	}
	matrices := &fetch.Matrices{CLS: batch.CLS, BOW: batch.BOW, Rows: fetch.NewRows(batch.Lengths, batch.PadTo)}
	result, err := r.rerankMatrices(job, batch.IDs, matrices)
	if err != nil {
		return nil, err
	}
	return only(hitsOf(result, r.addMetadata(result, &options)))
}

// Match is the document token that is most similar to a query token: its position, and their Similarity.
type Match = base.Match

// Explain returns a match for each of the query's tokens, among the tokens that Read gives for a document.
// The similarities add up to the tokens' part of the document's score. The CLS vector is not needed.
func (e *Engine) Explain(ctx context.Context, query Query, id int64) ([]Match, error) {
	request, err := e.newRequest([]Query{query}, base.Options{})
	if err != nil {
		return nil, err
	}
	return base.ExplainWith(ctx, e.shape(), request.Queries, func() (Vectors, error) {
		batch, err := e.Read(ctx, []int64{id})
		if err != nil {
			return Vectors{}, err
		}
		return batch.moveToHost(e.shape())
	})
}
