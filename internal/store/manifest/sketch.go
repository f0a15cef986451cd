package manifest

import (
	"github.com/gdsembed/gdsembed/internal/base"
)

// Sketch is the manifest's description of a sketch.
type Sketch struct {
	Number    uint64 `json:"number"` // names its files; drawn from the segments' numbers
	Centroids int    `json:"centroids"`
	Measurement
	// Built is the store that it was built on, with the distance of tokens that training did not see.
	Built SketchTotals `json:"built"`
	Added SketchTotals `json:"added"`

	// Format2Checksum is the centroids' checksum in format 2. Reading moves it to their file's entry.
	Format2Checksum uint32 `json:"checksum,omitempty"`
}

// Measurement is what trying a new sketch found. The manifest keeps it.
type Measurement struct {
	// Shortlist is the default for the top 10, and CLSShortlist is the default for CLS vectors alone.
	Shortlist    int     `json:"shortlist"`
	CLSShortlist int     `json:"cls_shortlist"`
	Recall       float64 `json:"recall"`
	Queries      int     `json:"queries"`
	GivenQueries bool    `json:"given_queries"`
}

// SketchTotals describe some documents.
type SketchTotals struct {
	Documents int64   `json:"documents"`
	Tokens    int64   `json:"tokens"`
	Distance  float64 `json:"distance"` // the mean squared distance of a token from its centroid
}

// Add counts documents, whose tokens have the given sum of squared distances.
func (t *SketchTotals) Add(documents, tokens int64, distances float64) {
	t.Documents += documents
	t.Tokens += tokens
	t.Distance += (distances - float64(tokens)*t.Distance) / float64(max(t.Tokens, 1))
}

func (k *Sketch) plausible() bool {
	return min(k.Shortlist, k.CLSShortlist) > 0 && max(k.Shortlist, k.CLSShortlist) <= base.MaxDocuments && k.Built.Documents >= 0
}
