package search

import (
	"math"

	"github.com/gdsembed/gdsembed/internal/collector"
	"github.com/gdsembed/gdsembed/internal/sketch"
)

const (
	// mostKept is the most candidates of one query. Estimates that rule out so little are useless.
	mostKept = 1 << 20
	// openShare is the share of the gathered documents that may be open before more must be gathered.
	openShare = 0.7
	// leastLeaders is how many of the best candidates must lie in the better half of the gathered documents. A
	// smaller number can do so by chance, even where the rough scores say little.
	leastLeaders = 64
)

// startBreadth chooses the first pass, in a store that has the given number of ordinals. It is wide enough for
// most queries, since a second pass starts again. A GPU starts wider still, because width costs little there.
func (s *seeker) startBreadth(ordinals int, onGPU bool) {
	const mostWidening = 8
	wanted := s.firstRefinements() + 128 // about what a usual query refines in all
	forTop, forStore := 3*wanted+128, int(4*math.Sqrt(float64(ordinals)))
	s.breadth.Kept = 3*wanted + 640
	switch {
	case onGPU:
		s.breadth.Probes, s.breadth.Gathered = 128, 4*max(forTop, forStore)
	case s.refines:
		s.breadth.Probes, s.breadth.Gathered = 40, max(forTop, 2*forStore, 80*s.top)
	default:
		s.breadth.Probes, s.breadth.Gathered = 96, 3*max(forTop, forStore)
	}
	// The best documents among a part of the store are weaker, so they lie further down the centroids.
	widening := min(ordinals/s.allowedCount, mostWidening)
	s.breadth.Probes = min(s.breadth.Probes*widening, sketch.MostProbes)
	if s.allowedCount <= (1+widening)*s.breadth.Gathered {
		s.breadth.Probes = 0
	}
	s.needsPass, s.readBar = true, onlyUnsureAreOpen
}

// takeRanking gives the seeker the result of the pass that it needed.
func (s *seeker) takeRanking(r sketch.Ranking) {
	var earlier map[int64]float32
	for i := range r.Candidates {
		c := &r.Candidates[i]
		if isKnown(c.Refined) || s.refinedCount == 0 {
			break // a GPU has refined them all, or there is nothing to carry over
		}
		if earlier == nil {
			earlier = s.refinedByOrdinal()
		}
		if refined, ok := earlier[c.Ordinal]; ok {
			c.Refined = refined
		}
	}
	s.ranking, s.needsPass = r, false
}

func (s *seeker) refinedByOrdinal() map[int64]float32 {
	refined := make(map[int64]float32, s.refinedCount)
	for _, c := range s.ranking.Candidates {
		if isKnown(c.Refined) {
			refined[c.Ordinal] = c.Refined
		}
	}
	return refined
}

// sift decides what follows a pass or a wave of refinements. It returns the positions of the candidates to
// refine next. With none, the seeker either needs another pass or has gone on to its next step.
func (s *seeker) sift() (refine []int) {
	candidates := s.ranking.Candidates
	s.refineError, s.refinedCount = errorFit{least: 0.75 * s.noise}, 0
	for i := 0; i < len(candidates) && s.refines; i++ {
		if c := &candidates[i]; isKnown(c.Refined) {
			s.refineError.add(c.Estimate, c.Refined)
			s.refinedCount++
		}
	}
	if missing := s.firstRefinements() - s.refinedCount; s.refines && missing > 0 && s.refinedCount < len(candidates) {
		return s.unrefined(everyoneIsOpen, missing)
	}
	s.sortBest(max(4*s.firstReads(), s.fixedReads, leastLeaders))
	s.siftedTo = s.readBar
	if s.refines {
		s.siftedTo = min(s.siftedTo, barFor(s.kthBest(s.order), s.refineError.mean(), s.margins.centroids*s.refineError.spread()))
	}
	if s.widen() {
		return nil
	}
	if s.refines && s.refinedCount < len(candidates) {
		refine = s.unrefined(s.siftedTo, waveGrowth*s.refinedCount)
	}
	if len(refine) == 0 {
		s.step = reading
	}
	return refine
}

// unrefined returns the positions of the best count unrefined candidates that reach a bar, and of every unsure one.
func (s *seeker) unrefined(bar float32, count int) (positions []int) {
	best := collector.New(count)
	for i := range s.ranking.Candidates {
		switch c := &s.ranking.Candidates[i]; {
		case isKnown(c.Refined) || c.Estimate < bar:
		case isUnsure(c.Estimate):
			positions = append(positions, i)
		default: // the ordinal breaks ties, so that the order of the candidates does not matter
			best.Add(c.Estimate, c.Ordinal<<positionBits|int64(i))
		}
	}
	for _, entry := range best.Entries() {
		positions = append(positions, int(entry.Tie&(1<<positionBits-1)))
	}
	return positions
}

// positionBits holds a position among the candidates, below an ordinal.
const positionBits = 26

// widen asks for a wider pass if open documents may lie outside the candidates, and reports whether it did.
func (s *seeker) widen() bool {
	keptTooFew, gatheredTooFew, open := s.shortfalls()
	b := &s.breadth
	if keptTooFew {
		b.Kept *= 4
	}
	if gatheredTooFew || keptTooFew && b.Gathered < 2*b.Kept {
		listsAreSpent := b.Probes == sketch.MostProbes && s.ranking.Gathered < b.Gathered/2
		b.Probes, b.Gathered = min(4*b.Probes, sketch.MostProbes), max(3*b.Gathered, 2*open)
		if listsAreSpent || 2*b.Gathered >= s.allowedCount {
			b.Probes = 0
		}
	}
	if s.needsPass = keptTooFew || gatheredTooFew; s.needsPass && max(b.Kept, open) > mostKept && s.mayScan {
		s.step = scanning
	}
	return s.needsPass
}

// shortfalls reports whether the last pass kept too few of the documents that it estimated, and whether it
// gathered too few from the lists. It also counts the open candidates.
//
// Rough scores order the documents only roughly. The lists have given enough when the open documents are well
// short of all that were gathered, and the best documents all lie in the better half.
func (s *seeker) shortfalls() (keptTooFew, gatheredTooFew bool, open int) {
	r := &s.ranking
	leaders := min(max(2*s.top, leastLeaders), len(s.order))
	leading, openGathered, leadersBehind := onlyUnsureAreOpen, 0, 0
	if leaders > 0 {
		leading = s.order[leaders-1].Score
	}
	for i := range r.Candidates {
		c := &r.Candidates[i]
		if c.Estimate >= s.siftedTo {
			if open++; !isUnsure(c.Rough) {
				openGathered++
			}
		}
		// A rough score that ties with the middle may be the lowest of all, as when common words fill every probe.
		if c.Rough <= r.MiddleRough && s.bestEstimate(c) >= leading {
			leadersBehind++
		}
	}
	tooFew := len(r.Candidates) < max(s.firstReads(), s.fixedReads)
	keptTooFew = len(r.Candidates) < r.Estimated && (open == len(r.Candidates) || tooFew)
	if s.breadth.Probes > 0 && r.Estimated < s.allowedCount {
		const behindForEachMiss = 10 // of the leaders in the worse half, for each hit that the recall lets a search miss
		gatheredTooFew = float64(openGathered) >= openShare*float64(r.Gathered) || tooFew && !keptTooFew ||
			float64(leadersBehind) > behindForEachMiss*(1-s.recall)*float64(s.top)
	}
	return keptTooFew, gatheredTooFew, open
}
