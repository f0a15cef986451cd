// Package loss measures how much of the fp16 ranking an encoding keeps, on a sample of documents.
// Some of them serve as queries, since a store being written has no others.
package loss

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"sync/atomic"

	"github.com/gdsembed/gdsembed/internal/codec"
	"github.com/gdsembed/gdsembed/internal/cpus"
	"github.com/gdsembed/gdsembed/internal/half"
	"github.com/gdsembed/gdsembed/internal/maxsim"
	"github.com/gdsembed/gdsembed/internal/view"
	"github.com/x448/float16"
	"golang.org/x/sync/errgroup"
)

const (
	top          = 10
	queries      = 32
	queryTokens  = 32
	maxDocuments = 512 + queries
	// MinDocuments is the smallest sample in which a top 10 says anything.
	MinDocuments = 64 + queries
	// documentValues bounds the sample's memory and the time to score it. It is 96 tokens of width 128.
	documentValues = 96 * 128
)

// Sample is a uniform sample of the documents that it has been offered, in bounded memory.
type Sample struct {
	width     int
	offered   int
	documents [][]float16.Float16
	random    *rand.Rand
}

// NewSample returns an empty sample of tokens of a width. The same offers give the same sample.
func NewSample(width int) *Sample { return &Sample{width: width, random: rand.New(rand.NewPCG(1, 1))} }

// Offer may copy a document's tokens into the sample. From a long document it takes evenly spaced tokens.
func (s *Sample) Offer(tokens []float16.Float16) {
	count := len(tokens) / s.width
	if count == 0 {
		return
	}
	s.offered++
	place := s.random.IntN(s.offered)
	if len(s.documents) < maxDocuments {
		// Filling at random places shuffles the sample, so that its first few are fair queries.
		s.documents = append(s.documents, nil)
		last := len(s.documents) - 1
		s.documents[last], s.documents[place] = s.documents[place], nil
	}
	if place >= maxDocuments {
		return
	}
	kept, taken := min(count, max(documentValues/s.width, 4)), s.documents[place][:0]
	for i := range kept {
		taken = append(taken, tokens[i*count/kept*s.width:][:s.width]...)
	}
	s.documents[place] = taken
}

// Mean returns the mean of the sample's tokens, or nil if it has none.
func (s *Sample) Mean() []float16.Float16 {
	if len(s.documents) == 0 {
		return nil
	}
	return codec.Mean(slices.Concat(s.documents...), s.width)
}

// Recall returns the share of the fp16 top 10 that the codec keeps, or 0 if the sample is too small.
// A measured recall is never 0.
func (s *Sample) Recall(ctx context.Context, c *codec.Codec) (float64, error) {
	if len(s.documents) < MinDocuments {
		return 0, nil
	}
	var plain, encoded [][]byte
	var scratch codec.Scratch
	for _, tokens := range s.documents[queries:] {
		stored := make([]byte, len(tokens)/s.width*c.TokenBytes())
		c.Encode(stored, tokens, &scratch)
		plain, encoded = append(plain, view.Bytes(tokens)), append(encoded, stored)
	}
	var kept atomic.Int64
	var group errgroup.Group
	group.SetLimit(cpus.Available())
	for _, tokens := range s.documents[:queries] {
		group.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			query := make([]float32, min(len(tokens), queryTokens*s.width))
			half.Widen(query, view.Bytes(tokens))
			exact, best := rank(query, codec.Plain(0, s.width), plain)
			_, found := rank(query, c, encoded)
			for _, doc := range found {
				if exact[doc] >= exact[best[top-1]] { // of documents that tie, any will do
					kept.Add(1)
				}
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return 0, err
	}
	return float64(max(kept.Load(), 1)) / (queries * top), nil
}

// rank returns the documents' scores, and the top documents, best first.
func rank(query []float32, c *codec.Codec, documents [][]byte) (scores []float32, best []int) {
	q := maxsim.NewQuery(nil, query, c)
	var scratch maxsim.Scratch
	for i, stored := range documents {
		scores, best = append(scores, q.MaxSim(stored, &scratch)), append(best, i)
	}
	slices.SortFunc(best, func(a, b int) int { return cmp.Compare(scores[b], scores[a]) })
	return scores, best[:top]
}
