package base

import (
	"context"
	"fmt"
	"slices"

	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/internal/view"
)

// Match is the document token that is most similar to a query token.
type Match struct {
	Token      int     `json:"token"` // the first of equals, or -1 if the document has no tokens
	Similarity float32 `json:"similarity"`
}

// Explain returns a match for each token of one query, in the one document that a lookup names. The
// similarities add up to the tokens' part of the document's score.
func Explain(ctx context.Context, c Collection, query Vectors, document *Lookup) ([]Match, error) {
	if query.Len() != 1 || document.Keys.Len() != 1 {
		return nil, invalid.Errorf("%d queries and %d ids, where one of each is expected", query.Len(), document.Keys.Len())
	}
	return ExplainWith(ctx, c.Schema().Shape, query, func() (Vectors, error) { return c.Get(ctx, document) })
}

// ExplainWith is Explain for the document that get returns. The query's CLS vector plays no part.
func ExplainWith(ctx context.Context, shape Shape, query Vectors, get func() (Vectors, error)) (matches []Match, err error) {
	request := Request{Queries: query, Options: Options{CLSWeight: new(float32(0))}}
	if err := request.Check(shape); err != nil {
		return nil, err
	}
	tokens, err := query.BOW.Halves() // rounded as they are for a score
	if err != nil {
		return nil, fmt.Errorf("the query's bow: %w", err)
	}
	document, err := get()
	if err != nil {
		return nil, err
	}
	stored := document.BOW.Singles()
	for token := range slices.Chunk(Matrix{Values: view.Bytes(tokens), Half: true}.Singles(), max(shape.BOW, 1)) {
		if err := context.Cause(ctx); err != nil {
			return nil, err
		}
		matches = append(matches, bestMatch(token, stored))
	}
	return matches, nil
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
