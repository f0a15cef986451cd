// Package maxsim scores fp16 documents against a query on the CPU, with the
// widest vector instructions that the processor has.
package maxsim

import (
	"math"
	"slices"
)

const (
	halfBytes = 2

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
	// panels is [⌈tokens/panelTokens⌉][width][panelTokens], padded with zeros.
	// With a token in each lane, no dot product needs a sum across lanes.
	panels []float32
}

// NewQuery copies a query. tokens is row-major [n, width], and width is 0 when
// there are no token vectors. The caller has checked shapes and values.
func NewQuery(cls, tokens []float32, width int) *Query {
	q := &Query{kernel: kernels[0], cls: slices.Clone(cls), width: width}
	if width > 0 {
		q.tokens = len(tokens) / width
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
	n := min(len(q.cls), len(cls)/halfBytes)
	return q.kernel.dot(q.cls[:n], cls[:n*halfBytes])
}

// MaxSim returns the sum, over query tokens, of the largest dot product with any
// document token, or 0 if either side has none. bow is row-major little-endian
// fp16 of the query's width, at any alignment. It allocates only when s has not
// yet served a query this large.
func (q *Query) MaxSim(bow []byte, s *Scratch) float32 {
	rowBytes := q.width * halfBytes
	if q.tokens == 0 || len(bow) < rowBytes {
		return 0
	}
	s.reset(q)
	for left := len(bow) / rowBytes; left > 0; left -= blockRows {
		n := min(left, blockRows)
		rows := s.rows[:n*q.width]
		q.kernel.widen(rows, bow[:n*rowBytes])
		bow = bow[n*rowBytes:]
		for first := 0; first < q.tokens; first += panelTokens {
			q.kernel.fold((*[panelTokens]float32)(s.best[first:]), q.panel(first), rows, q.width, bow)
		}
	}
	var sum float32
	for _, v := range s.best[:q.tokens] {
		sum += v
	}
	return sum
}

// Scratch is one worker's working memory. The zero value is ready. Its size
// follows the query's shape, not the document's, and stays under 1 MiB.
type Scratch struct {
	rows []float32 // the block of document tokens being scored
	best []float32 // each query token's largest similarity so far
}

// unmatched starts below every similarity, so that negative ones survive.
var unmatched = slices.Repeat([]float32{float32(math.Inf(-1))}, panelTokens)

func (s *Scratch) reset(q *Query) {
	if n := blockRows * q.width; len(s.rows) < n {
		s.rows = alignedFloats(n)
	}
	if n := q.paddedTokens(); len(s.best) < n {
		s.best = alignedFloats(n)
	}
	for first := 0; first < q.tokens; first += panelTokens {
		copy(s.best[first:], unmatched)
	}
}
