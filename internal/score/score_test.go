package score

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/internal/codec"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/gdsembed/gdsembed/internal/view"
	"github.com/x448/float16"
)

type halves = []float16.Float16

// variation is a codec, and the compute capability whose kernel scores it.
type variation struct {
	*codec.Codec
	capability int
}

// eachVariation runs test for every encoding, and on a GPU with every kernel that it can run.
func eachVariation(t *testing.T, dev *device.Device, clsWidth, width int, test func(*testing.T, variation)) {
	for _, name := range codec.Names() {
		for _, capability := range slices.Compact([]int{min(dev.Capability(), 75), min(dev.Capability(), 80)}) {
			if width > 0 || name == codec.FP16 {
				t.Run(fmt.Sprint(name, "/", capability), func(t *testing.T) { test(t, variation{newCodec(t, name, clsWidth, width), capability}) })
			}
		}
	}
}

func newCodec(tb testing.TB, name string, clsWidth, width int) *codec.Codec {
	e, err := codec.Lookup(name)
	dt.Check(tb, err)
	return codec.New(e, clsWidth, width, 3, unitTokens(rand.New(rand.NewPCG(1, 1)), 1, width))
}

// unitTokens returns random vectors of length 1 that share a direction, so that about half are centred.
func unitTokens(r *rand.Rand, count, width int) (tokens halves) {
	for range count {
		values, squares := make([]float64, width), 0.0
		for i := range values {
			values[i] = r.NormFloat64() + 1
			squares += values[i] * values[i]
		}
		for _, value := range values {
			tokens = append(tokens, float16.Fromfloat32(float32(value/math.Sqrt(squares))))
		}
	}
	return tokens
}

// store returns a document's record, and replaces its tokens by what they decode to.
func store(c *codec.Codec, doc halves) []byte {
	tokens := doc[c.CLS:]
	record := make([]byte, c.RecordBytes(len(tokens)/max(c.Width, 1)))
	stored := record[copy(record, view.Bytes(doc[:c.CLS])):]
	c.Encode(stored, tokens, new(codec.Scratch))
	c.Decode(tokens, stored, new(codec.Scratch))
	return record
}

func widen(values halves) (wide []float64) {
	for _, value := range values {
		wide = append(wide, float64(value.Float32()))
	}
	return wide
}

// unrounded returns what an encoded record's tokens decode to, before they are rounded to fp16. A
// token's component is its similarity with that axis.
func unrounded(c *codec.Codec, record []byte) []float64 {
	codes, scaleBytes := c.Split(record[c.CLSBytes():])
	scales := widen(view.As[float16.Float16](scaleBytes))
	levels, tokens := make([]int16, len(scales)*c.PaddedWidth()), make([]float64, len(scales)*c.Width)
	c.Unpack(levels, codes)
	for component := range c.Width {
		axis := make([]float32, c.Width)
		axis[component] = 1
		centre := c.RotateQuery(axis)
		for token, scale := range scales {
			value := &tokens[token*c.Width+component]
			if math.Signbit(scale) {
				*value = float64(centre)
			}
			for i, weight := range axis {
				*value += math.Abs(scale) * float64(weight) * float64(levels[token*c.PaddedWidth()+i])
			}
		}
	}
	return tokens
}

// setup lays records out with NaNs between them, which would spoil any score that strayed.
func setup(tb testing.TB, dev *device.Device, v variation, queries []Query, records [][]byte) (score, relaunch func(), pairs []Pair) {
	var source []byte
	for _, record := range records {
		at, tokens := int64(len(source)), (len(record)-v.CLSBytes())/max(v.TokenBytes(), 1)
		for q := range queries {
			pairs = append(pairs, Pair{CLS: at, BOW: at + int64(v.CLSBytes()), Tokens: int32(tokens), Query: int32(q), Dot: -7, MaxSim: -7})
		}
		source = append(append(source, record...), bytes.Repeat([]byte{0xFF}, 128-len(record)%128)...)
	}
	buffer := dt.Upload(tb, dev, source)
	prepared, err := Prepare(tb.Context(), dev, dev.NewPool(0), v.Codec, queries)
	dt.Check(tb, err)
	scorer, err := newScorer(dev, v.Codec, v.capability)
	dt.Check(tb, err)
	tb.Cleanup(func() { dt.Check(tb, prepared.Free()); dt.Check(tb, scorer.Close()) })
	score = func() { dt.Check(tb, scorer.Score(prepared, buffer, buffer, pairs, func() error { return nil })) }
	return score, func() { dt.Check(tb, scorer.launch(len(pairs), prepared, buffer, buffer)) }, pairs
}

func checkPair(tb testing.TB, p Pair, q Query, record []float64, width int) {
	tb.Helper()
	var dot, sum float64
	for i, value := range q.CLS {
		dot += float64(value) * record[i]
	}
	for token := range slices.Chunk(q.Tokens, max(width, 1)) {
		best := math.Inf(-1)
		for other := range slices.Chunk(record[len(q.CLS):], width) {
			var similarity float64
			for i := range token {
				similarity += float64(token[i].Float32()) * other[i]
			}
			best = max(best, similarity)
		}
		if p.Tokens > 0 {
			sum += best
		}
	}
	tolerance := 2e-3 * float64(max(len(q.Tokens)/max(width, 1)/32, 1)) // for every 32 query tokens
	if !(math.Abs(float64(p.Dot)-dot) <= 1e-3*max(1, math.Abs(dot)) && math.Abs(float64(p.MaxSim)-sum) <= tolerance) {
		tb.Fatalf("%+v: want %v and %v", p, dot, sum)
	}
}

