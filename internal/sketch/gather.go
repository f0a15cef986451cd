package sketch

import (
	"cmp"
	"encoding/binary"
	"math"
	"math/bits"
	"slices"

	"github.com/gdsembed/gdsembed/internal/sketch/internal/kernels"
)

// probe is a centroid whose list is followed for a query token. Its gain is how far it scores above
// the best one that is not followed, which bounds every other document's similarity.
type probe struct {
	centroid uint32
	gain     uint8
}

// Probe chooses up to count centroids for each token of a panel: the best, best first. It leaves out
// centroids whose score is not positive.
func (q *Query) Probe(panel, count int) {
	p := &q.panels[panel]
	floors := p.floorsOfPeaks(count)
	var above [Lanes]int                        // how many of a lane's probes score above its floor
	var counts [Lanes][math.MaxUint8 + 1]uint16 // and how many have each score
	for lane := range floors {
		p.probes[lane], floors[lane] = p.probes[lane][:0], max(floors[lane], kernels.ScoreOffset)
		if lane >= p.tokens {
			floors[lane] = math.MaxUint8
		}
	}
	for row := 0; row < len(p.scores); row++ {
		skipped, lanes := kernels.Best.NextAbove(p.scores[row:], &floors)
		row += skipped
		for ; lanes != 0; lanes &= lanes - 1 {
			lane := bits.TrailingZeros32(lanes)
			score := p.scores[row][lane]
			p.probes[lane] = append(p.probes[lane], probe{uint32(row), score})
			counts[lane][score]++
			for above[lane]++; above[lane] > count; above[lane] -= int(counts[lane][floors[lane]]) {
				floors[lane]++
			}
		}
	}
	for lane, floor := range floors {
		probes := slices.DeleteFunc(p.probes[lane], func(c probe) bool { return c.gain <= floor })
		for i := range probes {
			probes[i].gain -= floor
		}
		slices.SortFunc(probes, func(a, b probe) int { return cmp.Compare(b.gain, a.gain) })
		p.probes[lane] = probes
	}
}

// floorsOfPeaks returns, for each lane, the least score that at most count chunks exceed. No fewer
// centroids than chunks exceed a score, so those up to it cannot be among the best, and Probe skips them.
func (p *queryPanel) floorsOfPeaks(count int) (floors [Lanes]uint8) {
	var counts [Lanes][math.MaxUint8 + 1]int32
	for chunk := range p.peaks {
		for lane, peak := range &p.peaks[chunk] {
			counts[lane][peak]++
		}
	}
	for lane := range floors {
		floor, above := math.MaxUint8, 0
		for floor > 0 && above+int(counts[lane][floor]) <= count {
			above += int(counts[lane][floor])
			floor--
		}
		floors[lane] = uint8(floor)
	}
	return floors
}

// Tally is the memory for gathering one block's documents.
type Tally struct {
	// gains has each document's sum of gains, below the number of the last token that added to it.
	gains  [BlockDocuments]uint32
	scores [clsGroup]float32
}

// gainBits holds the gains of the longest query.
const gainBits = 20

// Gather calls offer for documents of a block that has lists, with a rough score: the sum of their
// gains, and their CLS estimate. It leaves out those below the floor, which offer returns anew, and
// those that neither a list nor the CLS vector says anything of.
func (q *Query) Gather(b *Block, t *Tally, floor float32, offer func(doc int, score float32) (floor float32)) error {
	const gainMask = 1<<gainBits - 1
	gains := t.gains[:b.Documents()]
	clear(gains)
	err := q.followLists(b, t)
	for first := 0; first < len(gains) && err == nil; first += clsGroup {
		group := gains[first:min(first+clsGroup, len(gains))]
		scores := t.scores[:len(group)]
		for i, gain := range group {
			scores[i] = q.Step * float32(gain&gainMask)
		}
		if q.UsesCLS() {
			codes, err := b.clsCodes(first, len(group), q.CLS.codeBytes())
			if err != nil {
				return err
			}
			q.CLS.estimate(scores, codes)
		} else {
			floor = max(floor, math.SmallestNonzeroFloat32)
		}
		for i, score := range scores {
			if score >= floor {
				floor = max(floor, offer(first+i, score))
			}
		}
	}
	return err
}

// followLists gives each document the gain of its best probe for each token, which is the first that
// reaches it.
func (q *Query) followLists(b *Block, t *Tally) error {
	var token uint32
	for i := range q.panels {
		for _, probes := range &q.panels[i].probes {
			token += 1 << gainBits
			for _, p := range probes {
				if int(p.centroid) >= b.sections[listsSection].rows() { // it was added after the block was written
					continue
				}
				list, err := b.row(listsSection, int(p.centroid))
				if err != nil {
					return err
				}
				for ; len(list) >= listEntryBytes; list = list[listEntryBytes:] {
					sum := &t.gains[binary.LittleEndian.Uint16(list)]
					// Written so that it compiles to a conditional move, since no branch predictor could learn it.
					raised := token | (*sum&(1<<gainBits-1) + uint32(p.gain))
					if *sum >= token {
						raised = *sum
					}
					*sum = raised
				}
			}
		}
	}
	return nil
}
