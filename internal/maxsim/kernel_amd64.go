package maxsim

import (
	"slices"

	"golang.org/x/sys/cpu"
)

func vectorKernels() []*kernel {
	// Package cpu does not report F16C, which came before AVX2 on every processor.
	if !cpu.X86.HasAVX2 || !cpu.X86.HasFMA || !cpu.X86.HasBMI2 {
		return nil
	}
	// A dot product is bound by memory, and look-ups by their addresses, so they gain little from AVX-512.
	found := []*kernel{{"avx2", dotVector, foldAVX2, foldIntegersAVX2, 2, foldSignsAVX2}}
	if cpu.X86.HasAVX512BW {
		found = slices.Insert(found, 0, &kernel{"avx512", dotVector, foldAVX512, foldIntegersAVX512, 4, foldSignsAVX2})
	}
	if cpu.X86.HasAVX512BW && cpu.X86.HasAVX512VNNI {
		found = slices.Insert(found, 0, &kernel{"avx512vnni", dotVector, foldAVX512, foldIntegersVNNI, 4, foldSignsAVX2})
	}
	return found
}

//go:noescape
func foldAVX2(best *[panelTokens]float32, panel, rows []float32, width int, ahead []byte)

//go:noescape
func foldAVX512(best *[panelTokens]float32, panel, rows []float32, width int, ahead []byte)

//go:noescape
func foldIntegersAVX2(best, centreDots *[panelTokens]float32, pairs, rows []int16, scales *blockScales)

//go:noescape
func foldIntegersAVX512(best, centreDots *[panelTokens]float32, pairs, rows []int16, scales *blockScales)

//go:noescape
func foldIntegersVNNI(best, centreDots *[panelTokens]float32, pairs, rows []int16, scales *blockScales)

//go:noescape
func foldSignsAVX2(best, centreDots *[panelTokens]float32, table []int16, codes, scales []byte)
