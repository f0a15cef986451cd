package sketch

import (
	"iter"
	"math"
	"math/bits"
	"slices"

	"github.com/gdsembed/gdsembed/internal/sketch/internal/kernels"
)

// Probe chooses the centroids whose lists are followed for a panel: up to count of the best for each token. A
// token's floor is the score of the best centroid that is left out, or 0 if that is more. So the floor bounds
// the token's similarity with every document that is in none of its lists.
func (q *Query) Probe(panel, count int) {
	p := &q.panels[panel]
	floors := &p.floors
	*floors = p.floorsOfPeaks(count)
	var above [Lanes]int                        // how many centroids so far score above a lane's floor
	var counts [Lanes][math.MaxUint8 + 1]uint16 // and how many have each score
	for lane := range floors {
		if floors[lane] = max(floors[lane], kernels.ScoreOffset); lane >= p.tokens {
			floors[lane] = math.MaxUint8
		}
	}
	p.probes = p.probes[:0]
	for chunk := range rowsAbove(p.byChunk, floors) {
		first := chunk * chunkRows
		for row, lanes := range rowsAbove(p.scores[first:min(first+chunkRows, len(p.scores))], floors) {
			p.probes = append(p.probes, uint32(first+row))
			for ; lanes != 0; lanes &= lanes - 1 {
				lane := bits.TrailingZeros32(lanes)
				counts[lane][p.scores[first+row][lane]]++
				for above[lane]++; above[lane] > count; above[lane] -= int(counts[lane][floors[lane]]) {
					floors[lane]++
				}
			}
		}
	}
	p.probes = slices.DeleteFunc(p.probes, func(row uint32) bool {
		_, lanes := kernels.Best.NextAbove(p.scores[row:][:1], floors)
		return lanes == 0
	})
}

// rowsAbove yields each row that has a score above its lane's floor, with a bit for each such lane. The floors
// may rise meanwhile.
func rowsAbove(scores [][Lanes]uint8, floors *[Lanes]uint8) iter.Seq2[int, uint32] {
	return func(yield func(row int, lanes uint32) bool) {
		for row := 0; row < len(scores); row++ {
			skipped, lanes := kernels.Best.NextAbove(scores[row:], floors)
			if row += skipped; lanes == 0 || !yield(row, lanes) {
				return
			}
		}
	}
}

// LowerFloors may follow Probe. It makes the rough scores order the documents better than a GPU's do, from the
// same lists. A document that is in none of a token's lists usually scores well under the token's floor, so
// gains are then counted from that usual score. A probe also gains for the tokens that it nearly suits.
func (q *Query) LowerFloors(panel int) {
	const usualShare = 0.6 // of the floor; from 0.4 to 0.7 do about as well for ColBERTv2
	p := &q.panels[panel]
	for lane, floor := range p.floors[:p.tokens] {
		p.floors[lane] = kernels.ScoreOffset + uint8(usualShare*float32(floor-kernels.ScoreOffset))
	}
}

// floorsOfPeaks returns, for each lane, the least score that at most count groups exceed. No fewer
// centroids than groups exceed a score, so those up to it cannot be among the best, and Probe skips them.
func (p *queryPanel) floorsOfPeaks(count int) (floors [Lanes]uint8) {
	var counts [Lanes][math.MaxUint8 + 1]int32
	for group := range p.peaks {
		for lane, peak := range &p.peaks[group] {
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

// Tally is the memory for gathering one block's documents. After an error it must not be used again.
type Tally struct {
	lists  []kernels.List         // first, so that the garbage collector skips the rest
	_      [8]byte                // aligns the rows of gains, so that none straddles two cache lines
	gains  kernels.Gains          // by document of a stretch: its best gain for each token of a panel; zero between stretches
	sums   [BlockDocuments]uint32 // by document: the sum of those gains, over all panels
	docs   [BlockDocuments]uint16
	scores [clsGroup]float32
}

// Gather calls offer for documents of a block that has lists, with a rough score: the sum of their
// gains, and their CLS estimate. It leaves out those below the floor, which offer returns anew, and
// those that neither a list nor the CLS vector says anything of. It may also leave out any that are
// not among the block's best count.
func (q *Query) Gather(b *Block, t *Tally, count int, floor float32, offer func(doc int, score float32) (floor float32)) error {
	sums := t.sums[:b.Documents()]
	clear(sums)
	for i := range q.panels {
		if err := q.panels[i].followLists(b, t); err != nil {
			return err
		}
	}
	if !q.UsesCLS() {
		for _, doc := range t.favoured(sums, count) {
			if rough := q.Step * float32(sums[doc]); rough >= floor {
				floor = offer(int(doc), rough)
			}
		}
		return nil
	}
	for first := 0; first < len(sums); first += clsGroup {
		scores := t.scores[:min(clsGroup, len(sums)-first)]
		for i := range scores {
			scores[i] = q.Step * float32(sums[first+i])
		}
		codes, err := b.clsCodes(first, len(scores), q.CLS.codeBytes())
		if err != nil {
			return err
		}
		q.CLS.estimate(scores, codes)
		for i, score := range scores {
			if score >= floor {
				floor = offer(first+i, score)
			}
		}
	}
	return nil
}

// favoured lists the documents that have the best count sums, and usually a few more. It lists none whose sum is 0.
func (t *Tally) favoured(sums []uint32, count int) []uint16 {
	least := guessLeastOfBest(sums, count)
	docs := t.reaching(sums, least)
	if len(docs) < count && least > 1 {
		return t.reaching(sums, 1)
	}
	return docs
}

// reaching lists the documents whose sums are least or more. It has no branch for the processor to guess wrongly.
func (t *Tally) reaching(sums []uint32, least uint32) []uint16 {
	found := 0
	for doc, sum := range sums {
		t.docs[uint16(found)] = uint16(doc)
		found += int((uint64(least) - 1 - uint64(sum)) >> 63)
	}
	return t.docs[:found]
}

// guessLeastOfBest uses a sample to find a positive sum that the best count sums nearly always reach.
func guessLeastOfBest(sums []uint32, count int) uint32 {
	const stride, bins, spreads = 8, 1 << 10, 3
	var counts [bins]uint16
	for i := 0; i < len(sums); i += stride {
		counts[min(sums[i], bins-1)]++
	}
	expected := float64(count) / stride
	wanted := int(expected+spreads*math.Sqrt(expected)) + spreads
	for least := uint32(bins - 1); least > 1; least-- {
		if wanted -= int(counts[least]); wanted <= 0 {
			return least
		}
	}
	return 1
}

// followLists adds each document's best gain for each token to its sum. A centroid that is among the best for
// several tokens has its list followed only once.
func (p *queryPanel) followLists(b *Block, t *Tally) error {
	section := &b.sections[listsSection]
	listed, _ := slices.BinarySearch(p.probes, uint32(section.rows())) // any others were added after the block was written
	t.lists = slices.Grow(t.lists[:0], listed)[:listed]
	defer clear(t.lists)
	err := EachRow(0, listed, func(i int) Row { return Row{section, int(p.probes[i])} }, func(i int) error {
		entries, err := b.row(listsSection, int(p.probes[i]))
		t.lists[i] = kernels.List{Entries: entries, Scores: p.scores[p.probes[i]]}
		return err
	})
	if err != nil {
		return err
	}
	for first := 0; first < b.Documents(); first += kernels.Stretch {
		end := min(first+kernels.Stretch, roundUp(b.Documents(), kernels.Tile))
		kernels.Best.Raise(&t.gains, t.lists, &p.floors, end)
		kernels.Best.Drain(t.sums[first:end], &t.gains)
	}
	return nil
}
