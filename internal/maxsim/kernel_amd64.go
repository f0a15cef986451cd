package maxsim

import "golang.org/x/sys/cpu"

// vectorFloats is how many values dotF16C and widenF16C take at a time.
const vectorFloats = 8

func vectorKernels() []*kernel {
	// Package cpu does not report F16C, which came before AVX2 on every processor.
	if !cpu.X86.HasAVX2 || !cpu.X86.HasFMA {
		return nil
	}
	// Converting is bound by memory, so only fold gains from AVX-512.
	avx2 := &kernel{"avx2", dotVector, widenVector, foldAVX2}
	if cpu.X86.HasAVX512F {
		return []*kernel{{"avx512", dotVector, widenVector, foldAVX512}, avx2}
	}
	return []*kernel{avx2}
}

func dotVector(a []float32, b []byte) float32 {
	n := len(a) &^ (vectorFloats - 1)
	return dotF16C(a[:n], b[:n*halfBytes]) + dotPortable(a[n:], b[n*halfBytes:])
}

func widenVector(dst []float32, src []byte) {
	n := len(dst) &^ (vectorFloats - 1)
	widenF16C(dst[:n], src[:n*halfBytes])
	widenPortable(dst[n:], src[n*halfBytes:])
}

//go:noescape
func dotF16C(a []float32, b []byte) float32

//go:noescape
func widenF16C(dst []float32, src []byte)

//go:noescape
func foldAVX2(best *[panelTokens]float32, panel, rows []float32, width int, ahead []byte)

//go:noescape
func foldAVX512(best *[panelTokens]float32, panel, rows []float32, width int, ahead []byte)
