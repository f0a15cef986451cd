package kernels

import "golang.org/x/sys/cpu"

func vectorSets() []*Set {
	if !cpu.X86.HasAVX2 || !cpu.X86.HasBMI2 {
		return nil
	}
	avx2 := Set{
		"avx2", subtractAVX2, roundAVX2, addScaledAVX2, dotsAVX2, scoresAVX2, smallScoresAVX2, nearestAVX2, peaksAVX2,
		nextAboveAVX2, raiseAVX2, drainAVX2, prefetch, maxSumAVX2, magnitudesAVX2, roundMagnitudesAVX2, dotAVX2, signsAVX2, refineAVX2,
	}
	if !cpu.X86.HasAVX512VNNI || !cpu.X86.HasAVX512BW {
		return []*Set{&avx2}
	}
	// The dot products and the residuals are nearly all of the work, so only they have a wider form.
	vnni := avx2
	vnni.Name, vnni.Dots, vnni.SmallScores, vnni.Refine = "avx512vnni", dotsVNNI, smallScoresVNNI, refineAVX512
	if !cpu.X86.HasAMXInt8 {
		return []*Set{&vnni, &avx2}
	}
	amx := vnni
	amx.Name, amx.SmallScores = "amx", smallScoresAMX
	return []*Set{&amx, &vnni, &avx2}
}

//go:noescape
func subtractAVX2(values, centre []float32) float32

//go:noescape
func roundAVX2(bytes []int8, values []float32, factor float32) (sum, squares int32)

//go:noescape
func addScaledAVX2(sums []float32, bytes []int8, scale float32)

//go:noescape
func dotsAVX2(out [][Lanes]int32, panel []uint8, rows []int8)

//go:noescape
func dotsVNNI(out [][Lanes]int32, panel []uint8, rows []int8)

//go:noescape
func scoresAVX2(out [][Lanes]uint8, dots [][Lanes]int32, terms []Term, factors *[Lanes]float32)

//go:noescape
func smallScoresAVX2(out [][Lanes]uint8, panel []uint8, rows []int8, terms []Term, factors *[Lanes]float32)

//go:noescape
func smallScoresVNNI(out [][Lanes]uint8, panel []uint8, rows []int8, terms []Term, factors *[Lanes]float32)

//go:noescape
func nearestAVX2(keys *[Kept][Lanes]uint32, dots [][Lanes]int32, terms []Term, lanes *LaneTerms, first int)

//go:noescape
func peaksAVX2(peaks, scores [][Lanes]uint8) (greatest [Lanes]uint8)

//go:noescape
func nextAboveAVX2(scores [][Lanes]uint8, floors *[Lanes]uint8) (row int, lanes uint32)

//go:noescape
func raiseAVX2(rows *Gains, lists []List, floors *[Lanes]uint8, end int)

//go:noescape
func drainAVX2(sums []uint32, rows *Gains)

//go:noescape
func prefetch(bytes []byte)

//go:noescape
func maxSumAVX2(scores [][Lanes]uint8, codes []byte, codeBytes int) (sum int, saturated bool)

//go:noescape
func magnitudesAVX2(values []float32) (sum, largest float32)

//go:noescape
func roundMagnitudesAVX2(bytes []int8, values []float32, factor float32) int32

//go:noescape
func dotAVX2(a, b []float32) float32

//go:noescape
func signsAVX2(bits []byte, signs, token, near []float32, along float32)

//go:noescape
func refineAVX2(scores [][Lanes]uint8, panel *SignPanel, tokens []byte) (best [Lanes]int32, saturated bool)

//go:noescape
func refineAVX512(scores [][Lanes]uint8, panel *SignPanel, tokens []byte) (best [Lanes]int32, saturated bool)
