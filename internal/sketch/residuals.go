package sketch

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/gdsembed/gdsembed/internal/half"
	"github.com/gdsembed/gdsembed/internal/sketch/internal/kernels"
	"github.com/gdsembed/gdsembed/internal/view"
	"github.com/x448/float16"
)

// A residual stands for a token as a weighted sum of two vectors: the token's centroid, and the signs of
// what the centroid leaves out. Both weights are fitted to the token. Package kernels has the layout.
const (
	signWordBits = 32
	// residualSeed fixes the rotation that comes before the signs are taken. The format depends on it.
	residualSeed = 3

	// The signs' weight is coded on a logarithmic scale, relative to a component of a typical centroid.
	// Code 0 is no weight.
	weightCodes        = 1 << kernels.WeightBits
	codesPerDoubling   = 10
	codeOfOneComponent = 96
)

// ResidualBytes is the size of the residual of a token with the given width.
func ResidualBytes(width int) int { return kernels.HeadBytes + roundUp(width, signWordBits)/8 }

// signWeights decodes the signs' weight, in components of a typical centroid.
var signWeights = func() (weights [weightCodes]float32) {
	for code := 1; code < weightCodes; code++ {
		weights[code] = float32(math.Exp2(float64(code-codeOfOneComponent) / codesPerDoubling))
	}
	return weights
}()

// component is the size of one component of a typical centroid.
func (b *Codebook) component() float32 {
	return max(b.typicalLength, negligible) / root(float32(b.width))
}

// residualEncoder is the memory for encoding tokens. All of its vectors are rotated, and padded with zeros.
type residualEncoder struct {
	book                       *Codebook
	centre, token, near, signs []float32 // near is the token's centroid
}

func newResidualEncoder(b *Codebook) *residualEncoder {
	room := func() []float32 { return make([]float32, len(b.centre)) }
	e := &residualEncoder{b, slices.Clone(b.centre), room(), room(), room()}
	b.tokenRotation.Apply(e.centre[:b.width])
	return e
}

// pair has a quantity for each of the two vectors that a residual adds up.
type pair struct{ centroid, signs float64 }

// encode appends a token's residual.
func (e *residualEncoder) encode(out []byte, values []float16.Float16, centroid uint32) []byte {
	b, token, near, centre, dot := e.book, e.token, e.near, e.centre, kernels.Best.Dot
	half.Widen(token[:b.width], view.Bytes(values))
	clear(near)
	b.centroids.addTo(near, int(centroid))
	b.tokenRotation.Apply(token[:b.width])
	b.tokenRotation.Apply(near[:b.width])
	kernels.Best.Subtract(token, centre)
	nearNear, nearToken, nearCentre := dot(near, near), dot(near, token), dot(near, centre)
	tokenToken, tokenCentre := dot(token, token), dot(token, centre)

	head := len(out)
	out = append(out, make([]byte, ResidualBytes(b.width))...)
	bits := out[head+kernels.HeadBytes:]
	kernels.Best.Signs(bits, e.signs, token, near, nearToken/max(nearNear, negligible*negligible))
	if used := b.width % 8; used > 0 {
		bits[b.width/8] &= 1<<used - 1 // the padding has no signs
	}
	signsNear, signsToken, signsCentre := dot(e.signs, near), dot(e.signs, token), dot(e.signs, centre)

	// The error that matters is the error in a product with a query token that matches this token. Such a
	// query token points partly along the token, its centroid and the centre, and partly anywhere.
	// These shares gave the least error in scores, for ColBERTv2 and for e5.
	const alongToken, alongCentroid, alongCentre = 0.03, 0.1, 0.3
	anywhere := float64(tokenToken) / float64(b.width)
	fit := leastSquares{
		squares: pair{anywhere * float64(nearNear), anywhere * float64(b.width)}, cross: anywhere * float64(signsNear),
		targets: pair{anywhere * float64(nearToken), anywhere * float64(signsToken)},
	}
	fit.add(alongToken, nearToken+nearCentre, signsToken+signsCentre, tokenToken+tokenCentre)
	fit.add(alongCentroid, nearNear+nearCentre, signsNear+signsCentre, nearToken+tokenCentre)
	fit.add(alongCentre, nearCentre, signsCentre, tokenCentre)
	binary.LittleEndian.PutUint32(out[head:], b.residualHead(centroid, &fit))
	return out
}

// residualHead codes the weights. A token that is too long for the codes gets the centroid that stands for
// any token, so that no search trusts the estimate.
func (b *Codebook) residualHead(centroid uint32, fit *leastSquares) uint32 {
	centroidCode := math.Round(fit.centroidWeight() * kernels.CentroidWeightUnit)
	coded := min(max(centroidCode, 0), weightCodes-1)
	signs := fit.signsWeight(coded/kernels.CentroidWeightUnit) / float64(b.component())
	signsCode := max(math.Round(codesPerDoubling*math.Log2(max(signs, 0)))+codeOfOneComponent, 0)
	if centroidCode >= 2*weightCodes || signsCode >= weightCodes {
		return b.Anywhere()
	}
	return centroid | uint32(coded)<<kernels.CentroidBits | uint32(signsCode)<<(kernels.CentroidBits+kernels.WeightBits)
}

