package codec

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/internal/view"
	"github.com/x448/float16"
)

type halves = []float16.Float16

// gaussian returns tokens of about the given length, which share a direction.
func gaussian(r *rand.Rand, tokens, width int, length float64) halves {
	values := make(halves, tokens*width)
	for i := range values {
		value := (r.NormFloat64() + 0.5) * length / math.Sqrt(1.25*float64(width))
		values[i] = float16.Fromfloat32(float32(min(max(value, -65504), 65504)))
	}
	return values
}

func roundTrip(c *Codec, tokens halves) halves {
	stored, decoded := slices.Repeat([]byte{0xA5}, len(tokens)/c.Width*c.TokenBytes()), make(halves, len(tokens))
	c.Encode(stored, tokens, new(Scratch))
	c.Decode(decoded, stored, new(Scratch))
	return decoded
}

// relativeError is the squared error as a share of the squared values.
func relativeError(got, want halves) float64 {
	var errors, values float64
	for i := range want {
		errors += math.Pow(float64(got[i].Float32()-want[i].Float32()), 2)
		values += math.Pow(float64(want[i].Float32()), 2)
	}
	return errors / values
}

func TestTokenSizes(t *testing.T) {
	for name, want := range map[string]int{"": 256, "fp16": 256, "int8": 130, "4bit": 66, "2bit": 34, "1bit": 18} {
		if e, err := Lookup(name); err != nil || New(e, 3, 128, 1, nil).RecordBytes(2) != 6+2*want {
			t.Errorf("%q: %v, want %d bytes a token", name, err, want)
		}
	}
	if _, err := Lookup("3bit"); !errors.Is(err, invalid.Err) || !strings.Contains(err.Error(), "3bit") {
		t.Errorf("an unknown encoding: %v", err)
	}
}

// The bounds are a little above the least error of any such quantiser of a Gaussian.
func TestErrorIsThatOfAGaussianAtAnyWidthAndLength(t *testing.T) {
	bounds := map[string]float64{"fp16": 0, "int8": 1e-4, "4bit": 0.012, "2bit": 0.135, "1bit": 0.43}
	for _, e := range encodings {
		for _, width := range []int{1, 2, 7, 48, 96, 128, 130, 8192} {
			r := rand.New(rand.NewPCG(1, 2))
			c := New(e, 0, width, 7, Mean(gaussian(r, 50, width, 1), width))
			for _, length := range []float64{1e-3, 1, 300, 30_000} {
				tokens := gaussian(r, 20+4000/width, width, length)
				if got := relativeError(roundTrip(c, tokens), tokens); !(got <= bounds[e.Name]) {
					t.Errorf("%s, width %d, length %v: the error is %.2g", e.Name, width, length, got)
				}
			}
			if zeros := make(halves, width); !slices.Equal(roundTrip(c, zeros), zeros) {
				t.Errorf("%s, width %d: a zero token decodes to %v", e.Name, width, roundTrip(c, zeros))
			}
			largest := slices.Repeat(halves{float16.Fromfloat32(-65504)}, width)
			if got := relativeError(roundTrip(c, largest), largest); !(got < 0.6) {
				t.Errorf("%s, width %d: the error of the largest vector is %v", e.Name, width, got)
			}
		}
	}
}

func TestACentreHelpsAndATokenAtItIsExact(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 4))
	tokens := gaussian(r, 500, 64, 1)
	centre := Mean(tokens, 64)
	for _, e := range encodings[1:] {
		centred, plain := New(e, 0, 64, 1, centre), New(e, 0, 64, 1, nil)
		with, without := relativeError(roundTrip(centred, tokens), tokens), relativeError(roundTrip(plain, tokens), tokens)
		if with > 0.9*without || !slices.Equal(roundTrip(centred, centre), centre) {
			t.Errorf("%s: the error is %v with the centre and %v without", e.Name, with, without)
		}
	}
}

func TestVectorCodeGivesThePortableBits(t *testing.T) {
	r := rand.New(rand.NewPCG(5, 6))
	random := func(n int) []float32 {
		values := make([]float32, n)
		for i := range values {
			values[i] = float32(r.NormFloat64() * 3e4)
		}
		return values
	}
	for n := 1; n <= 8192; n *= 2 {
		got, other := random(n+3), random(n+3)
		want := slices.Clone(got)
		hadamard(got[:n])
		hadamardPortable(want[:n])
		multiply(got[:n], other[:n])
		multiplyPortable(want[:n], other[:n])
		scaleAndShift(got, other, 1e-5)
		scaleAndShiftPortable(want, other, 1e-5)
		if !slices.Equal(got, want) {
			t.Errorf("%d values differ", n)
		}
		for _, e := range encodings[1:] {
			c, codes := New(e, 0, 16, 1, nil), view.Bytes(random(n))[2:]
			got, want := make([]int16, len(codes)*8/e.Bits), make([]int16, len(codes)*8/e.Bits)
			c.Unpack(got, codes)
			if c.unpackPortable(want, codes, 0); !slices.Equal(got, want) {
				t.Errorf("%s: %d bytes unpack differently", e.Name, len(codes))
			}
		}
	}
}

func BenchmarkToken(b *testing.B) {
	const count, width = 1000, 128
	tokens := gaussian(rand.New(rand.NewPCG(1, 1)), count, width, 1)
	for _, e := range encodings[1:] {
		c, scratch := New(e, 0, width, 1, Mean(tokens, width)), new(Scratch)
		stored, decoded := make([]byte, c.RecordBytes(count)), make(halves, len(tokens))
		for i, op := range []func(){func() { c.Encode(stored, tokens, scratch) }, func() { c.Decode(decoded, stored, scratch) }} {
			b.Run(fmt.Sprint(e.Name, []string{"/encode", "/decode"}[i]), func(b *testing.B) {
				for b.Loop() {
					op()
				}
				b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*count), "ns/token")
			})
		}
	}
}
