// Package maxsim scores stored documents against a query on the CPU, with the
// widest vector instructions that the processor has.
package maxsim

import (
	"math"
	"slices"

	"github.com/gdsembed/gdsembed/internal/codec"
	"github.com/gdsembed/gdsembed/internal/half"
)

const (
	// panelTokens is how many query tokens a kernel scores at once: two AVX-512
	// registers, or four AVX2 ones.
	panelTokens = 32

	// blockRows is how many document tokens are widened to fp32 at once. Every
	// kernel's tile height divides it, and at width 128 a block and a panel fit
	// in the L1 cache together. It also bounds a call into assembly, which the
	// scheduler cannot preempt, to a fraction of a millisecond.
	blockRows = 24
)

// Query is a query laid out for scoring. It is immutable, so any number of
// goroutines may share it.
type Query struct {
	kernel *kernel
	cls    []float32
	tokens int
	width  int
	codec  *codec.Codec
	// panels is [⌈tokens/panelTokens⌉][width][panelTokens], padded with zeros.
	// With a token in each lane, no dot product needs a sum across lanes.
	panels []float32
	// integerPanels replace panels for encoded documents.
	integerPanels []integerPanel
}

// NewQuery copies a query for documents of a codec. tokens is row-major, at the
// codec's width. The caller has checked shapes and values.
func NewQuery(cls, tokens []float32, c *codec.Codec) *Query {
	width := c.Width
	q := &Query{kernel: kernels[0], cls: slices.Clone(cls), width: width, codec: c}
	if width > 0 {
		q.tokens = len(tokens) / width
	}
	if c.Lossy() {
		q.integerPanels = newIntegerPanels(c, tokens)
		return q
	}
	q.panels = alignedFloats(q.paddedTokens() * width)
	for i := range q.tokens {
		lane := i % panelTokens
		panel := q.panel(i - lane)
		for k, v := range tokens[i*width:][:width] {
			panel[k*panelTokens+lane] = v
		}
	}
	return q
}

func (q *Query) paddedTokens() int {
	return (q.tokens + panelTokens - 1) / panelTokens * panelTokens
}

// panel returns the panel that begins with query token first.
func (q *Query) panel(first int) []float32 {
	return q.panels[first*q.width:][:panelTokens*q.width]
}

// Dot returns the dot product of the query's CLS vector and a document's, which
// is little-endian fp16 of the same length, at any alignment.
func (q *Query) Dot(cls []byte) float32 {
	n := min(len(q.cls), len(cls)/half.Bytes)
	return q.kernel.dot(q.cls[:n], cls[:n*half.Bytes])
}

// MaxSim returns the sum, over query tokens, of the largest dot product with any
// document token, or 0 if either side has none. bow is the stored tokens, at any
// alignment. It allocates only when s has not yet served a query this large.
func (q *Query) MaxSim(bow []byte, s *Scratch) float32 {
	if q.tokens == 0 || len(bow) < q.codec.TokenBytes() {
		return 0
	}
	s.reset(q)
	if q.codec.Lossy() {
		q.foldEncoded(bow, s)
	} else {
		q.foldHalves(bow, s)
	}
	// Padding tokens add 0. Separate sums do not wait for each other.
	var a, b, c, d float32
	for best := s.best[:q.paddedTokens()]; len(best) >= 4; best = best[4:] {
		a, b, c, d = a+best[0], b+best[1], c+best[2], d+best[3]
	}
	return (a + b) + (c + d)
}

// foldHalves raises s.best to the similarities with tokens of fp16.
func (q *Query) foldHalves(bow []byte, s *Scratch) {
	rowBytes := q.codec.TokenBytes()
	for left := len(bow) / rowBytes; left > 0; left -= blockRows {
		n := min(left, blockRows)
		rows := s.rows[:n*q.width]
		half.Widen(rows, bow[:n*rowBytes])
		bow = bow[n*rowBytes:]
		for first := 0; first < q.tokens; first += panelTokens {
			q.kernel.fold((*[panelTokens]float32)(s.best[first:]), q.panel(first), rows, q.width, bow)
		}
	}
}

// Scratch is one worker's working memory. The zero value is ready. Its size
// follows the query's shape, not the document's, and stays under 1 MiB.
type Scratch struct {
	rows   []float32 // the block of document tokens being scored
	best   []float32 // each query token's largest similarity so far
	scales blockScales
}

// unmatched starts below every similarity, so that a negative similarity can be the best.
var unmatched = slices.Repeat([]float32{float32(math.Inf(-1))}, panelTokens)

func (s *Scratch) reset(q *Query) {
	if n := blockRows * max(q.width, q.codec.PaddedWidth()/2); len(s.rows) < n {
		s.rows = alignedFloats(n)
	}
	if n := q.paddedTokens(); len(s.best) < n {
		s.best = alignedFloats(n)
	}
	for first := 0; first < q.tokens; first += panelTokens {
		copy(s.best[first:], unmatched)
	}
}
