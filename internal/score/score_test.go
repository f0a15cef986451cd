package score

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gdsembed/gdsembed/device"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/gdsembed/gdsembed/internal/view"
	"github.com/x448/float16"
)

type halves = []float16.Float16

// setup lays records out with NaNs between them, which would spoil any score that strayed.
func setup(tb testing.TB, dev *device.Device, clsWidth, width int, queries []Query, records []halves) (score, relaunch func(), pairs []Pair) {
	var source halves
	for _, record := range records {
		at := int64(2 * len(source))
		for q := range queries {
			pairs = append(pairs, Pair{CLS: at, BOW: at + int64(2*clsWidth), Tokens: int32((len(record) - clsWidth) / max(width, 1)), Query: int32(q), Dot: -7, MaxSim: -7})
		}
		source = append(append(source, record...), slices.Repeat(halves{float16.NaN()}, 64-len(record)%64)...)
	}
	buffer := dt.Upload(tb, dev, view.Bytes(source))
	prepared, err := Prepare(dev, dev.NewPool(0), width, queries)
	dt.Check(tb, err)
	scorer, err := New(dev, clsWidth, width)
	dt.Check(tb, err)
	tb.Cleanup(func() { dt.Check(tb, prepared.Free()); dt.Check(tb, scorer.Close()) })
	score = func() { dt.Check(tb, scorer.Score(prepared, buffer, buffer, pairs)) }
	return score, func() { dt.Check(tb, scorer.launch(len(pairs), prepared, buffer, buffer)) }, pairs
}

func checkPair(tb testing.TB, p Pair, q Query, record halves, width int) {
	tb.Helper()
	var dot, sum float64
	for i, value := range q.CLS {
		dot += float64(value) * float64(record[i].Float32())
	}
	for token := range slices.Chunk(q.Tokens, max(width, 1)) {
		best := math.Inf(-1)
		for other := range slices.Chunk(record[len(q.CLS):], width) {
			var similarity float64
			for i := range token {
				similarity += float64(token[i].Float32()) * float64(other[i].Float32())
			}
			best = max(best, similarity)
		}
		if p.Tokens > 0 {
			sum += best
		}
	}
	near := func(got float32, want float64) bool {
		return math.Abs(float64(got)-want) <= 1e-3*max(1, math.Abs(want))
	}
	if !near(p.Dot, dot) || !near(p.MaxSim, sum) {
		tb.Fatalf("%+v: want %v and %v", p, dot, sum)
	}
}

func TestScoresAgreeWithFloat64(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *device.Device) {
		r := rand.New(rand.NewPCG(4, 1))
		for _, shape := range [][2]int{{128, 32}, {0, 128}, {8, 8}, {0, 48}, {16, 72}, {0, 136}, {3, 32}, {5, 7}, {0, 1}, {77, 0}, {8192, 8192}} {
			t.Run(fmt.Sprint(shape), func(t *testing.T) {
				clsWidth, width := shape[0], shape[1]
				queryLengths, lengths := []int{0, 1, 31, 32, 33, 70}, []int{0, 1, 7, 8, 9, 33, 65, 130}
				if width == 8192 {
					queryLengths, lengths = []int{2}, []int{9}
				} else if width <= 8 {
					queryLengths, lengths = append(queryLengths, 1024), append(lengths, 700)
				}
				var queries []Query
				for _, n := range queryLengths {
					q := Query{Tokens: dt.RandomHalves(r, n*width)}
					for range clsWidth {
						q.CLS = append(q.CLS, r.Float32()-0.5)
					}
					queries = append(queries, q)
				}
				var records []halves
				for _, n := range lengths {
					records = append(records, dt.RandomHalves(r, clsWidth+n*width))
				}
				score, _, pairs := setup(t, dev, clsWidth, width, queries, records)
				score()
				for i, p := range pairs {
					checkPair(t, p, queries[p.Query], records[i/len(queries)], width)
				}
			})
		}
	})
}

func TestExtremeSimilarities(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *device.Device) {
		filled := func(value float32, n int) halves { return slices.Repeat(halves{float16.Fromfloat32(value)}, 128*n) }
		score, _, pairs := setup(t, dev, 0, 128, []Query{{Tokens: filled(100, 1)}}, []halves{filled(100, 1), filled(-1, 3), filled(1, 65535)})
		score()
		for i, want := range []float32{1_280_000, -12_800, 12_800} {
			if pairs[i].MaxSim != want {
				t.Errorf("document %d scores %v, want %v", i, pairs[i].MaxSim, want)
			}
		}
	})
}

// BenchmarkGPU scores documents of 300 × 128 against 32 query tokens. A call runs from
// filling the table to having the scores on the host, and the kernel is launches back to back.
func BenchmarkGPU(b *testing.B) {
	const tokens, width = 300, 128
	dev := dt.Open(b, dt.Last())
	floor, r := dt.CopyBandwidth(b, dev), rand.New(rand.NewPCG(4, 2))
	query, values := Query{Tokens: dt.RandomHalves(r, 32*width)}, dt.RandomHalves(r, 10_000+tokens*width)
	for _, n := range []int{1000, 10_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			records := make([]halves, n)
			for i := range records {
				records[i] = values[i:][:tokens*width]
			}
			score, relaunch, pairs := setup(b, dev, 0, width, []Query{query}, records)
			measure := func(op func()) func(*testing.B) {
				return func(b *testing.B) {
					for range b.N - 1 {
						op()
					}
					score() // waits for them all
					b.ReportMetric(100*float64(2*tokens*width*n*b.N)/b.Elapsed().Seconds()/floor, "%copy")
				}
			}
			b.Run("call", measure(score))
			b.Run("kernel", measure(relaunch))
			for i := 0; i < n; i += n / 20 {
				checkPair(b, pairs[i], query, records[i], width)
			}
		})
	}
}
