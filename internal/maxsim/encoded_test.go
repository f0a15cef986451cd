package maxsim

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gdsembed/gdsembed/internal/codec"
	"github.com/gdsembed/gdsembed/internal/half"
	"github.com/gdsembed/gdsembed/internal/view"
	"github.com/x448/float16"
)

func newCodec(tb testing.TB, name string, centre []float32) *codec.Codec {
	e, err := codec.Lookup(name)
	if err != nil {
		tb.Fatal(err)
	}
	return codec.New(e, 0, len(centre), 5, view.As[float16.Float16](encode(centre)))
}

// store returns the stored bytes of tokens, and the values that they decode to.
func store(c *codec.Codec, tokens []float32) (stored []byte, decoded []float32) {
	stored, halves := make([]byte, c.RecordBytes(len(tokens)/c.Width)), make([]float16.Float16, len(tokens))
	c.Encode(stored, view.As[float16.Float16](encode(tokens)), new(codec.Scratch))
	c.Decode(halves, stored, new(codec.Scratch))
	decoded = make([]float32, len(tokens))
	half.Widen(decoded, view.Bytes(halves))
	return stored, decoded
}

// withLength returns random tokens of one length, which share a direction.
func withLength(rng *rand.Rand, tokens, width int, length float64) []float32 {
	values := randomHalves(rng, tokens*width)
	for token := range slices.Chunk(values, width) {
		for i := range token {
			token[i] += 0.3
		}
		factor := length / math.Sqrt(dot64(token, token))
		for i := range token {
			token[i] = float16.Fromfloat32(float32(float64(token[i]) * factor)).Float32()
		}
	}
	return values
}

func TestEncodedScoresAreThoseOfTheDecodedValues(t *testing.T) {
	eachKernel(t, func(t *testing.T) {
		rng := rand.New(rand.NewPCG(1, 9))
		var scratch Scratch
		for _, name := range codec.Names()[1:] {
			for _, width := range []int{1, 7, 32, 48, 96, 128, 130, 1030} {
				c := newCodec(t, name, withLength(rng, 1, width, 0.5))
				for i, rows := range []int{1, 2, 3, 5, 24, 25, 50} {
					lengths := [][2]float64{{1, 1}, {1e-2, 900}, {5000, 1e-2}}[i%3]
					query := append(withLength(rng, 30+i, width, lengths[0]), make([]float32, width)...)
					doc := withLength(rng, rows, width, lengths[1])
					clear(doc[:width*(i%2)]) // a zero token
					stored, decoded := store(c, doc)
					got, want := NewQuery(nil, query, c).MaxSim(stored, &scratch), maxSim64(query, decoded, width)
					if tolerance := 2e-3 * lengths[0] * lengths[1]; !(math.Abs(float64(got)-want) <= tolerance) {
						t.Errorf("%s, width %d, %d rows: %v, want %v", name, width, rows, got, want)
					}
				}
			}
		}
	})
}
