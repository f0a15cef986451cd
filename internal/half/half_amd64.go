package half

import (
	"github.com/x448/float16"
	"golang.org/x/sys/cpu"
)

// vectorPart returns how many of n values the assembly converts. Package cpu does not report F16C,
// which came before AVX2 on every processor.
func vectorPart(n int) int {
	if !cpu.X86.HasAVX2 {
		return 0
	}
	return n &^ 7
}

func widenVectors(dst []float32, src []byte) int {
	n := vectorPart(len(dst))
	if n > 0 {
		widenF16C(dst[:n], src)
	}
	return n
}

func narrowVectors(dst []float16.Float16, src []float32) int {
	n := vectorPart(len(src))
	if n > 0 {
		narrowF16C(dst, src[:n])
	}
	return n
}

//go:noescape
func widenF16C(dst []float32, src []byte)

//go:noescape
func narrowF16C(dst []float16.Float16, src []float32)