func TestScoresAgreeWithFloat64(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *device.Device) {
		r := rand.New(rand.NewPCG(4, 1))
		for _, shape := range [][2]int{{128, 32}, {0, 128}, {8, 8}, {0, 48}, {16, 72}, {0, 96}, {0, 130}, {0, 136}, {3, 32}, {5, 7}, {0, 1}, {77, 0}, {8192, 8192}} {
			t.Run(fmt.Sprint(shape), func(t *testing.T) {
				clsWidth, width := shape[0], shape[1]
				queryLengths, lengths := []int{0, 1, 32, 33}, []int{0, 1, 7, 9, 17, 65, 129, 400}
				if width == 8192 {
					queryLengths, lengths = []int{2}, []int{9}
				} else if width <= 8 {
					queryLengths = append(queryLengths, 1024)
				}
				var queries []Query
				for _, n := range queryLengths {
					q := Query{Tokens: unitTokens(r, n, width)}
					for range clsWidth {
						q.CLS = append(q.CLS, r.Float32()-0.5)
					}
					queries = append(queries, q)
				}
				eachVariation(t, dev, clsWidth, width, func(t *testing.T, v variation) {
					docs, records, values := make([]halves, len(lengths)), make([][]byte, len(lengths)), make([][]float64, len(lengths))
					for i, n := range lengths {
						docs[i] = append(dt.RandomHalves(r, clsWidth), unitTokens(r, n, width)...)
						records[i] = store(v.Codec, docs[i])
						values[i] = widen(docs[i])
						// These query tokens are so alike that rounding a decoded value to fp16 moves all their
						// similarities the same way. Among few components that does not average out.
						if v.Lossy() && width < 96 {
							copy(values[i][clsWidth:], unrounded(v.Codec, records[i]))
						}
					}
					score, _, pairs := setup(t, dev, v, queries, records)
					score()
					for i, p := range pairs {
						checkPair(t, p, queries[p.Query], values[i/len(queries)], width)
					}
				})
			})
		}
	})
}

func TestExtremeSimilarities(t *testing.T) {
	dt.Each(t, func(t *testing.T, dev *device.Device) {
		eachVariation(t, dev, 0, 128, func(t *testing.T, v variation) {
			filled := func(value float32, n int) halves { return slices.Repeat(halves{float16.Fromfloat32(value)}, 128*n) }
			docs := []halves{filled(100, 1), filled(-1, 3), filled(1, 65535), filled(0, 2), filled(1e-3, 1)}
			var records [][]byte
			for _, doc := range docs {
				records = append(records, store(v.Codec, doc))
			}
			queries := []Query{{Tokens: filled(100, 1)}, {Tokens: filled(65504, 1)}, {Tokens: filled(1e-6, 1)}, {Tokens: filled(0, 1)}}
			score, _, pairs := setup(t, dev, v, queries, records)
			score()
			for i, p := range pairs {
				var want float64
				for _, value := range docs[i/len(queries)][:128] {
					want += float64(value.Float32()) * float64(queries[p.Query].Tokens[0].Float32())
				}
				if !(math.Abs(float64(p.MaxSim)-want) <= 5e-4*math.Abs(want)) {
					t.Errorf("%+v, want %v", p, want)
				}
			}
		})
	})
}

// BenchmarkGPU scores documents of 300 × 128 against 32 query tokens. A call runs from
// filling the table to having the scores on the host, and the kernel is launches back to back.
func BenchmarkGPU(b *testing.B) {
	const tokens, width, distinct = 300, 128, 50
	dev := dt.Open(b, dt.Last())
	floor, r := dt.CopyBandwidth(b, dev), rand.New(rand.NewPCG(4, 2))
	query := Query{Tokens: unitTokens(r, 32, width)}
	for _, name := range codec.Names() {
		for _, n := range []int{1000, 10_000} {
			b.Run(fmt.Sprint(name, "/", n), func(b *testing.B) {
				v := variation{newCodec(b, name, 0, width), dev.Capability()}
				docs, records := make([]halves, distinct), make([][]byte, distinct)
				for i := range docs {
					docs[i] = unitTokens(r, tokens, width)
					records[i] = store(v.Codec, docs[i])
				}
				score, relaunch, pairs := setup(b, dev, v, []Query{query}, slices.Repeat(records, n/distinct))
				measure := func(op func()) func(*testing.B) {
					return func(b *testing.B) {
						for range b.N - 1 {
							op()
						}
						score() // waits for them all
						b.ReportMetric(100*float64(v.RecordBytes(tokens)*n*b.N)/b.Elapsed().Seconds()/floor, "%copy")
					}
				}
				b.Run("call", measure(score))
				b.Run("kernel", measure(relaunch))
				for i := 0; i < n; i += n/20 + 1 {
					checkPair(b, pairs[i], query, widen(docs[i%distinct]), width)
				}
			})
		}
	}
}
