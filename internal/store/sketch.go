package store

import (
	"fmt"
	"math"

	"github.com/gdsembed/gdsembed/internal/sketch"
)

// SketchInfo describes a store's search sketch. It is zero for a store without one.
type SketchInfo struct {
	Centroids int   `json:"centroids"`
	Bytes     int64 `json:"bytes"` // on disk and in memory, beside the centroids
	// Shortlist is how many documents a search for the top 10 reads by default. It rises with the
	// number of documents until the sketch is built again.
	Shortlist int `json:"shortlist"`
	// Recall is the share of the exact top 10 that the default shortlist held when the sketch was
	// built. It was measured with so many Queries: the builder's own if GivenQueries, or else
	// documents that were left out of the training.
	Recall       float64 `json:"recall"`
	Queries      int     `json:"queries"`
	GivenQueries bool    `json:"given_queries"`
	// Drift is how much farther from the centroids the tokens that were put since then lie, in squared
	// distance: 0.5 is half as far again as others that the training did not see.
	Drift float64 `json:"drift"`
	// Outgrown is 1 or more once the sketch should be built again: when as much has been put as it was
	// built on, or when a twentieth as much has been put and has a Drift of 0.25.
	Outgrown float64 `json:"outgrown"`
}

// The limits that make Outgrown 1.
const (
	driftLimit      = 0.25
	driftedShare    = 1. / 20
	leastDocuments  = 256  // which a search reads in no time, whatever the sketch is like
	leastDriftCount = 4096 // tokens, below which a drift may be chance
)

// sketchMeta is the manifest's description of a sketch.
type sketchMeta struct {
	Number    uint64 `json:"number"` // names its files; drawn from the segments' numbers
	Checksum  uint32 `json:"checksum"`
	Centroids int    `json:"centroids"`
	Measurement
	// Built is the store that it was built on, with the distance of tokens that training did not see.
	Built sketchTotals `json:"built"`
	Added sketchTotals `json:"added"`
}

// sketchTotals describe some documents.
type sketchTotals struct {
	Documents int64   `json:"documents"`
	Tokens    int64   `json:"tokens"`
	Distance  float64 `json:"distance"` // the mean squared one, of a token from its centroid
}

func (t *sketchTotals) add(documents int64, fit sketch.Fit) {
	t.Documents += documents
	t.Tokens += fit.Tokens
	t.Distance += (fit.Distances - float64(fit.Tokens)*t.Distance) / float64(max(t.Tokens, 1))
}

const (
	centroidsSuffix = ".centroids"
	sketchSuffix    = ".sketch"
)

func (k *sketchMeta) centroidsFile() string { return fmt.Sprintf("%06d%s", k.Number, centroidsSuffix) }

func (k *sketchMeta) segmentFile(segment segmentMeta) string {
	return segment.file(sketchEnding(k.Number))
}

// sketchEnding ends the names of one sketch's files for the segments.
func sketchEnding(number uint64) string { return fmt.Sprintf(".%06d%s", number, sketchSuffix) }

// filesOf names all of a segment's files, its sketch included.
func (m manifest) filesOf(segment segmentMeta) []string {
	files := segment.files(m.Named)
	if m.Sketch != nil {
		files = append(files, m.Sketch.segmentFile(segment))
	}
	return files
}

// identity tells a sketch from every other, and from none.
func (k *sketchMeta) identity() [2]uint64 {
	if k == nil {
		return [2]uint64{}
	}
	return [2]uint64{k.Number, uint64(k.Checksum)}
}

func (k *sketchMeta) plausible(m manifest) bool {
	return k == nil || k.Number < m.NextSegment && min(k.Shortlist, k.CLSShortlist) > 0 &&
		max(k.Shortlist, k.CLSShortlist) <= MaxDocuments && k.Built.Documents >= 0
}

// grown scales a measured shortlist. With twice the documents, twice as many get ahead of a true hit.
func (m manifest) grown(shortlist int) int {
	growth := max(float64(m.Documents)/float64(max(m.Sketch.Built.Documents, 1)), 1)
	return int(min(math.Ceil(float64(shortlist)*growth), MaxDocuments))
}

func (s *Store) sketchInfo() SketchInfo {
	m, k := s.manifest, s.manifest.Sketch
	if k == nil {
		return SketchInfo{}
	}
	info := SketchInfo{Centroids: k.Centroids, Shortlist: m.grown(k.Shortlist), Recall: k.Recall, Queries: k.Queries, GivenQueries: k.GivenQueries}
	for _, file := range s.sketches {
		info.Bytes += int64(len(file.mapped))
	}
	if k.Added.Tokens >= leastDriftCount {
		const most = 100 // which is also the drift from tokens that all lay on their centroids
		if k.Added.Distance > k.Built.Distance {
			info.Drift = min(k.Added.Distance/k.Built.Distance-1, most)
		}
	}
	if m.Documents >= leastDocuments {
		documents := float64(k.Added.Documents) / float64(max(k.Built.Documents, 1))
		tokens := float64(k.Added.Tokens) / float64(max(k.Built.Tokens, 1))
		info.Outgrown = max(documents, tokens, min(tokens/driftedShare, info.Drift/driftLimit))
	}
	return info
}

// Sketch is a snapshot's sketch.
type Sketch struct {
	Codebook *sketch.Codebook
	Segments []*sketch.File
	// Shortlist and CLSShortlist are the measured ones, scaled to the number of documents now.
	Shortlist, CLSShortlist int
}

// Measurement is what trying a new sketch found. The manifest keeps it.
type Measurement struct {
	// Shortlist is the default for the top 10, and CLSShortlist is that for CLS vectors alone.
	Shortlist    int     `json:"shortlist"`
	CLSShortlist int     `json:"cls_shortlist"`
	Recall       float64 `json:"recall"`
	Queries      int     `json:"queries"`
	GivenQueries bool    `json:"given_queries"`
}
