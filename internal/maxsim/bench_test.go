package maxsim

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/gdsembed/gdsembed/internal/codec"
)

// BenchmarkMaxSim scores 1,000 documents against 32 query tokens on one thread.
// Token counts are the quantiles of the shape's log-normal distribution, so that
// bench/host_kernel.py can give its peers exactly the same amount of work.
func BenchmarkMaxSim(b *testing.B) {
	const documents, queryTokens, sigma, longest = 1000, 32, 0.4, 180
	for _, shape := range []struct {
		name   string
		width  int
		median float64
	}{{"colberter", 32, 28}, {"colbert", 128, 68}} {
		for _, name := range codec.Names() {
			b.Run(shape.name+"/"+name, func(b *testing.B) {
				rng := rand.New(rand.NewPCG(7, 8))
				c := newCodec(b, name, randomHalves(rng, shape.width))
				docs, tokens := make([][]byte, documents), 0
				for i, rank := range rng.Perm(documents) {
					z := math.Sqrt2 * math.Erfinv(2*(float64(rank)+0.5)/documents-1)
					n := min(int(math.Round(shape.median*math.Exp(sigma*z))), longest)
					docs[i], _ = store(c, randomHalves(rng, n*shape.width))
					tokens += n
				}
				query := randomHalves(rng, queryTokens*shape.width)
				var scratch Scratch
				for b.Loop() {
					q := NewQuery(nil, query, c)
					for _, doc := range docs {
						q.MaxSim(doc, &scratch)
					}
				}
				b.ReportMetric(float64(tokens), "tokens/op")
				b.Logf("kernel %s", kernels[0].name)
			})
		}
	}
}
