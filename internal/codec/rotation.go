package codec

import (
	"math"
	"math/bits"
)

// Rotation is a seeded orthogonal transform of any width, which needs no padding. A pass flips signs
// at random and applies a Walsh-Hadamard transform, to a block whose length is the largest power of
// two that fits. The first pass takes the leading block. Unless that is the whole vector, a second
// takes the trailing one.
type Rotation struct {
	Block, Passes int
	// Factors has Block values for each pass: the signs, times the 1/√Block that keeps lengths.
	Factors []float32
}

// NewRotation returns the rotation of a seed.
func NewRotation(width int, seed uint64) Rotation {
	r := Rotation{Block: 1 << (bits.Len(uint(width)) - 1), Passes: 2}
	if r.Block == width {
		r.Passes = 1
	}
	size := float32(1 / math.Sqrt(float64(r.Block)))
	r.Factors = make([]float32, r.Passes*r.Block)
	for i := range r.Factors {
		r.Factors[i] = size
		if splitMix(seed, uint64(i)+1)>>63 == 1 {
			r.Factors[i] = -size
		}
	}
	return r
}

// splitMix returns the nth number of the SplitMix64 sequence. The format depends on it.
func splitMix(seed, n uint64) uint64 {
	x := seed + n*0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

func (r *Rotation) pass(vector []float32, pass int) (block, factors []float32) {
	return vector[pass*(len(vector)-r.Block):][:r.Block], r.Factors[pass*r.Block:][:r.Block]
}

// Apply rotates a vector in place.
func (r *Rotation) Apply(vector []float32) {
	for pass := range r.Passes {
		block, factors := r.pass(vector, pass)
		multiply(block, factors)
		hadamard(block)
	}
}

func (r *Rotation) undo(vector []float32) {
	for pass := r.Passes - 1; pass >= 0; pass-- {
		block, factors := r.pass(vector, pass)
		hadamard(block)
		multiply(block, factors)
	}
}

func multiplyPortable(values, factors []float32) {
	for i, factor := range factors {
		values[i] *= factor
	}
}

// hadamardPortable combines neighbours first, and then pairs ever further apart. Every device keeps
// this order, so that they round alike and decode to the same bits.
func hadamardPortable(block []float32) {
	for distance := 1; distance < len(block); distance *= 2 {
		for start := 0; start < len(block); start += 2 * distance {
			low, high := block[start:][:distance], block[start+distance:][:distance]
			for i := range low {
				low[i], high[i] = low[i]+high[i], low[i]-high[i]
			}
		}
	}
}
