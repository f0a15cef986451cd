package maxsim

func vectorKernels() []*kernel {
	return []*kernel{{"neon", dotVector, foldNEON, foldIntegersNEON, 2, foldSignsNEON}}
}

//go:noescape
func foldNEON(best *[panelTokens]float32, panel, rows []float32, width int, ahead []byte)

//go:noescape
func foldIntegersNEON(best, centreDots *[panelTokens]float32, pairs, rows []int16, scales *blockScales)

//go:noescape
func foldSignsNEON(best, centreDots *[panelTokens]float32, table []int16, codes, scales []byte)
