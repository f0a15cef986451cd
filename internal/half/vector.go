//go:build amd64 || arm64

package half

import (
	"runtime"

	"github.com/x448/float16"
	"golang.org/x/sys/cpu"
)

// vectorPart returns how many of n values the assembly converts. Every arm64 processor has NEON.
// Package cpu does not report F16C, which came before AVX2 on every amd64 processor.
func vectorPart(n int) int {
	if runtime.GOARCH == "amd64" && !cpu.X86.HasAVX2 {
		return 0
	}
	return n &^ 7
}

func widenVectors(dst []float32, src []byte) int {
	n := vectorPart(len(dst))
	if n > 0 {
		widenEights(dst[:n], src)
	}
	return n
}

func narrowVectors(dst []float16.Float16, src []float32) int {
	n := vectorPart(len(src))
	if n > 0 {
		narrowEights(dst, src[:n])
	}
	return n
}

//go:noescape
func widenEights(dst []float32, src []byte)

//go:noescape
func narrowEights(dst []float16.Float16, src []float32)
