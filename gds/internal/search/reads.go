package search

import (
	"math"
	"slices"

	"github.com/gdsembed/gdsembed/internal/collector"
)

// chooseWave sets the records to read next. With none, the seeker has gone on to another step.
func (s *seeker) chooseWave() {
	switch read := len(s.hits); {
	case s.fixedReads > 0:
		s.takeWave(everyoneIsOpen, s.fixedReads-read)
	case read == 0:
		s.takeFirstWave()
	default:
		s.takeWave(s.recordBar(), waveGrowth*read)
		if least := s.readsPastLastHit(); len(s.wave) < least {
			s.takeWave(everyoneIsOpen, least)
		}
	}
	// Past a third of the allowed documents, reading the store in order is as quick as choosing among them.
	const leastBeforeScanning = 1024
	switch all := len(s.hits) + len(s.wave); {
	case s.mayScan && s.fixedReads == 0 && all > max(s.allowedCount/3, leastBeforeScanning):
		s.step, s.wave = scanning, nil
	case len(s.wave) > 0:
	case s.fixedReads == 0 && s.siftedTooLittle():
		s.step = sifting
	default:
		s.step = finished
	}
}

// takeFirstWave also takes the records that the second wave would surely need, which often saves that wave. It
// guesses the residuals' error from the centroids' error.
func (s *seeker) takeFirstWave() {
	const errorRatio, boldness = 0.33, 0.7
	unsure := leadingUnsure(s.order)
	count := unsure + s.firstReads()
	if s.refines {
		bar := barFor(s.kthBest(s.order), 0, (s.margins.bits-boldness)*errorRatio*s.refineError.spread())
		for count < min(len(s.order), unsure+3*s.firstReads()) && s.order[count].Score >= bar {
			count++
		}
	}
	s.takeWave(everyoneIsOpen, count)
}

// takeWave takes the best unread candidates that reach a bar, up to a count.
func (s *seeker) takeWave(bar float32, count int) {
	if !s.orderIsWhole && len(s.order) < len(s.hits)+count && s.order[len(s.order)-1].Score >= bar {
		s.sortBest(len(s.hits) + count)
	}
	s.wave = s.wave[:0]
	for _, entry := range s.order {
		if len(s.wave) >= count || entry.Score < bar {
			break
		}
		if !s.wasRead[entry.Tie] {
			s.wave = append(s.wave, entry)
		}
	}
}

// takeScore records the score of the document at a position of the wave.
func (s *seeker) takeScore(position int, id int64, score float32) {
	if s.wasRead == nil {
		s.wasRead = make(map[int64]bool, 2*len(s.wave))
	}
	s.wasRead[s.wave[position].Tie] = true
	s.hits = append(s.hits, collector.Entry{Score: score, Tie: id})
	s.scores = append(s.scores, score)
	s.readError.add(s.wave[position].Score, score)
}

// kthHit returns the k-th best score so far.
func (s *seeker) kthHit() float32 {
	slices.SortFunc(s.hits, collector.Compare)
	return s.kthBest(s.hits)
}

// readsPastLastHit returns how many more records to read because hits are still turning up late. That happens where
// many documents score alike, as on a later page. The best estimates there are all too high by much the same
// amount, so their errors make the others look smaller than they are.
func (s *seeker) readsPastLastHit() int {
	kth, read := s.kthHit(), len(s.scores)
	last := read
	for last > 0 && s.scores[last-1] < kth {
		last--
	}
	misses := last - s.top // records that were read before the last hit, and are not hits
	return last + int(float64(misses)*s.margins.bits/3) - read
}

// crowding is 0 for a usual query, and nears 1 as ever more records are read for each hit. Many documents then
// lie just under the bar, and the small chances of missing each of them add up.
func (s *seeker) crowding() float64 {
	const usualReadsEach = 6
	return max(1-float64(usualReadsEach*s.top)/float64(len(s.hits)), 0)
}

// readMargin is how far the best estimates may be too low, beyond their mean error.
func (s *seeker) readMargin() float64 {
	switch {
	case s.refines:
		s.readError.least = 0.35 * s.noise
		return (s.margins.bits + s.crowding()) * s.readError.spread()
	case s.hasTokens:
		s.readError.least = 0.75 * s.noise
		return s.margins.centroids * s.readError.spread()
	}
	// CLS codes leave many more documents near the bar than residuals do.
	return (s.margins.bits + 0.75) * s.readError.spread()
}

// recordBar returns the least estimate of a candidate that is open.
func (s *seeker) recordBar() float32 {
	const leastSample = 8
	if s.readError.count < leastSample {
		return everyoneIsOpen
	}
	return barFor(s.kthHit(), s.readError.mean(), s.readMargin())
}

// siftedTooLittle reports whether a document that the sifting left behind may be open, now that the records have
// shown the errors of both estimates. The sifting has already allowed for the centroids' error, so this takes a
// narrower margin for it, and mostly matters where the CLS codes' error is the greater.
func (s *seeker) siftedTooLittle() bool {
	bar := s.recordBar()
	if s.refines && bar > everyoneIsOpen {
		spreads := s.margins.centroids - 1.5*(1-s.crowding())
		margin := math.Hypot(spreads*s.refineError.spread(), s.readMargin())
		bar = barFor(s.kthHit(), s.readError.mean()+s.refineError.mean(), margin)
	}
	if bar >= s.siftedTo {
		return false
	}
	s.readBar, s.siftedTo = bar, bar
	keptTooFew, gatheredTooFew, _ := s.shortfalls()
	return keptTooFew || gatheredTooFew || s.refines && len(s.unrefined(bar, 1)) > 0
}
