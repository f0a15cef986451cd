package sketch

import (
	"bytes"
	"math"
	"slices"
	"sync"

	"github.com/gdsembed/gdsembed/internal/sketch/internal/kernels"
	"github.com/gdsembed/gdsembed/internal/view"
	"github.com/x448/float16"
)

// pieceValues is how many components of centroids are scored in one piece, which is about 0.1 ms.
const pieceValues = 1 << 19

// Query estimates one query's scores, less an amount that is the same for every document. The zero
// value is ready for Reset, which reuses its memory.
//
// After Reset, run every piece of ScoreCentroids, and then Probe for every panel if Gather is to be
// used. For Refine, call PrepareSigns, and then FillSigns for every panel. Calls of one method may run at once.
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
	peaks   [][Lanes]uint8 // the greatest scores of each group of centroids; see peaksOf
	byChunk [][Lanes]uint8 // the greatest scores of each chunk of neighbouring centroids
	floors  [Lanes]uint8   // a centroid's gain for a token is how far it scores above this
	probes  []uint32       // the centroids that have any gain, in order
	signs   kernels.SignPanel
}

// Reset starts a query. It takes the same arguments as [Rounded.Reset].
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
		p.peaks = append(p.peaks[:0], make([][Lanes]uint8, q.Pieces()/panels*chunkRows)...)
		p.byChunk = append(p.byChunk[:0], make([][Lanes]uint8, roundUp(b.Centroids(), chunkRows)/chunkRows)...)
		for lane := range p.tokens {
			p.set(lane, &q.tokens, i*Lanes+lane)
			p.factors[lane] = q.Factors[i*Lanes+lane]
		}
	}
}

// Release ends the query. It keeps its memory for the next only if that is within keptBytes.
func (q *Query) Release(keptBytes int) {
	q.Rounded.Release()
	if cap(q.memory)*Lanes+cap(q.Signs.Values)*view.Size[kernels.SignTable]()/(4*Lanes) > keptBytes {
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
	scored := first
	if small := kernels.Best.SmallScores; small != nil && q.book.queryLength < anyLength && end-first >= chunkRows {
		scored = end - (end-first)%chunkRows
		small(p.scores[first:scored], view.Bytes(p.words), centroids.values[first*centroids.width:], centroids.terms[first:], &p.factors)
	}
	for row := first; row < end; row += chunkRows {
		scores := p.scores[row:min(row+chunkRows, end)]
		if row >= scored {
			kernels.Best.Scores(scores, p.multiply(centroids, row, end, room), centroids.terms[row:], &p.factors)
		}
		if at := int(q.book.Anywhere()) - row; at >= 0 && at < len(scores) {
			copy(scores[at][:], bytes.Repeat([]byte{kernels.Saturated}, p.tokens))
		}
		p.byChunk[row/chunkRows] = kernels.Best.Peaks(p.peaksOf(piece/len(q.panels)), scores)
	}
}

// peaksOf returns the peaks of a piece's groups. A group has one centroid from each chunk of the piece. Neighbouring
// centroids are alike, so this spreads a token's best centroids over many groups.
func (p *queryPanel) peaksOf(piece int) [][Lanes]uint8 { return p.peaks[piece*chunkRows:][:chunkRows] }

// FillSigns makes one panel's tables for Refine.
func (q *Query) FillSigns(panel int) { q.Signs.fillPanel(&q.panels[panel].signs, panel*Lanes) }

// Unsure is the estimate of a document that the sketch cannot judge: it is loose, or has a token whose
// score is too high for a byte. It is above every other estimate.
var Unsure = float32(math.Inf(1))

// Estimate scores a document as if its tokens were their centroids.
func (q *Query) Estimate(b *Block, doc int) (float32, error) {
	estimate, err := q.estimateCLS(b, doc)
	if err != nil || len(q.panels) == 0 {
		return estimate, err
	}
	codes, err := b.row(codesSection, doc)
	if len(codes) == 0 {
		return estimate + q.Empty, err
	}
	total := 0
	for i := range q.panels {
		sum, saturated := kernels.Best.MaxSum(q.panels[i].scores, codes, q.book.CodeBytes())
		if saturated {
			return Unsure, nil
		}
		total += sum - Lanes*kernels.ScoreOffset
	}
	return estimate + float32(q.Step*float32(total)), nil
}

// Refine scores a document from its residuals. The query must have tokens.
func (q *Query) Refine(b *Block, residuals *Residuals, doc int) (float32, error) {
	estimate, err := q.estimateCLS(b, doc)
	if err != nil {
		return 0, err
	}
	tokens, err := residuals.Blocks[b.Number].row(doc)
	size := ResidualBytes(q.book.width)
	if len(tokens) < size {
		return estimate + q.Empty, err
	}
	var total int64
	for i := range q.panels {
		best, saturated := kernels.Best.Refine(q.panels[i].scores, &q.panels[i].signs, tokens[:len(tokens)/size*size])
		if saturated {
			return Unsure, nil
		}
		for _, similarity := range &best {
			total += int64(similarity)
		}
	}
	return estimate + float32(float32(q.Step/kernels.Unit)*float32(total)), nil
}

func (q *Query) estimateCLS(b *Block, doc int) (float32, error) {
	var estimate [1]float32
	if !q.UsesCLS() {
		return 0, nil
	}
	code, err := b.clsCodes(doc, 1, q.CLS.codeBytes())
	if err == nil {
		q.CLS.estimate(estimate[:], code)
	}
	return estimate[0], err
}
