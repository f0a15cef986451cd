package kernels

import (
	"encoding/binary"
	"math"
)

// A token's residual is a 32-bit head, and then a sign bit for each component in 32-bit words. From its
// lowest bit, the head has the token's centroid, the code of that centroid's weight, and the code of the
// signs' weight.
const (
	CentroidBits = 18
	WeightBits   = 7
	HeadBytes    = 4
	// GroupBytes is how many bytes of signs are added up in bytes, before their sum is widened.
	GroupBytes = 16
	// Unit is the value of 1 in the scores of the centroids, among the similarities that Refine returns.
	Unit = 1024
	// CentroidWeightUnit is the code of a centroid's weight that stands for 1.
	CentroidWeightUnit = 64
)

// SignTable has, for each value of four sign bits, each lane's sum over those four components: of the
// query's magnitudes wherever the query's sign agrees with the bit.
type SignTable [16][Lanes]uint8

// SignPanel is Lanes query tokens, made ready to be multiplied by signs.
type SignPanel struct {
	// Magnitudes has each lane's sum over all components. Within a group it is at most 255.
	Magnitudes [Lanes]int16
	// Weights decodes the weight of a token's signs.
	Weights [1 << WeightBits]int16
	Tables  []SignTable // two for each byte of signs
}

// TokenBytes is the size of a token's residual.
func (p *SignPanel) TokenBytes() int { return HeadBytes + len(p.Tables)/2 }

func takeSigns(bits []byte, signs, token, near []float32, along float32) {
	clear(bits[:len(signs)/8])
	for i := range signs {
		negative := math.Float32bits(token[i]-float32(along*near[i])) >> 31
		bits[i/8] |= byte(negative^1) << (i % 8)
		signs[i] = math.Float32frombits(negative<<31 | math.Float32bits(1))
	}
}

func refine(scores [][Lanes]uint8, panel *SignPanel, tokens []byte) (best [Lanes]int32, saturated bool) {
	for lane := range best {
		best[lane] = math.MinInt32
	}
	for size := panel.TokenBytes(); len(tokens) >= size; tokens = tokens[size:] {
		var agreeing [Lanes]int32
		for i, signs := range tokens[HeadBytes:size] {
			low, high := &panel.Tables[2*i][signs&15], &panel.Tables[2*i+1][signs>>4]
			for lane := range agreeing {
				agreeing[lane] += int32(low[lane]) + int32(high[lane])
			}
		}
		head := binary.LittleEndian.Uint32(tokens)
		centroidWeight := int32(head>>CentroidBits&(1<<WeightBits-1)) * (Unit / CentroidWeightUnit)
		signWeight := int32(panel.Weights[head>>(CentroidBits+WeightBits)])
		for lane, score := range &scores[min(int(head&(1<<CentroidBits-1)), len(scores)-1)] {
			similarity := centroidWeight*(int32(score)-ScoreOffset) + signWeight*(2*agreeing[lane]-int32(panel.Magnitudes[lane]))
			best[lane], saturated = max(best[lane], similarity), saturated || score == Saturated
		}
	}
	return best, saturated
}
