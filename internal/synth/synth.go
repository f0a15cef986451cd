// Package synth generates documents for tests and benchmarks. Each is a pure function of a seed
// and an id, so whatever is read back can be checked without keeping a copy.
package synth

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/x448/float16"
)

// Profile describes a corpus.
type Profile struct {
	Name  string
	Shape base.Shape

	// Token counts are log-normal with this median and sigma, from 1 to MaxTokens.
	MedianTokens int
	Sigma        float64
	MaxTokens    int

	// Topics, if positive, makes each vector the centre of its document's topic plus noise.
	Topics int
	// Words, if positive, makes each token the vector of a word plus noise. A word's chance falls
	// with its rank, as in text. With Topics, every other token draws from its topic's own ranking.
	Words int64
}

var profiles = []Profile{
	{Name: "colberter", Shape: base.Shape{CLS: 128, BOW: 32}, MedianTokens: 28, Sigma: 0.4, MaxTokens: 180},
	{Name: "colbert", Shape: base.Shape{BOW: 128}, MedianTokens: 68, Sigma: 0.4, MaxTokens: 180},
	{Name: "colpali", Shape: base.Shape{BOW: 128}, MedianTokens: 1030, MaxTokens: 1030},
}

// Names lists the profiles that Lookup knows.
func Names() []string {
	var names []string
	for _, p := range profiles {
		names = append(names, p.Name)
	}
	return names
}

// Lookup returns the profile of a model's embeddings.
func Lookup(name string) (Profile, error) {
	i := slices.Index(Names(), name)
	if i < 0 {
		return Profile{}, fmt.Errorf("unknown shape %q: choose one of %s", name, strings.Join(Names(), ", "))
	}
	return profiles[i], nil
}

// Each use of a seed draws from its own stream.
const (
	forTokens = iota + 1
	forTopic
	forCentre
	forValues
	forWords
	forWord
)

// Tokens returns the number of BOW rows in a document.
func (p Profile) Tokens(seed uint64, id int64) int {
	if p.Shape.BOW == 0 {
		return 0
	}
	r := newStream(seed, forTokens, id)
	normal := math.Sqrt2 * math.Erfinv((float64(r.next()>>12)+0.5)/(1<<51)-1)
	return min(max(1, int(math.Round(float64(p.MedianTokens)*math.Exp(p.Sigma*normal)))), p.MaxTokens)
}

// Topic returns a document's topic, or 0 if the profile has none.
func (p Profile) Topic(seed uint64, id int64) int {
	r := newStream(seed, forTopic, id)
	return int(r.next() % uint64(max(1, p.Topics)))
}

// Document returns a document whose vectors have about unit length. If reuse is not nil, the
// document is also stored there, and takes over its memory.
func (p Profile) Document(seed uint64, id int64, reuse *base.Document) base.Document {
	if reuse == nil {
		reuse = new(base.Document)
	}
	values := p.Tokens(seed, id) * p.Shape.BOW
	*reuse = base.Document{
		ID:  id,
		CLS: slices.Grow(reuse.CLS[:0], p.Shape.CLS)[:p.Shape.CLS],
		BOW: slices.Grow(reuse.BOW[:0], values)[:values],
	}
	noise := newStream(seed, forValues, id)
	centre := newStream(seed, forCentre, int64(p.Topic(seed, id)))
	p.fill(reuse.CLS, p.Shape.CLS, &noise, centre)
	if p.Words > 0 {
		p.fillWords(reuse.BOW, seed, id, &noise)
	} else {
		p.fill(reuse.BOW, p.Shape.BOW, &noise, stream(centre.next()))
	}
	return *reuse
}

// fillWords takes two thirds of each value from the word, so that two tokens of one word have a
// cosine of about 0.8.
func (p Profile) fillWords(rows []float16.Float16, seed uint64, id int64, noise *stream) {
	const wordBits, noiseBits = 0x7f7f7f7f7f7f7f7f, 0x3f3f3f3f3f3f3f3f
	levels, choices := levelsFor(p.Shape.BOW, 128, 64), newStream(seed, forWords, id)
	topicStart := int64(p.Topic(seed, id)) * p.Words / int64(max(p.Topics, 1))
	for token := 0; len(rows) > 0; token, rows = token+1, rows[p.Shape.BOW:] {
		rank := int64(math.Pow(float64(p.Words)+1, float64(choices.next()>>11)/(1<<53))) - 1
		word := newStream(seed, forWord, (rank+int64(token%2)*topicStart)%p.Words)
		for part := range slices.Chunk(rows[:p.Shape.BOW], 8) {
			bits := word.next()&wordBits + noise.next()&noiseBits
			for i := range part {
				part[i] = levels[byte(bits>>(8*i))]
			}
		}
	}
}

// fill makes each value from one random byte. With topics, half of it comes from the centre, whose
// stream restarts at every row: two vectors of one topic then have a cosine of about 0.5.
func (p Profile) fill(rows []float16.Float16, width int, noise *stream, centre stream) {
	if len(rows) == 0 {
		return
	}
	levels := levelsFor(width, 128, 128)
	if p.Topics <= 0 {
		levels, width = levelsFor(width, 256), len(rows)
	}
	for row := range slices.Chunk(rows, width) {
		for centre := centre; len(row) > 0; {
			bits := noise.next()
			if p.Topics > 0 {
				const halves = 0x7f7f7f7f7f7f7f7f
				bits = bits&halves + centre.next()&halves
			}
			if len(row) < 8 {
				for i := range row {
					row[i] = levels[byte(bits>>(8*i))]
				}
				break
			}
			row[0], row[1], row[2], row[3] = levels[byte(bits)], levels[byte(bits>>8)], levels[byte(bits>>16)], levels[byte(bits>>24)]
			row[4], row[5], row[6], row[7] = levels[byte(bits>>32)], levels[byte(bits>>40)], levels[byte(bits>>48)], levels[bits>>56]
			row = row[8:]
		}
	}
}

type levelsKey struct {
	width          int
	mean, variance float64
}

var levelsCache sync.Map // levelsKey to *[256]float16.Float16

// levelsFor maps bytes to values with mean 0 and variance 1/width. A byte is the sum of uniform
// numbers, one below each of the limits.
func levelsFor(width int, limits ...float64) *[256]float16.Float16 {
	var mean, variance float64
	for _, limit := range limits {
		mean += (limit - 1) / 2
		variance += limit * limit / 12
	}
	key := levelsKey{width, mean, variance}
	if levels, ok := levelsCache.Load(key); ok {
		return levels.(*[256]float16.Float16)
	}
	levels := new([256]float16.Float16)
	for i := range levels {
		levels[i] = float16.Fromfloat32(float32((float64(i) - mean) / math.Sqrt(variance*float64(width))))
	}
	levelsCache.Store(key, levels)
	return levels
}

// stream is the SplitMix64 generator.
type stream uint64

func newStream(seed, use uint64, id int64) stream {
	r := stream(seed)
	r = stream(r.next() ^ use)
	r = stream(r.next() ^ uint64(id))
	return stream(r.next())
}

func (r *stream) next() uint64 {
	*r += 0x9e3779b97f4a7c15
	x := uint64(*r)
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}
