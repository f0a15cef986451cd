//go:build amd64 || arm64

package maxsim

import "github.com/gdsembed/gdsembed/internal/half"

func dotVector(a []float32, b []byte) float32 {
	n := len(a) &^ 7
	return dotEights(a[:n], b[:n*half.Bytes]) + dotPortable(a[n:], b[n*half.Bytes:])
}

// dotEights takes eight values at a time, so len(a) must be a multiple of eight.
//
//go:noescape
func dotEights(a []float32, b []byte) float32
