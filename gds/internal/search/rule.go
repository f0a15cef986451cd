package search

import "math"

// The stopping rule. A stage has an estimate for each candidate, and a better score that costs more. It gives
// that score to the best candidates first, and so learns the mean and the spread of (score − estimate) for this
// very query. A candidate is open while its estimate, plus the mean, plus a margin of some spreads, reaches the
// k-th best score so far. The stage scores open candidates in waves, and stops when none is left.

// margins are the number of spreads by which an estimate is allowed to be too low.
type margins struct {
	// centroids is for estimates by centroids. It is the wider, because a rare word can make one far too low.
	centroids float64
	// bits is for estimates by residuals or by CLS codes, whose errors are nearly normal.
	bits float64
}

// marginsFor returns margins that give at least a recall. They were fitted to the kinds of query that need the
// widest: single tokens, and vectors that all point much the same way. docs/performance.md has the check.
func marginsFor(recall, caution float64) margins {
	normal := math.Sqrt2 * math.Erfinv(2*recall-1) // the margin that a normal error exceeds with a chance of 1 − recall
	return margins{centroids: 1.3 + 1.35*normal + 1.5*caution, bits: 0.45 + normal + caution}
}

// errorFit describes how far the scores of some documents lie from their estimates.
type errorFit struct {
	count        int
	sum, squares float64
	// least is a floor under the spread. Near-copies of one document all have the same error, which says
	// nothing about the other documents.
	least float64
}

func (f *errorFit) add(estimate, score float32) {
	if isUnsure(estimate) || isUnsure(score) {
		return
	}
	difference := float64(score) - float64(estimate)
	f.count, f.sum, f.squares = f.count+1, f.sum+difference, f.squares+difference*difference
}

func (f *errorFit) mean() float64 { return f.sum / float64(max(f.count, 1)) }

func (f *errorFit) spread() float64 {
	return max(math.Sqrt(max(f.squares-f.sum*f.mean(), 0)/float64(max(f.count-1, 1))), f.least)
}

// barFor returns the least estimate that may still reach a score, if estimates are too low by bias, and may be too
// low by up to margin more. It allows for rounding, so that every document which ties with the score is open.
func barFor(score float32, bias, margin float64) float32 {
	const rounding = 1e-5
	return float32(float64(score) - bias - margin - rounding*(math.Abs(float64(score))+math.Abs(bias)))
}

var (
	everyoneIsOpen = float32(math.Inf(-1))
	// onlyUnsureAreOpen is a bar that no finite estimate reaches.
	onlyUnsureAreOpen = float32(math.MaxFloat32)
)

func isUnsure(estimate float32) bool { return estimate > math.MaxFloat32 }

// isKnown is false for the Refined of a candidate that has not been refined.
func isKnown(estimate float32) bool { return !math.IsNaN(float64(estimate)) }

// waveGrowth bounds a wave, as a multiple of what its stage has scored already. The bar rises as a wave ends.
const waveGrowth = 3
