package maxsim

import (
	"math"

	"github.com/gdsembed/gdsembed/internal/codec"
	"github.com/gdsembed/gdsembed/internal/half"
	"github.com/gdsembed/gdsembed/internal/view"
)

// With one bit a component, four components have only 16 patterns of signs. So the query's dot
// product with each pattern is worked out once, and scoring a token is adding up table entries.
const (
	nibbleBits = 4
	patterns   = 1 << nibbleBits
	// maxLookUpWidth keeps a panel's table near the size of the L1 cache, and its sums precise in 16 bits.
	maxLookUpWidth = 256
)

func usesLookUps(c *codec.Codec) bool { return c.Bits == 1 && c.Width <= maxLookUpWidth }

// newSignTable returns room for [nibbles of a row][patterns][panelTokens].
func newSignTable(c *codec.Codec) []int16 {
	return alignedIntegers(c.PaddedWidth() / nibbleBits * patterns * panelTokens)
}

// fillSignTable sets one query token's entries, which are integers, and returns the value of one unit of
// them. rotated has zeros up to the padded width.
func fillSignTable(table []int16, lane int, rotated []float32) (step float32) {
	var greatestSum float32
	for _, value := range rotated {
		greatestSum += float32(math.Abs(float64(value)))
	}
	step = greatestSum / (math.MaxInt16 - maxLookUpWidth/nibbleBits) // leaves room for the entries' rounding
	inverse := 1 / step
	for nibble := range len(rotated) / nibbleBits {
		v, entries := rotated[nibble*nibbleBits:][:nibbleBits], table[nibble*patterns*panelTokens+lane:]
		low := [4]float32{v[0] + v[1], v[1] - v[0], v[0] - v[1], -v[0] - v[1]}
		high := [2]float32{v[2] + v[3], v[3] - v[2]}
		for pattern := range patterns / 2 {
			sum := round((low[pattern%4] + high[pattern/4]) * inverse)
			entries[pattern*panelTokens], entries[(patterns-1-pattern)*panelTokens] = sum, -sum
		}
	}
	return step
}

func foldSignsPortable(best, centreDots *[panelTokens]float32, table []int16, codes, scales []byte) {
	rowBytes := len(table) / (2 * patterns * panelTokens)
	entries := view.As[[panelTokens]int16](view.Bytes(table))
	for i := range len(scales) / half.Bytes {
		var sums [panelTokens]int16
		for k, code := range codes[i*rowBytes:][:rowBytes] {
			low, high := &entries[2*k*patterns+int(code%patterns)], &entries[(2*k+1)*patterns+int(code/patterns)]
			for lane := range sums {
				sums[lane] += low[lane] + high[lane]
			}
		}
		scale, centred := splitScale(scales, i)
		for lane, sum := range sums {
			best[lane] = max(best[lane], float32(sum)*scale+centred*centreDots[lane])
		}
	}
}
