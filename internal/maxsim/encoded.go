package maxsim

import (
	"math"
	"slices"

	"github.com/gdsembed/gdsembed/internal/codec"
	"github.com/gdsembed/gdsembed/internal/half"
	"github.com/gdsembed/gdsembed/internal/view"
)

// Encoded documents are scored in integers: their levels are multiplied by the rotated query, rounded to
// 16 bits. Processors multiply such integers twice as fast as floats. An 8-bit query would be faster
// still, but its rounding would move a score by more than 0.002.

// integerPanel is panelTokens query tokens.
type integerPanel struct {
	// values is [pairs of components][panelTokens][2], since an instruction adds two products.
	// Where the codec usesLookUps, it is a table of sums instead.
	values []int16
	// For each query token, steps has the value of one unit of its integers. centreDots has what a centred
	// document token adds to a similarity, in those units.
	centreDots, steps [panelTokens]float32
}

func newIntegerPanels(c *codec.Codec, tokens []float32) []integerPanel {
	count := len(tokens) / c.Width
	panels, rotated := make([]integerPanel, (count+panelTokens-1)/panelTokens), make([]float32, c.PaddedWidth())
	for i := range panels {
		if usesLookUps(c) {
			panels[i].values = newSignTable(c)
		} else {
			panels[i].values = alignedIntegers(c.PaddedWidth() * panelTokens)
		}
	}
	longestRow := -float64(slices.Min(c.Levels)) * math.Sqrt(float64(c.Width))
	for i := range count {
		panel, lane := &panels[i/panelTokens], i%panelTokens
		copy(rotated[:c.Width], tokens[i*c.Width:])
		centreDot := c.RotateQuery(rotated[:c.Width])
		switch {
		case codec.Largest(rotated) == 0:
			continue
		case usesLookUps(c):
			panel.steps[lane] = fillSignTable(panel.values, lane, rotated)
		default:
			panel.steps[lane] = fillPairs(panel.values, lane, rotated, longestRow)
		}
		panel.centreDots[lane] = centreDot / panel.steps[lane]
	}
	return panels
}

// fillPairs sets one query token's integers, and returns the value of one unit of them. No dot product can
// pass the product of the two vectors' lengths, so that product is kept within int32.
func fillPairs(pairs []int16, lane int, rotated []float32, longestRow float64) (step float32) {
	const longestProduct = 0.99 * math.MaxInt32
	var squares float32
	for _, value := range rotated {
		squares += value * value
	}
	step = max(codec.Largest(rotated)/(math.MaxInt16-1), float32(math.Sqrt(float64(squares))*longestRow/longestProduct))
	inverse := 1 / step
	for k := 0; k < len(rotated); k += 2 {
		pair := pairs[k*panelTokens+2*lane:][:2]
		pair[0], pair[1] = round(rotated[k]*inverse), round(rotated[k+1]*inverse)
	}
	return step
}

// round shifts a value so that it is positive, since converting truncates towards zero.
func round(value float32) int16 {
	const shift = 1 << 15
	return int16(int32(value+(shift+0.5)) - shift)
}

func alignedIntegers(n int) []int16 { return view.As[int16](view.Bytes(alignedFloats(n / 2))) }

// foldEncoded raises s.best to the similarities with stored tokens.
func (q *Query) foldEncoded(stored []byte, s *Scratch) {
	codes, scales := q.codec.Split(stored)
	if !usesLookUps(q.codec) {
		q.foldLevels(codes, scales, s)
	}
	for i := range q.integerPanels {
		panel, best := &q.integerPanels[i], (*[panelTokens]float32)(s.best[i*panelTokens:])
		if usesLookUps(q.codec) {
			q.kernel.foldSigns(best, &panel.centreDots, panel.values, codes, scales)
		}
		for lane, step := range &panel.steps {
			best[lane] *= step
		}
	}
}

// foldLevels unpacks a block of rows at a time, which stays in the L1 cache.
func (q *Query) foldLevels(codes, scales []byte, s *Scratch) {
	c, width := q.codec, q.codec.PaddedWidth()
	levels := view.As[int16](view.Bytes(s.rows))
	for len(scales) > 0 {
		n := copy(s.scales[:], scales) / half.Bytes
		c.Unpack(levels, codes[:n*c.CodeBytes])
		codes, scales = codes[n*c.CodeBytes:], scales[n*half.Bytes:]
		for ; n&(q.kernel.integerTile-1) != 0; n++ { // repeating a row leaves every maximum as it is
			copy(levels[n*width:], levels[:width])
			s.scales[n*half.Bytes], s.scales[n*half.Bytes+1] = s.scales[0], s.scales[1]
		}
		for i := range q.integerPanels {
			panel, best := &q.integerPanels[i], (*[panelTokens]float32)(s.best[i*panelTokens:])
			q.kernel.foldIntegers(best, &panel.centreDots, panel.values, levels[:n*width], &s.scales)
		}
	}
}

// splitScale returns the size of a row's scale, and 1 if the row is centred or else 0.
func splitScale(scales []byte, row int) (size, centred float32) {
	scale := half.At(scales, row)
	if math.Signbit(float64(scale)) {
		return -scale, 1
	}
	return scale, 0
}

// blockScales are the scales of a block's rows, as they are stored.
type blockScales [blockRows * half.Bytes]byte

func foldIntegersPortable(best, centreDots *[panelTokens]float32, pairs, rows []int16, scales *blockScales) {
	width := len(pairs) / panelTokens
	for i := range len(rows) / width {
		row := rows[i*width:][:width]
		scale, centred := splitScale(scales[:], i)
		for lane := 0; lane < panelTokens; lane += 4 {
			var s0, s1, s2, s3 int32
			for k := 0; k < width; k += 2 {
				p, even, odd := (*[8]int16)(pairs[k*panelTokens+2*lane:]), int32(row[k]), int32(row[k+1])
				s0, s1 = s0+even*int32(p[0])+odd*int32(p[1]), s1+even*int32(p[2])+odd*int32(p[3])
				s2, s3 = s2+even*int32(p[4])+odd*int32(p[5]), s3+even*int32(p[6])+odd*int32(p[7])
			}
			for j, sum := range [...]int32{s0, s1, s2, s3} {
				best[lane+j] = max(best[lane+j], float32(sum)*scale+centred*centreDots[lane+j])
			}
		}
	}
}
