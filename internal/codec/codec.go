// Package codec says how a document's vectors lie in its record, for every encoding. It is the only
// code that knows how many bytes a value takes; kernels get their tables from it.
//
// A record is the CLS vector in fp16, then a row of codes for each token, then a scale for each
// token. In fp16, the codes are the values themselves and there are no scales. Otherwise a token is
//
//	|scale| × unrotate(level of each code × unit) + (the centre, if the scale's sign bit is set)
//
// A random rotation makes every component about Gaussian, so fixed levels suit any model, and there
// is no codebook to go stale. A token is centred only if that brings it nearer to zero. So zero and
// very short vectors stay exact, and a centre that no longer suits the data costs nothing.
package codec

import (
	"cmp"
	"slices"
	"strings"

	"github.com/gdsembed/gdsembed/internal/half"
	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/internal/view"
	"github.com/x448/float16"
)

// FP16 is the name of the encoding that keeps values as they are.
const FP16 = "fp16"

// Encoding is a way to store one component of a token.
type Encoding struct {
	Name string
	Bits int
	// Levels has the integer that each code stands for, and Unit is the value of the integer 1. Unit is a
	// power of two, which keeps a scale near the size of the token's components, and so within fp16.
	Levels []int8
	Unit   float32
	// gaussianStep is the value of the integer 1, in standard deviations, at which the levels fit a
	// Gaussian best.
	gaussianStep float32
}

// The levels below 8 bits are a sign bit above a magnitude. The magnitudes are close to Lloyd and
// Max's for a Gaussian, and each has at most three significant bits, so that it is the high byte of
// an fp16 and a GPU finds it with one byte permutation.
var encodings = []Encoding{
	{Name: FP16, Bits: 16},
	{"int8", 8, twosComplement(), 1. / 32, 0},
	{"4bit", 4, signAndMagnitude(1, 3, 5, 7, 10, 12, 16, 20), 1. / 8, 0.133},
	{"2bit", 2, signAndMagnitude(3, 10), 1. / 8, 0.151},
	{"1bit", 1, signAndMagnitude(1), 1, 0.798},
}

func twosComplement() (levels []int8) {
	for code := range 256 {
		levels = append(levels, int8(code))
	}
	return levels
}

func signAndMagnitude(magnitudes ...int8) []int8 {
	levels := slices.Clone(magnitudes)
	for _, magnitude := range magnitudes {
		levels = append(levels, -magnitude)
	}
	return levels
}

// Names lists the encodings, largest first.
func Names() (names []string) {
	for _, e := range encodings {
		names = append(names, e.Name)
	}
	return names
}

// Lookup returns the encoding with a name. The empty name is fp16.
func Lookup(name string) (Encoding, error) {
	i := slices.Index(Names(), cmp.Or(name, FP16))
	if i < 0 {
		return Encoding{}, invalid.Errorf("unknown encoding %.40q: use one of %s", name, strings.Join(Names(), ", "))
	}
	return encodings[i], nil
}

// Codec is an encoding with a store's widths, centre and rotation. It is immutable.
type Codec struct {
	Encoding
	CLS, Width int
	// CodeBytes is the size of a token's row of codes. It is even, so that records stay made of
	// 16-bit words. Component i starts at bit i × Bits, counted from the least significant.
	CodeBytes int

	// These are unset in fp16.
	Centre       []float32
	Rotation     Rotation
	zeros        []float32
	nearest      nearestTable
	unpackTables unpackTables
}

// Plain returns the fp16 codec for some widths.
func Plain(cls, width int) *Codec { return New(encodings[0], cls, width, 0, nil) }

// New returns a codec. The centre has the tokens' width, or is empty for zeros. Tokens so narrow
// that the encoding would not make them smaller stay fp16.
func New(e Encoding, cls, width int, seed uint64, centre []float16.Float16) *Codec {
	const wordBits = 16
	c := &Codec{Encoding: e, CLS: cls, Width: width, CodeBytes: (width*e.Bits + wordBits - 1) / wordBits * half.Bytes}
	if c.Lossy() && c.TokenBytes() >= width*half.Bytes {
		return Plain(cls, width)
	}
	if c.Lossy() {
		c.Centre, c.Rotation = make([]float32, width), NewRotation(width, seed)
		half.Widen(c.Centre[:len(centre)], view.Bytes(centre))
		c.zeros, c.nearest, c.unpackTables = make([]float32, width), newNearestTable(e.Levels), newUnpackTables(e)
	}
	return c
}

// Lossy reports whether tokens are stored in anything but fp16.
func (c *Codec) Lossy() bool { return c.Levels != nil }

// TokenBytes is the size of a stored token.
func (c *Codec) TokenBytes() int {
	if c.Lossy() {
		return c.CodeBytes + half.Bytes
	}
	return c.CodeBytes
}

// CLSBytes is the size of the CLS vector, which starts a record.
func (c *Codec) CLSBytes() int { return c.CLS * half.Bytes }

// RecordBytes is the size of a record with the given number of tokens.
func (c *Codec) RecordBytes(tokens int) int { return c.CLSBytes() + tokens*c.TokenBytes() }

// Split returns the codes and the scales of stored tokens, which are a record without its CLS vector.
func (c *Codec) Split(stored []byte) (codes, scales []byte) {
	end := len(stored) / c.TokenBytes() * c.CodeBytes
	return stored[:end], stored[end:]
}

// Scratch is working memory for one goroutine. The zero value is ready.
type Scratch struct {
	values, centred []float32
	levels          []int16
}

func (s *Scratch) reserve(width int) {
	s.values, s.centred = slices.Grow(s.values[:0], width)[:width], slices.Grow(s.centred[:0], width)[:width]
}

// RotateQuery turns a query token, in place, into the vector whose dot product with a stored token's
// levels, times that token's scale, is their similarity. It returns the amount to add to that similarity
// if the stored token is centred.
func (c *Codec) RotateQuery(token []float32) (centreDot float32) {
	var sum float64
	for i, value := range token {
		sum += float64(value) * float64(c.Centre[i])
		token[i] = value * c.Unit
	}
	c.Rotation.Apply(token)
	return float32(sum)
}

// Mean returns the mean of some tokens, as a centre.
func Mean(tokens []float16.Float16, width int) []float16.Float16 {
	sums, row := make([]float64, width), make([]float32, width)
	for token := range slices.Chunk(tokens, width) {
		half.Widen(row, view.Bytes(token))
		for i, value := range row {
			sums[i] += float64(value)
		}
	}
	mean := make([]float16.Float16, width)
	for i, sum := range sums {
		mean[i] = float16.Fromfloat32(float32(sum / float64(max(len(tokens)/width, 1))))
	}
	return mean
}
