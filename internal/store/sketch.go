package store

import (
	"context"
	"time"

	"github.com/gdsembed/gdsembed/internal/half"
	"github.com/gdsembed/gdsembed/internal/sketch"
	"github.com/gdsembed/gdsembed/internal/store/component"
	"github.com/gdsembed/gdsembed/internal/store/manifest"
)

// SketchInfo describes a store's search sketch. It is zero for a store without one.
type SketchInfo struct {
	Number    uint64 `json:"number"` // tells one build from another
	Centroids int    `json:"centroids"`
	Bytes     int64  `json:"bytes"` // on disk and in memory, beside the centroids
	// ResidualBytes is the residuals' part of Bytes. It is 0 for a sketch without them.
	ResidualBytes int64 `json:"residual_bytes"`
	// Recall is the share of the exact top 10 that default searches found when the sketch was built, and
	// Shortlist is the mean number of records that they read. Both were measured with this number of
	// Queries: the builder's own if GivenQueries, and otherwise documents that stood in for queries. With no
	// Queries nothing was measured, and both are 0.
	Recall       float64 `json:"recall"`
	Shortlist    int     `json:"shortlist"`
	Queries      int     `json:"queries"`
	GivenQueries bool    `json:"given_queries"`
	// Drift is how much farther from the centroids the tokens that were put since then lie, in squared
	// distance: 0.5 is half as far again as others that the training did not see.
	Drift float64 `json:"drift"`
	// Outgrown is 1 or more once the sketch should be built again: when as much has been put as it was
	// built on, when a twentieth as much has been put and has a Drift of 0.25, or when a hundredth as many
	// documents have been put that fit no centroid.
	Outgrown float64 `json:"outgrown"`
}

// The limits that make Outgrown 1.
const (
	driftLimit      = 0.25
	driftedShare    = 1. / 20
	looseShare      = 1. / 100
	leastDocuments  = 256  // which a search reads in no time, whatever the sketch is like
	leastDriftCount = 4096 // tokens, below which a drift may be chance
)

// firstSketchBytes is the size, in fp16, from which searching a store gains from a sketch.
const firstSketchBytes = 8 << 20

func (s *Store) sketchInfo() SketchInfo {
	k := s.Manifest.Sketch
	if k == nil {
		return SketchInfo{}
	}
	info := SketchInfo{
		Number: k.Number, Centroids: k.Centroids, Recall: k.Recall, Shortlist: k.Shortlist, Queries: k.Queries, GivenQueries: k.GivenQueries,
		Drift: drift(k), Outgrown: outgrown(s.Manifest), ResidualBytes: s.bytesOf(manifest.ResidualsComponent),
	}
	info.Bytes = s.bytesOf(manifest.SketchComponent) + info.ResidualBytes
	return info
}

func (s *Store) bytesOf(component string) (size int64) {
	for _, f := range s.AllFiles {
		if f.Component == component {
			size += int64(len(f.Mapped))
		}
	}
	return size
}

func drift(k *manifest.Sketch) float64 {
	const most = 100 // which is also the drift from tokens that all lay on their centroids
	if k.Added.Tokens < leastDriftCount || k.Added.Distance <= k.Built.Distance {
		return 0
	}
	return min(k.Added.Distance/k.Built.Distance-1, most)
}

func outgrown(m manifest.Manifest) float64 {
	if m.Documents < leastDocuments {
		return 0
	}
	k := m.Sketch
	documents := float64(k.Added.Documents) / float64(max(k.Built.Documents, 1))
	tokens := float64(k.Added.Tokens) / float64(max(k.Built.Tokens, 1))
	loose := float64(k.Added.Loose) / max(looseShare*float64(k.Built.Documents), leastDocuments)
	return max(documents, tokens, loose, min(tokens/driftedShare, drift(k)/driftLimit))
}

// sketchIsDue follows from the manifest alone, so whichever process has the store open can build what is due.
func sketchIsDue(m manifest.Manifest) bool {
	if m.Sketch != nil {
		return outgrown(m) >= 1
	}
	size := half.Bytes * (m.Documents*int64(m.Shape.CLS) + m.Tokens*int64(m.Shape.BOW))
	return m.SketchOptions != nil && m.Documents >= leastDocuments && size >= firstSketchBytes
}

// Sketch is a snapshot's sketch.
type Sketch struct {
	Codebook *sketch.Codebook
	Segments []*sketch.File
	// Residuals has an element for each segment. It is nil unless all segments with documents have residuals.
	Residuals []*sketch.Residuals
}

// Sketch returns the sketch of a store that has one. It leaves out the residuals unless they are wanted.
func (s *Store) Sketch(withResiduals bool) (_ *Sketch, err error) {
	k := &Sketch{Segments: make([]*sketch.File, len(s.Stack.Segments))}
	k.Codebook, err = component.Codebook(s.Stack)
	for i := 0; i < len(k.Segments) && err == nil; i++ {
		k.Segments[i], err = component.SketchOf(s.Stack, i)
	}
	for i := 0; i < len(k.Segments) && err == nil && withResiduals; i++ {
		var residuals *sketch.Residuals
		residuals, err = component.ResidualsOf(s.Stack, i, k.Segments[i])
		if k.Residuals = append(k.Residuals, residuals); residuals == nil && k.Segments[i].Documents() > 0 {
			k.Residuals, withResiduals = nil, false
		}
	}
	if err != nil {
		return nil, err
	}
	return k, nil
}

// Measurement is what comparing searches with an exact scan found.
type Measurement = manifest.Measurement

// RecordRecall commits a measurement of the snapshot's sketch, unless that sketch has been replaced since.
func (s *Store) RecordRecall(ctx context.Context, found Measurement, wait time.Duration) error {
	w, err := BeginAfter(ctx, s, BeginOptions{Wait: wait})
	if err != nil {
		return err
	}
	defer func() { _ = w.Abort() }() // a file that cannot be removed does not undo a commit
	k := w.tx.Manifest.Sketch
	if k == nil || k.Number != s.Manifest.Sketch.Number {
		return nil
	}
	k.Measurement = found
	return w.tx.Publish(ctx)
}
