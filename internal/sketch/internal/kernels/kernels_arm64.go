package kernels

import "golang.org/x/sys/cpu"

func vectorSets() []*Set {
	neon := Set{
		"neon", subtractNEON, roundNEON, addScaledNEON, dotsNEON, scoresNEON, nil, nearestNEON, peaksNEON, nextAboveNEON,
		raiseNEON, drainNEON, prefetch, maxSumNEON, magnitudesNEON, roundMagnitudesNEON, dot, takeSigns, refineNEON,
	}
	// Every arm64 processor has NEON, but the oldest lack its instruction for dot products.
	if !cpu.ARM64.HasASIMDDP {
		neon.Dots = dots
	}
	return []*Set{&neon}
}

//go:noescape
func subtractNEON(values, centre []float32) float32

//go:noescape
func roundNEON(bytes []int8, values []float32, factor float32) (sum, squares int32)

//go:noescape
func addScaledNEON(sums []float32, bytes []int8, scale float32)

//go:noescape
func dotsNEON(out [][Lanes]int32, panel []uint8, rows []int8)

//go:noescape
func scoresNEON(out [][Lanes]uint8, dots [][Lanes]int32, terms []Term, factors *[Lanes]float32)

//go:noescape
func nearestNEON(keys *[Kept][Lanes]uint32, dots [][Lanes]int32, terms []Term, lanes *LaneTerms, first int)

//go:noescape
func peaksNEON(peaks, scores [][Lanes]uint8) (greatest [Lanes]uint8)

//go:noescape
func nextAboveNEON(scores [][Lanes]uint8, floors *[Lanes]uint8) (row int, lanes uint32)

//go:noescape
func raiseNEON(rows *Gains, lists []List, floors *[Lanes]uint8, end int)

//go:noescape
func drainNEON(sums []uint32, rows *Gains)

//go:noescape
func prefetch(bytes []byte)

//go:noescape
func maxSumNEON(scores [][Lanes]uint8, codes []byte, codeBytes int) (sum int, saturated bool)

//go:noescape
func magnitudesNEON(values []float32) (sum, largest float32)

//go:noescape
func roundMagnitudesNEON(bytes []int8, values []float32, factor float32) int32

//go:noescape
func refineNEON(scores [][Lanes]uint8, panel *SignPanel, tokens []byte) (best [Lanes]int32, saturated bool)
