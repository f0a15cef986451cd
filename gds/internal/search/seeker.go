package search

import (
	"math"
	"slices"

	"github.com/bits-and-blooms/bitset"
	"github.com/gdsembed/gdsembed/internal/collector"
	"github.com/gdsembed/gdsembed/internal/score"
	"github.com/gdsembed/gdsembed/internal/sketch"
)

// A seeker is one query's way to its best documents. It only decides, and does no work of its own, so that
// the work of many queries can be done together and each still gets the hits that it would get alone.
//
// It sifts (sift.go): passes over the sketch give candidates, and residuals refine the open ones. It then
// reads records (reads.go). Those can show that the sifting stopped too early, and then it sifts again.
type seeker struct {
	query        score.Query
	allowed      *bitset.BitSet // nil if every ordinal is
	allowedCount int
	top          int
	recall       float64
	margins      margins
	fixedReads   int  // the number of records to read, or 0 to follow the rule
	mayScan      bool // whether an exact scan of the store can take over
	step         step

	refines      bool    // whether there are residuals, and the query has tokens to use them with
	hasTokens    bool    // whether tokens are part of the estimates
	noise        float64 // see sketch.Rounded.Noise
	breadth      sketch.Breadth
	needsPass    bool
	ranking      sketch.Ranking
	refinedCount int
	refineError  errorFit
	siftedTo     float32           // every candidate whose Estimate reaches it is in the order
	readBar      float32           // what the records that have been read demand of siftedTo
	order        []collector.Entry // the best candidates by their best estimates, best first; a Tie is an ordinal
	orderIsWhole bool

	wave      []collector.Entry // what is being read: estimates and ordinals
	wasRead   map[int64]bool    // by ordinal
	hits      []collector.Entry // all that have been read: scores and ids
	scores    []float32         // the same, in the order of their reading
	readError errorFit
}

// step is what a seeker needs next.
type step uint8

const (
	sifting step = iota
	reading
	scanning
	finished
)

// firstReads is the size of the first wave of records: enough to fill the top, and to show the errors.
func (s *seeker) firstReads() int {
	const least = 16
	if s.refines {
		return max(s.top+s.top/4+4, least)
	}
	return 2*s.top + least
}

// firstRefinements is the size of the first wave of residuals.
func (s *seeker) firstRefinements() int { return max(128+4*s.top, 2*s.fixedReads) }

// fewEnoughToRead reports whether reading every allowed document costs about as little as a pass would.
func (s *seeker) fewEnoughToRead() bool {
	if s.fixedReads > 0 {
		return s.allowedCount <= s.fixedReads
	}
	return s.allowedCount <= 48+2*s.top
}

// readEverything makes the seeker read all allowed documents in one wave.
func (s *seeker) readEverything(ordinals int) {
	s.step, s.fixedReads, s.orderIsWhole = reading, max(s.allowedCount, 1), true
	allowed := s.allowed
	if allowed == nil {
		allowed = bitset.New(uint(ordinals)).SetAll()
	}
	for ordinal := range allowed.EachSet() {
		s.order = append(s.order, collector.Entry{Score: sketch.Unsure, Tie: int64(ordinal)})
	}
}

// kthBest returns the score that a document must reach to get into the top, among entries that are sorted best
// first. It leaves out unsure entries, and is −Inf while the top is not full.
func (s *seeker) kthBest(sorted []collector.Entry) float32 {
	unsure := leadingUnsure(sorted)
	if unsure == len(sorted) || unsure+s.top > len(sorted) {
		return float32(math.Inf(-1))
	}
	return sorted[unsure+s.top-1].Score
}

// leadingUnsure counts the unsure entries, which come first among entries that are sorted best first.
func leadingUnsure(sorted []collector.Entry) (count int) {
	for count < len(sorted) && isUnsure(sorted[count].Score) {
		count++
	}
	return count
}

// bestEstimate returns a candidate's estimate by the last stage of the sketch, or NaN if it has none yet.
func (s *seeker) bestEstimate(c *sketch.Candidate) float32 {
	if s.refines {
		return c.Refined
	}
	return c.Estimate
}

// sortBest puts at least count sure candidates in order, after all unsure ones, or as many as there are.
func (s *seeker) sortBest(count int) {
	best, known := collector.New(count), 0
	s.order = s.order[:0]
	for i := range s.ranking.Candidates {
		c := &s.ranking.Candidates[i]
		switch estimate := s.bestEstimate(c); {
		case isUnsure(estimate):
			s.order = append(s.order, collector.Entry{Score: estimate, Tie: c.Ordinal})
		case isKnown(estimate):
			best.Add(estimate, c.Ordinal)
			known++
		}
	}
	slices.SortFunc(s.order, collector.Compare)
	s.order, s.orderIsWhole = append(s.order, best.Sorted()...), known <= count
}
