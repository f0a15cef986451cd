package store

import (
	"math"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/sketch"
	"github.com/gdsembed/gdsembed/internal/store/component"
	"github.com/gdsembed/gdsembed/internal/store/manifest"
	"github.com/gdsembed/gdsembed/internal/store/stack"
)

// SketchInfo describes a store's search sketch. It is zero for a store without one.
type SketchInfo struct {
	Centroids int   `json:"centroids"`
	Bytes     int64 `json:"bytes"` // on disk and in memory, beside the centroids
	// Shortlist is how many documents a search for the top 10 reads by default. It rises with the
	// number of documents until the sketch is built again.
	Shortlist int `json:"shortlist"`
	// Recall is the share of the exact top 10 that the default shortlist held when the sketch was
	// built. It was measured with this number of Queries: the builder's own if GivenQueries, or else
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

// grown scales a measured shortlist. With twice the documents, twice as many get ahead of a true hit.
func grown(m manifest.Manifest, shortlist int) int {
	growth := max(float64(m.Documents)/float64(max(m.Sketch.Built.Documents, 1)), 1)
	return int(min(math.Ceil(float64(shortlist)*growth), base.MaxDocuments))
}

func (s *Store) sketchInfo() SketchInfo {
	m, k := s.Manifest, s.Manifest.Sketch
	if k == nil {
		return SketchInfo{}
	}
	info := SketchInfo{Centroids: k.Centroids, Shortlist: grown(m, k.Shortlist), Recall: k.Recall, Queries: k.Queries, GivenQueries: k.GivenQueries}
	info.Bytes = sketchBytes(s.Stack)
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

// Sketch returns the sketch, or nil if there is none.
func (s *Store) Sketch() (_ *Sketch, err error) {
	m := s.Manifest
	if m.Sketch == nil {
		return nil, nil
	}
	k := &Sketch{Shortlist: grown(m, m.Sketch.Shortlist), CLSShortlist: grown(m, m.Sketch.CLSShortlist)}
	k.Codebook, err = component.Codebook(s.Stack)
	k.Segments = make([]*sketch.File, len(s.Stack.Segments))
	for i := 0; i < len(k.Segments) && err == nil; i++ {
		k.Segments[i], err = component.SketchOf(s.Stack, i)
	}
	if err != nil {
		return nil, err
	}
	return k, nil
}

// sketchBytes returns the size of the files that the segments have from the centroids.
func sketchBytes(s *stack.Stack) (size int64) {
	for _, g := range s.Segments {
		for _, f := range g.Files {
			if component.Find(f.Component).FromCentroids {
				size += int64(len(f.Mapped))
			}
		}
	}
	return size
}
