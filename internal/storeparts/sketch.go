package storeparts

import (
	"context"
	"time"

	"github.com/gdsembed/gdsembed/internal/sketch"
)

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

// BuildOptions configure BuildSketch. Every function but NewMatcher must be set.
type BuildOptions struct {
	Centroids int // 0 suits the store's size
	Workers   int // 0 is as many as there are processors
	// Wait limits the wait for a transaction, a compaction or another build. 0 sets no limit.
	Wait time.Duration
	// NewMatcher is that of [sketch.Batches].
	NewMatcher func(*sketch.Codebook) (sketch.Matcher, error)
	// Training and Assigning are told of the progress of those stages.
	Training, Assigning func(done, total int64)
	// Measure tries the new sketch, in an *index.Store of the input. Training did not see the
	// documents in heldOut.
	Measure func(store any, heldOut []int64) (Measurement, error)
}

// BuildSketch gives the store in dir a new sketch, in one commit.
// Package index sets it.
var BuildSketch func(ctx context.Context, dir string, opts BuildOptions) error
