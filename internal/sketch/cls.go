package sketch

import (
	"encoding/binary"
	"math"
	"math/bits"
	"slices"

	"github.com/gdsembed/gdsembed/internal/codec"
	"github.com/gdsembed/gdsembed/internal/half"
	"github.com/gdsembed/gdsembed/internal/view"
	"github.com/x448/float16"
)

// A CLS code is a float32 scale, and then the signs of the centred and rotated vector in 64-bit words.
const (
	scaleBytes = 4
	wordBits   = 64
	wordBytes  = wordBits / 8
)

func (b *Codebook) clsBytes() int {
	if b.clsWidth == 0 {
		return 0
	}
	return scaleBytes + roundUp(b.clsWidth, wordBits)/8
}

// encodeCLS returns a vector's code. Its scale makes the code's dot product with the vector itself
// right, so that those with other vectors are right on average.
func (b *Codebook) encodeCLS(cls []float16.Float16) []byte {
	code := make([]byte, b.clsBytes())
	if len(cls) == 0 {
		return code
	}
	vector := make([]float32, len(cls))
	half.Widen(vector, view.Bytes(cls))
	for i := range vector {
		vector[i] -= b.clsCentre[i]
	}
	b.clsRotation.Apply(vector)
	var squares, magnitudes float32
	for i, value := range vector {
		squares += float32(value * value)
		magnitudes += max(value, -value)
		code[scaleBytes+i/8] |= byte(math.Float32bits(value)>>31) << (i % 8)
	}
	binary.LittleEndian.PutUint32(code, math.Float32bits(squares/max(magnitudes, negligible)))
	return code
}

// CLSQuery is a rotated CLS vector as signs and 3-bit magnitudes, so that counting bits multiplies it
// by a code. Its estimates leave out the centre's part, which every document shares.
type CLSQuery struct {
	Words      []CLSWord
	Magnitudes int // their sum
	Step       float32
}

// CLSWord has a bit for each of 64 components: its sign, and each bit of its magnitude.
type CLSWord struct{ signs, ones, twos, fours uint64 }

func (q *CLSQuery) reset(b *Codebook, cls []float32, weight float32) {
	const largest = 7
	*q = CLSQuery{}
	if b.clsWidth == 0 || weight == 0 {
		return
	}
	vector := slices.Clone(cls)
	b.clsRotation.Apply(vector)
	step := max(codec.Largest(vector), negligible) / largest
	q.Words, q.Step = make([]CLSWord, roundUp(len(vector), wordBits)/wordBits), weight*step
	for i, value := range vector {
		w, bit, magnitude := &q.Words[i/wordBits], i%wordBits, uint64(max(value, -value)/step+0.5)
		w.signs |= uint64(math.Float32bits(value)>>31) << bit
		w.ones |= magnitude & 1 << bit
		w.twos |= magnitude >> 1 & 1 << bit
		w.fours |= magnitude >> 2 << bit
		q.Magnitudes += int(magnitude)
	}
}

func (q *CLSQuery) codeBytes() int { return scaleBytes + wordBytes*len(q.Words) }

// estimate adds the estimates of consecutive codes to scores.
func (q *CLSQuery) estimate(scores []float32, codes []byte) {
	for i := range scores {
		scale := math.Float32frombits(binary.LittleEndian.Uint32(codes))
		codes = codes[scaleBytes:]
		against := 0
		for k := range q.Words {
			w := &q.Words[k]
			differ := binary.LittleEndian.Uint64(codes) ^ w.signs
			against += bits.OnesCount64(differ&w.ones) + 2*bits.OnesCount64(differ&w.twos) + 4*bits.OnesCount64(differ&w.fours)
			codes = codes[wordBytes:]
		}
		scores[i] += float32(scale * q.Step * float32(q.Magnitudes-2*against))
	}
}
