package maxsim

import (
	"unsafe"

	"github.com/gdsembed/gdsembed/internal/half"
)

// A kernel is the inner loops for one instruction set.
type kernel struct {
	name string
	// dot multiplies a by the len(a) fp16 values of b.
	dot func(a []float32, b []byte) float32
	// fold raises best[i] to the largest dot product of the panel's token i and
	// any row. rows holds at least one row. Meanwhile it may prefetch the next
	// block from ahead, a hint that cannot fault even past the end.
	fold func(best *[panelTokens]float32, panel, rows []float32, width int, ahead []byte)
	// foldIntegers is fold for the levels of encoded rows, whose number is a multiple of integerTile,
	// a power of two.
	foldIntegers func(best, centreDots *[panelTokens]float32, pairs, rows []int16, scales *blockScales)
	integerTile  int
	// foldSigns is fold for at least one row of 1-bit codes, through a table of sums.
	foldSigns func(best, centreDots *[panelTokens]float32, table []int16, codes, scales []byte)
}

// kernels lists the kernels that this processor can run, fastest first.
var kernels = append(vectorKernels(), &kernel{"portable", dotPortable, foldPortable, foldIntegersPortable, 1, foldSignsPortable})

// alignedFloats returns n zeros that start on a cache line, so that no vector
// load straddles two.
func alignedFloats(n int) []float32 {
	const lineBytes, floatBytes = 64, 4
	s := make([]float32, n+lineBytes/floatBytes)
	skip := -uintptr(unsafe.Pointer(&s[0])) % lineBytes / floatBytes
	return s[skip:][:n]
}

func dotPortable(a []float32, b []byte) float32 {
	var sum float32
	for i, v := range a {
		sum += v * half.At(b, i)
	}
	return sum
}

// foldPortable keeps eight sums in named variables because the compiler holds
// those in registers, and arrays in memory.
func foldPortable(best *[panelTokens]float32, panel, rows []float32, width int, _ []byte) {
	for ; len(rows) > 0; rows = rows[width:] {
		for lane := 0; lane < panelTokens; lane += 8 {
			var s0, s1, s2, s3, s4, s5, s6, s7 float32
			for k, v := range rows[:width] {
				p := (*[8]float32)(panel[k*panelTokens+lane:])
				s0, s1, s2, s3 = s0+v*p[0], s1+v*p[1], s2+v*p[2], s3+v*p[3]
				s4, s5, s6, s7 = s4+v*p[4], s5+v*p[5], s6+v*p[6], s7+v*p[7]
			}
			for i, sum := range [...]float32{s0, s1, s2, s3, s4, s5, s6, s7} {
				best[lane+i] = max(best[lane+i], sum)
			}
		}
	}
}
