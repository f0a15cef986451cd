package sketch

import (
	"math"
	"slices"

	"github.com/gdsembed/gdsembed/internal/half"
	"github.com/gdsembed/gdsembed/internal/view"
	"github.com/x448/float16"
)

// Rounded is a query as small integers, which is where estimating starts on either device. The zero
// value is ready for Reset, which reuses its memory.
type Rounded struct {
	CLS CLSQuery
	// Factors turn each token's products with the centroids into scores that fit a byte.
	Factors []float32
	Step    float32 // what 1 in such a score is worth, with the tokens' weight
	Empty   float32 // the estimate for a document without tokens

	book   *Codebook
	tokens vectors
}

// Reset starts a query whose score is clsWeight times the CLS vectors' dot product, plus the rest of
// the weight times MaxSim.
func (q *Rounded) Reset(b *Codebook, cls []float32, tokens []float16.Float16, clsWeight float32) {
	q.book = b
	q.CLS.reset(b, cls, clsWeight)
	if clsWeight == 1 {
		tokens = nil
	}
	buffer, origin := make([]float32, len(b.centre)), make([]float32, len(b.centre))
	q.tokens.reset(len(b.centre))
	q.tokens.addTokens(tokens, b.width, origin, buffer)
	step := max(q.tokens.longest()*b.longest/math.MaxInt8, negligible*negligible)
	q.Step = (1 - clsWeight) * step
	q.Factors = q.Factors[:0]
	for _, term := range q.tokens.terms {
		q.Factors = append(q.Factors, term.Scale/step)
	}
	// Estimates leave out each token's product with the centre, and a document without tokens scores 0.
	var centreScore float32
	for token := range slices.Chunk(tokens, max(b.width, 1)) {
		half.Widen(buffer[:b.width], view.Bytes(token))
		for i, value := range b.centre {
			centreScore += buffer[i] * value
		}
	}
	q.Empty = (clsWeight - 1) * centreScore
}

// Tokens returns the query's tokens, which are none if they have no weight.
func (q *Rounded) Tokens() Rows { return q.tokens.rows() }

// Panels is the number of groups of Lanes that the tokens are in.
func (q *Rounded) Panels() int { return roundUp(q.tokens.count(), Lanes) / Lanes }

// UsesCLS reports whether the estimates have a part for the CLS vector.
func (q *Rounded) UsesCLS() bool { return len(q.CLS.Words) > 0 }