// leastSquares has the normal equations for the two weights of a residual.
type leastSquares struct {
	squares, targets pair
	cross            float64
}

// add asks, with some importance, that centroid and signs add up to target when they are weighted.
func (l *leastSquares) add(importance float64, centroid, signs, target float32) {
	c, s, t := float64(centroid), float64(signs), float64(target)
	l.squares = pair{l.squares.centroid + importance*c*c, l.squares.signs + importance*s*s}
	l.targets = pair{l.targets.centroid + importance*c*t, l.targets.signs + importance*s*t}
	l.cross += importance * c * s
}

func (l *leastSquares) centroidWeight() float64 {
	const rounding = 1e-6
	determinant := l.squares.centroid*l.squares.signs - l.cross*l.cross
	if determinant <= rounding*l.squares.centroid*l.squares.signs { // the two vectors are parallel, or one is zero
		return l.targets.centroid / max(l.squares.centroid, math.SmallestNonzeroFloat32)
	}
	return (l.targets.centroid*l.squares.signs - l.targets.signs*l.cross) / determinant
}

// signsWeight returns the best weight of the signs, given the centroid's.
func (l *leastSquares) signsWeight(centroidWeight float64) float64 {
	return (l.targets.signs - centroidWeight*l.cross) / max(l.squares.signs, math.SmallestNonzeroFloat32)
}

// SignQuery is a query's tokens, rotated and rounded so that they can be multiplied by signs.
type SignQuery struct {
	Width   int    // of a token, padded to whole words of signs
	Values  []int8 // the magnitudes of a token's values add up to at most 255 in each group of kernels.GroupBytes
	Weights [weightCodes]int16
	rotated []float32
}

// reset rounds the tokens. step is what 1 is worth in the scores of the centroids.
func (q *SignQuery) reset(b *Codebook, tokens []float16.Float16, step float32) {
	const groupValues = 8 * kernels.GroupBytes
	q.Width = roundUp(b.width, signWordBits)
	size := len(tokens) / b.width * q.Width
	q.rotated, q.Values = append(q.rotated[:0], make([]float32, size)...), slices.Grow(q.Values[:0], size)[:size]
	largestSum, largest := float32(negligible), float32(0)
	for i := range len(tokens) / b.width {
		token := q.rotated[i*q.Width:][:q.Width]
		half.Widen(token[:b.width], view.Bytes(tokens[i*b.width:]))
		b.tokenRotation.Apply(token[:b.width])
		for group := range slices.Chunk(token, groupValues) {
			sum, peak := kernels.Best.Magnitudes(group)
			largestSum, largest = max(largestSum, sum), max(largest, peak)
		}
	}
	// Rounding can lift a sum past the limit, so the scale starts a little low, and shrinks until all fit.
	const start, shrink = 0.96, 0.94
	scale := min(start*math.MaxUint8/largestSum, math.MaxInt8/max(largest, negligible))
	for !q.round(scale, groupValues) {
		scale *= shrink
	}
	factor := b.component() / scale / step * kernels.Unit
	for code, weight := range signWeights {
		q.Weights[code] = int16(min(weight*factor+0.5, math.MaxInt16))
	}
}

// round sets the values, and reports whether every group's magnitudes fit a byte.
func (q *SignQuery) round(scale float32, groupValues int) bool {
	for token := 0; token < len(q.rotated); token += q.Width {
		for first := token; first < token+q.Width; first += groupValues {
			end := min(first+groupValues, token+q.Width)
			if kernels.Best.RoundMagnitudes(q.Values[first:end], q.rotated[first:end], scale) > math.MaxUint8 {
				return false
			}
		}
	}
	return true
}

// fillPanel makes the tables of the tokens from first on, or of as many as a panel holds.
func (q *SignQuery) fillPanel(p *kernels.SignPanel, first int) {
	const laneWords = Lanes / 8
	values := q.Values[first*q.Width : min((first+Lanes)*q.Width, len(q.Values))]
	p.Magnitudes, p.Weights, p.Tables = [Lanes]int16{}, q.Weights, slices.Grow(p.Tables[:0], q.Width/4)[:q.Width/4]
	for i := range p.Tables {
		// No lane's sum leaves its byte, so eight lanes are added at a time as one 64-bit number.
		rows := view.As[[laneWords]uint64](view.Bytes(p.Tables[i][:]))
		var gained, lost [4][laneWords]uint64 // by setting each bit
		for lane := range len(values) / q.Width {
			for bit, value := range values[lane*q.Width+4*i:][:4] {
				gained[bit][lane/8] |= uint64(max(value, 0)) << (lane % 8 * 8)
				lost[bit][lane/8] |= uint64(max(-value, 0)) << (lane % 8 * 8)
				p.Magnitudes[lane] += int16(max(value, -value))
			}
		}
		for word := range laneWords {
			rows[0][word] = lost[0][word] + lost[1][word] + lost[2][word] + lost[3][word]
			for bit := range 4 {
				for row := range 1 << bit {
					rows[1<<bit+row][word] = rows[row][word] + gained[bit][word] - lost[bit][word]
				}
			}
		}
	}
}
