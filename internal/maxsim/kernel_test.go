package maxsim

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/gdsembed/gdsembed/internal/codec"
)

// A kernel may fuse a multiplication with an addition, so the last bits can differ.
func TestEveryKernelAgreesWithThePortableKernel(t *testing.T) {
	rng := rand.New(rand.NewPCG(2, 8))
	for _, name := range codec.Names() {
		for _, width := range []int{1, 7, 48, 128, 300} {
			c := newCodec(t, name, withLength(rng, 1, width, 0.5))
			q := NewQuery(nil, withLength(rng, 33, width, 1), c)
			for _, rows := range []int{1, 2, 3, 25} {
				stored, _ := store(c, withLength(rng, rows, width, 1))
				q.kernel = kernels[len(kernels)-1]
				want := q.MaxSim(stored, new(Scratch))
				for _, q.kernel = range kernels {
					if got := q.MaxSim(stored, new(Scratch)); !(math.Abs(float64(got-want)) <= 1e-5) {
						t.Errorf("%s, %s, width %d, %d rows: %v, want %v", q.kernel.name, name, width, rows, got, want)
					}
				}
			}
		}
	}
}
