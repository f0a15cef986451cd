package sketch

import (
	"math"
	"slices"
	"sync"

	"github.com/gdsembed/gdsembed/internal/sketch/internal/kernels"
	"github.com/x448/float16"
)

// pieceValues is how many components of centroids are scored in one piece, which is about 0.1 ms.
const pieceValues = 1 << 19

// Query estimates one query's scores, less an amount that is the same for every document. The zero
// value is ready for Reset, which reuses its memory.
//
// After Reset, run every piece of ScoreCentroids, and then Probe for every panel if Gather is to be
// used. Calls of one method may run at once.
type Query struct {
	book   *Codebook
	cls    clsQuery
	tokens vectors
	panels []queryPanel
	memory [][Lanes]uint8 // of all the panels' scores

	step  float32 // what 1 in a table is worth, with the tokens' weight
	empty float32 // the estimate for a document without tokens
}

// queryPanel is Lanes of the query's tokens.
type queryPanel struct {
	panel
	tokens  int
	factors [Lanes]float32
	scores  [][Lanes]uint8 // by centroid
	peaks   [][Lanes]uint8 // the greatest scores of each chunk of centroids
	probes  [Lanes][]probe
}

// Reset starts a query whose score is clsWeight times the CLS vectors' dot product, plus the rest of
// the weight times MaxSim.
func (q *Query) Reset(b *Codebook, cls []float32, tokens []float16.Float16, clsWeight float32) {
	q.book = b
	q.cls.reset(b, cls, clsWeight)
	if clsWeight == 1 {
		tokens = nil
	}
	q.tokens.reset(len(b.centre))
	q.tokens.addTokens(tokens, b.width, make([]float32, len(b.centre)), make([]float32, len(b.centre)))
	step := max(q.tokens.longest()*b.longest/math.MaxInt8, negligible*negligible)
	q.step = (1 - clsWeight) * step
	q.empty = 0
	for i, value := range tokens {
		q.empty -= (1 - clsWeight) * value.Float32() * b.centre[i%b.width]
	}
	panels := roundUp(q.tokens.count(), Lanes) / Lanes
	q.panels = slices.Grow(q.panels[:0], panels)[:panels]
	q.memory = slices.Grow(q.memory[:0], panels*b.Centroids())
	for i := range q.panels {
		p := &q.panels[i]
		p.reset(q.tokens.width)
		p.tokens, p.factors = min(q.tokens.count()-i*Lanes, Lanes), [Lanes]float32{}
		p.scores = q.memory[i*b.Centroids() : (i+1)*b.Centroids()]
		chunks := roundUp(b.Centroids(), chunkRows) / chunkRows
		p.peaks = slices.Grow(p.peaks[:0], chunks)[:chunks]
		for lane := range p.tokens {
			p.set(lane, &q.tokens, i*Lanes+lane)
			p.factors[lane] = q.tokens.terms[i*Lanes+lane].Scale / step
		}
	}
}

// Release ends the query. It keeps its memory for the next only if that is within so many bytes.
func (q *Query) Release(keptBytes int) {
	q.book = nil
	if cap(q.memory)*Lanes > keptBytes {
		*q = Query{}
	}
}

// Panels is the number of groups that the tokens are in.
func (q *Query) Panels() int { return len(q.panels) }

// UsesCLS reports whether the estimates have a part for the CLS vector.
func (q *Query) UsesCLS() bool { return len(q.cls.words) > 0 }

func (q *Query) pieceRows() int { return roundUp(pieceValues/max(q.tokens.width, 1), chunkRows) }

// Pieces is the number of pieces of ScoreCentroids.
func (q *Query) Pieces() int {
	return len(q.panels) * roundUp(q.book.Centroids(), q.pieceRows()) / q.pieceRows()
}

var productRooms = sync.Pool{New: func() any { return new(products) }}

// ScoreCentroids scores some of the centroids against one panel.
func (q *Query) ScoreCentroids(piece int) {
	room := productRooms.Get().(*products)
	defer productRooms.Put(room)
	p, centroids := &q.panels[piece%len(q.panels)], &q.book.centroids
	first := piece / len(q.panels) * q.pieceRows()
	end := min(first+q.pieceRows(), centroids.count())
	for row := first; row < end; row += chunkRows {
		dots := p.multiply(centroids, row, end, room)
		scores := p.scores[row:][:len(dots)]
		kernels.Best.Scores(scores, dots, centroids.terms[row:], &p.factors)
		kernels.Best.Peaks(&p.peaks[row/chunkRows], scores)
	}
}

// Estimate scores a document as if its tokens were their centroids.
func (q *Query) Estimate(b *Block, doc int) (float32, error) {
	var estimate [1]float32
	if q.UsesCLS() {
		code, err := b.clsCodes(doc, 1, q.cls.codeBytes())
		if err != nil {
			return 0, err
		}
		q.cls.estimate(estimate[:], code)
	}
	if len(q.panels) == 0 {
		return estimate[0], nil
	}
	codes, err := b.row(codesSection, doc)
	if len(codes) == 0 {
		return estimate[0] + q.empty, err
	}
	sum := 0
	for i := range q.panels {
		sum += kernels.Best.MaxSum(q.panels[i].scores, codes, q.book.codeBytes()) - Lanes*kernels.ScoreOffset
	}
	return estimate[0] + q.step*float32(sum), nil
}
