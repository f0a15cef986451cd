package sketch

import (
	"math"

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
	// Noise is about the least that an estimate from residuals can be expected to be wrong by.
	Noise float32
	Signs SignQuery // set by PrepareSigns

	book   *Codebook
	given  []float16.Float16
	tokens vectors
	step   float32 // without the tokens' weight
}

// anyLength is the queryLength of a codebook whose dot products need 32 bits.
const anyLength = math.MaxFloat32

// queryLengthFor returns how long a query token's integers may be, so that its dot product with every centroid
// fits 16 bits. AVX2 computes such products twice as fast. If the rounding would be too coarse, as for very wide
// vectors, it returns anyLength.
func queryLengthFor(centroids *vectors) float32 {
	const least = 48 // rounding then adds an error of 0.6% of the two vectors' lengths to a product
	length := math.MaxInt16 / max(centroids.longestIntegers(), 1)
	if length-centroids.mostRounding() >= least {
		return length
	}
	return anyLength
}

// Reset starts a query whose score is clsWeight times the CLS vectors' dot product, plus the rest of
// the weight times MaxSim.
func (q *Rounded) Reset(b *Codebook, cls []float32, tokens []float16.Float16, clsWeight float32) {
	q.book = b
	q.CLS.reset(b, cls, clsWeight)
	if clsWeight == 1 {
		tokens = nil
	}
	buffer := make([]float32, len(b.centre))
	q.tokens.reset(len(b.centre))
	for rest := tokens; len(rest) > 0; rest = rest[b.width:] {
		half.Widen(buffer[:b.width], view.Bytes(rest))
		q.tokens.addWithin(buffer, b.queryLength)
	}
	// The scores of typical centroids stay a little under the byte that marks a score as too high to tell.
	const highestScore = math.MaxInt8 - 3
	step := max(q.tokens.longest()*b.typicalLength/highestScore, negligible*negligible)
	q.given, q.step, q.Step = tokens, step, (1-clsWeight)*step
	var squares float32
	q.Factors = q.Factors[:0]
	for _, term := range q.tokens.terms {
		q.Factors = append(q.Factors, term.Scale/step)
		squares += term.Squares
	}
	q.Noise = (1 - clsWeight) * root(squares*b.spread/float32(max(b.width, 1)))
	// Estimates leave out each token's product with the centre, and a document without tokens scores 0.
	clear(buffer)
	for i := range q.tokens.count() {
		q.tokens.addTo(buffer, i)
	}
	var centreScore float32
	for i, value := range b.centre {
		centreScore += buffer[i] * value
	}
	q.Empty = (clsWeight - 1) * centreScore
}

// Release lets go of the codebook and of the caller's tokens.
func (q *Rounded) Release() { q.book, q.given = nil, nil }

// PrepareSigns makes the query ready for residuals.
func (q *Rounded) PrepareSigns() { q.Signs.reset(q.book, q.given, q.step) }

// Tokens returns the query's tokens, which are none if they have no weight.
func (q *Rounded) Tokens() Rows { return q.tokens.rows() }

// Panels is the number of groups of Lanes that the tokens are in.
func (q *Rounded) Panels() int { return roundUp(q.tokens.count(), Lanes) / Lanes }

// UsesCLS reports whether the estimates have a part for the CLS vector.
func (q *Rounded) UsesCLS() bool { return len(q.CLS.Words) > 0 }
