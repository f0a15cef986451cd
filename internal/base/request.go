package base

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/gdsembed/gdsembed/internal/invalid"
)

// Limits on one call.
const (
	MaxIDs         = 1 << 24 // ids given, or hits returned, for all of its queries together
	MaxQueryTokens = 1024    // in one query
)

// Request is everything that a search or a re-rank asks for.
type Request struct {
	Queries Vectors `json:"-"`
	// Candidates makes the request a re-rank, with one list for each query. It is nil for a search.
	Candidates []Keys `json:"-"`
	Options

	// After is the Token of a write to a cluster. The answer then includes that write.
	After string `json:"after,omitzero"`
	// AllowPartial lets a cluster answer without the shards that fail.
	AllowPartial bool `json:"allow_partial,omitzero"`
}

// IsRerank reports whether the request brings its own candidates.
func (r *Request) IsRerank() bool { return r.Candidates != nil }

// Top returns the most hits that each query gets, or with GroupBy, the most groups.
func (r *Request) Top() int {
	if r.IsRerank() {
		return min(cmp.Or(r.TopK, MaxIDs), MaxDocuments)
	}
	return min(cmp.Or(r.TopK, DefaultTopK), MaxDocuments)
}

// Check returns ErrInvalid, naming the field, unless a store of the given shape can answer the request.
// It leaves out the values of the vectors, which are checked as they are converted to fp16.
func (r *Request) Check(shape Shape) error {
	if err := cmp.Or(r.check(r.IsRerank()), r.Queries.Check(), r.Where.CheckBatch(r.Queries.Len())); err != nil {
		return err
	}
	if r.IsRerank() && len(r.Candidates) != r.Queries.Len() {
		return invalid.Errorf("%d queries with %d lists of candidates", r.Queries.Len(), len(r.Candidates))
	}
	candidates := 0
	for _, list := range r.Candidates {
		candidates += list.Len()
	}
	if err := CheckCount(candidates); err != nil || r.Queries.Len() == 0 || shape == (Shape{}) {
		return err
	}
	return cmp.Or(r.checkWidths(shape), r.checkTokenCounts(shape))
}

// checkWidths refuses a part that the store lacks too, unless the weight shows that the user wants it ignored.
func (r *Request) checkWidths(shape Shape) error {
	cls, bow := r.Queries.CLS, r.Queries.BOW
	switch {
	case shape.CLS == 0 && cls.Width > 0 && !r.hasWeight(0):
		return invalid.Errorf("the query has a cls vector, and the store has only token vectors; leave it out, or set cls_weight to 0")
	case shape.BOW == 0 && bow.Rows() > 0 && !r.hasWeight(1):
		return invalid.Errorf("the query has token vectors (bow), and the store has only cls vectors; leave them out, or set cls_weight to 1")
	case shape.CLS > 0 && cls.Width != shape.CLS && (cls.Width > 0 || r.Weight(shape) > 0):
		return invalid.Errorf("cls has width %d, and the store's have %d", cls.Width, shape.CLS)
	case shape.BOW > 0 && bow.Width != shape.BOW && bow.Rows() > 0:
		return invalid.Errorf("bow has width %d, and the store's have %d", bow.Width, shape.BOW)
	}
	return nil
}

func (r *Request) checkTokenCounts(shape Shape) error {
	lengths := r.Queries.Lengths
	if i := slices.IndexFunc(lengths, func(tokens int32) bool { return tokens > MaxQueryTokens }); i >= 0 {
		return invalid.Errorf("the bow of %s has %d tokens, and the limit is %d", r.QueryLabel(i), lengths[i], MaxQueryTokens)
	}
	if i := slices.Index(lengths, 0); r.Weight(shape) == 0 && (i >= 0 || len(lengths) == 0) {
		return invalid.Errorf("%s has no tokens (bow), so every document would score 0", r.QueryLabel(max(i, 0)))
	}
	return nil
}

// QueryLabel is how messages refer to the query at position i.
func (r *Request) QueryLabel(i int) string {
	if r.Queries.Len() == 1 {
		return "the query"
	}
	return fmt.Sprint("query ", i)
}

// Result has the hits of a request's first query, best first, then the second query's hits, and so on.
// Keys, Scores and Scored have one element for each hit.
type Result struct {
	Counts []int32 // the number of hits of each query
	Keys   Keys    // of the store's own kind
	Scores []float32
	// Scored is false for a candidate beyond Options.Depth. Its score is then [ScoreBelow] the hit above.
	Scored []bool
	// Metadata has an object for each hit if Options.Metadata is set.
	Metadata []Metadata
	// These have, for each query, the number of documents that were scored by their centroids, by their residuals
	// and by their records. They are nil for a re-rank without a shortlist.
	ByCentroids, ByResiduals, ByRecords []int64
	// MissingShards are the shards that a cluster left out, with Request.AllowPartial.
	MissingShards []int32
}

// StageCounts is the number of documents that each stage scored for one query.
type StageCounts struct {
	ByCentroids int64 `json:"by_centroids"`
	ByResiduals int64 `json:"by_residuals"`
	ByRecords   int64 `json:"by_records"`
}

// StagesOf returns the counts of the query at a position, or nil if the result has no counts.
func (r *Result) StagesOf(query int) *StageCounts {
	if query >= min(len(r.ByCentroids), len(r.ByResiduals), len(r.ByRecords)) {
		return nil
	}
	return &StageCounts{r.ByCentroids[query], r.ByResiduals[query], r.ByRecords[query]}
}

// Add appends a hit. The caller counts it in Counts.
func (r *Result) Add(key Key, score float32, scored bool) {
	r.Keys.Append(key)
	r.Scores, r.Scored = append(r.Scores, score), append(r.Scored, scored)
}

// ScoreBelow returns the score of an unscored hit that follows a hit with the given score. It is 1 less,
// or the next lower float where that makes no difference, so that sorting by score keeps the order.
func ScoreBelow(score float32) float32 {
	return min(score-1, math.Nextafter32(score, -math.MaxFloat32))
}
