package manifest

// Sketch is the manifest's description of a sketch.
type Sketch struct {
	Number    uint64 `json:"number"` // names its files; drawn from the segments' numbers
	Centroids int    `json:"centroids"`
	Residuals bool   `json:"residuals,omitempty"` // whether new segments get any, where their encoding allows
	Measurement
	// Built is the store that it was built on, with the distance of tokens that training did not see.
	Built SketchTotals `json:"built"`
	Added SketchTotals `json:"added"`

	// Format2Checksum is the centroids' checksum in format 2. Reading moves it to their file's entry.
	Format2Checksum uint32 `json:"checksum,omitempty"`
	// Format2CLSShortlist was the fixed shortlist for CLS vectors. Reading drops it.
	Format2CLSShortlist int `json:"cls_shortlist,omitempty"`
}

// Measurement is what comparing searches with an exact scan found. It is zero if nothing was measured.
type Measurement struct {
	Recall       float64 `json:"recall"`
	Shortlist    int     `json:"shortlist"` // the mean number of records that a search read
	Queries      int     `json:"queries"`
	GivenQueries bool    `json:"given_queries"`
}

// SketchOptions are the choices that a sketch was built with, which every retraining keeps.
type SketchOptions struct {
	Centroids   int      `json:"centroids,omitempty"` // 0 suits the store's size
	NoResiduals bool     `json:"no_residuals,omitempty"`
	CLSWeight   *float32 `json:"cls_weight,omitempty"` // to measure recall with
}

// SketchTotals describe some documents.
type SketchTotals struct {
	Documents int64   `json:"documents"`
	Tokens    int64   `json:"tokens"`
	Distance  float64 `json:"distance"`        // the mean squared distance of a token from its centroid
	Loose     int64   `json:"loose,omitempty"` // documents whose tokens fit no centroid
}

// Add counts documents, whose tokens have the given sum of squared distances.
func (t *SketchTotals) Add(documents, loose, tokens int64, distances float64) {
	t.Loose += loose
	t.Documents += documents
	t.Tokens += tokens
	t.Distance += (distances - float64(tokens)*t.Distance) / float64(max(t.Tokens, 1))
}

func (k *Sketch) plausible() bool { return k.Built.Documents >= 0 && k.Built.Distance >= 0 }
