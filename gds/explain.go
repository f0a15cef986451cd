package gds

import (
	"context"
	"errors"

	"github.com/gdsembed/gdsembed/gds/internal/fetch"
	"github.com/gdsembed/gdsembed/internal/half"
	"github.com/gdsembed/gdsembed/internal/view"
)

// Match is the document token that is most similar to a query token.
type Match struct {
	Token      int     `json:"token"` // the first of equals, or -1 if the document has no tokens
	Similarity float32 `json:"similarity"`
}

// Explain returns a match for each of the query's tokens, among those that Read gives for a document.
// Their similarities add up to the tokens' part of the document's score. The CLS vector is not needed.
func (e *Engine) Explain(ctx context.Context, query Query, id int64) (_ []Match, err error) {
	job, err := newScoring(ctx, e.shape, []Query{query}, RerankOptions{CLSWeight: new(float32(0))})
	if err != nil {
		return nil, err
	}
	r, err := e.begin(ctx)
	if err != nil {
		return nil, err
	}
	defer r.end(&err)
	batch, err := r.read([]int64{id}, false, fetch.Options{})
	if err != nil {
		return nil, err
	}
	stored := make([]byte, batch.BOW.Size())
	if err := errors.Join(batch.BOW.Download(stored), batch.Release()); err != nil {
		return nil, err
	}
	document, tokens := widened(stored), widened(view.Bytes(job.queries[0].Tokens))
	var matches []Match
	for ; len(tokens) > 0; tokens = tokens[e.shape.BOW:] {
		if err := context.Cause(r.Ctx); err != nil {
			return nil, err
		}
		matches = append(matches, bestMatch(tokens[:e.shape.BOW], document))
	}
	return matches, nil
}

func widened(halves []byte) []float32 {
	values := make([]float32, len(halves)/half.Bytes)
	half.Widen(values, halves)
	return values
}

func bestMatch(token, document []float32) Match {
	best := Match{Token: -1}
	for row := range len(document) / len(token) {
		var similarity float32
		for i, value := range document[row*len(token):][:len(token)] {
			similarity += value * token[i]
		}
		if row == 0 || similarity > best.Similarity {
			best = Match{row, similarity}
		}
	}
	return best
}
