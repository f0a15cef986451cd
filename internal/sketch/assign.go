package sketch

import (
	"math"
	"slices"

	"github.com/gdsembed/gdsembed/internal/sketch/internal/kernels"
)

// Match is a centroid, and a vector's squared distance from it.
type Match struct {
	Centroid uint32
	Distance float32
}

// assigner finds nearest centroids. One goroutine may use it at a time, and the zero value is ready.
type assigner struct {
	panel    panel
	room     products
	everyone []int32   // 0, 1, 2 and so on
	visitors [][]int32 // of each cell
}

// keys are a panel's nearest rows, nearest first. A missing one is all ones.
type keys [kernels.Kept][Lanes]uint32

func splitKey(key uint32) Match {
	const rowMask = maxCellRows - 1
	return Match{key & rowMask, math.Float32frombits(key &^ rowMask)}
}

// farRanges is how many times more cells a far token is compared with than other tokens are.
const farRanges = 8

// assign returns each token's nearest centroid within the few cells that are nearest to it. So its cost
// grows with the square root of the number of centroids.
//
// A token that this leaves far from its centroid is often a rare word whose own centroid lies in another
// cell, and a search for that word would miss it. So far tokens also look in the nearest cells of each of
// several ranges of cells.
func (a *assigner) assign(b *Codebook, tokens *vectors) []Match {
	matches := slices.Repeat([]Match{{Distance: math.MaxFloat32}}, tokens.count())
	a.searchCells(b, tokens, a.all(tokens), 1, matches)
	a.searchCells(b, tokens, b.farAmong(matches), farRanges, matches)
	return matches
}

// searchCells improves the matches of some tokens, with their nearest cells in each of the given number of
// ranges. The tokens that look in one cell do so together, which multiplies matrices instead of vectors.
func (a *assigner) searchCells(b *Codebook, tokens *vectors, which []int32, ranges int, matches []Match) {
	cells := b.heads.count()
	a.visitors = slices.Grow(a.visitors[:0], cells)[:cells]
	for cell := range a.visitors {
		a.visitors[cell] = a.visitors[cell][:0]
	}
	for i := range ranges {
		first, end := i*cells/ranges, (i+1)*cells/ranges
		a.compare(tokens, which, &b.heads, first, end, func(token int32, nearest *keys, lane int) {
			for rank := range min(len(nearest), end-first) {
				if cell := first + int(splitKey(nearest[rank][lane]).Centroid); cell < end {
					a.visitors[cell] = append(a.visitors[cell], token)
				}
			}
		})
	}
	for cell, visitors := range a.visitors {
		first, end := b.cell(cell)
		a.improve(b, tokens, visitors, first, end, matches)
	}
}

// improve gives some tokens a centroid from first up to end, if that is nearer than the one that they have.
func (a *assigner) improve(b *Codebook, tokens *vectors, which []int32, first, end int, matches []Match) {
	a.compare(tokens, which, &b.centroids, first, end, func(token int32, nearest *keys, lane int) {
		if m := splitKey(nearest[0][lane]); m.Distance < matches[token].Distance {
			matches[token] = Match{uint32(first) + m.Centroid, m.Distance}
		}
	})
}

func (a *assigner) all(v *vectors) []int32 {
	for len(a.everyone) < v.count() {
		a.everyone = append(a.everyone, int32(len(a.everyone)))
	}
	return a.everyone[:v.count()]
}

// compare calls visit for each of some vectors, with the lane that has its nearest rows from first up
// to end. Those are counted from first.
func (a *assigner) compare(v *vectors, which []int32, rows *vectors, first, end int, visit func(vector int32, nearest *keys, lane int)) {
	var nearest keys
	for group := range slices.Chunk(which, Lanes) {
		a.panel.reset(v.width)
		for lane, i := range group {
			a.panel.set(lane, v, int(i))
		}
		nearest = noKeys
		for row := first; row < end; row += chunkRows {
			dots := a.panel.multiply(rows, row, end, &a.room)
			kernels.Best.Nearest((*[kernels.Kept][Lanes]uint32)(&nearest), dots, rows.terms[row:], &a.panel.terms, row-first)
		}
		for lane, i := range group {
			visit(i, &nearest, lane)
		}
	}
}

var noKeys = func() (none keys) {
	for rank := range none {
		none[rank] = [Lanes]uint32(slices.Repeat([]uint32{math.MaxUint32}, Lanes))
	}
	return none
}()
