package sketch

import (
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
	Rounded
	panels []queryPanel
	memory [][Lanes]uint8 // of all the panels' scores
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

// Reset starts a query. Its arguments are those of [Rounded.Reset].
func (q *Query) Reset(b *Codebook, cls []float32, tokens []float16.Float16, clsWeight float32) {
	q.Rounded.Reset(b, cls, tokens, clsWeight)
	panels := q.Panels()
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
			p.factors[lane] = q.Factors[i*Lanes+lane]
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
		code, err := b.clsCodes(doc, 1, q.CLS.codeBytes())
		if err != nil {
			return 0, err
		}
		q.CLS.estimate(estimate[:], code)
	}
	if len(q.panels) == 0 {
		return estimate[0], nil
	}
	codes, err := b.row(codesSection, doc)
	if len(codes) == 0 {
		return estimate[0] + q.Empty, err
	}
	sum := 0
	for i := range q.panels {
		panelSum, _ := kernels.Best.MaxSum(q.panels[i].scores, codes, q.book.CodeBytes())
		sum += panelSum - Lanes*kernels.ScoreOffset
	}
	return estimate[0] + float32(q.Step*float32(sum)), nil
}
