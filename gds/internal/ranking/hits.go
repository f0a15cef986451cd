package ranking

import (
	"math"
	"slices"

	"github.com/gdsembed/gdsembed/gds/internal/radix"
	"github.com/gdsembed/gdsembed/internal/base"
)

// mostCollected is the most hits that the collector picks. Beyond that a radix sort of all the candidates
// is faster, and can be cancelled.
const mostCollected = 64

// AppendHits appends the best top hits of each list to a result. If names is not nil, it has a name for
// every candidate, and the result gets the hits' names beside their numbers.
func (k *Ranking) AppendHits(result *base.Result, top int, names [][]string) error {
	first := 0
	for query, list := range k.lists {
		candidates := k.candidates[first:][:len(list)]
		first += len(list)
		order, err := k.order(candidates, top)
		if err != nil {
			return err
		}
		result.Counts = append(result.Counts, int32(len(order)))
		numbers, scores, isScored := extend(&result.Keys.Numbers, len(order)), extend(&result.Scores, len(order)), extend(&result.Scored, len(order))
		var score float32
		for i, item := range order {
			if err := k.pause(i); err != nil {
				return err
			}
			c := &candidates[item.Index]
			if c.state == scored {
				score = c.score
			} else {
				score = base.ScoreBelow(score)
			}
			numbers[i], scores[i], isScored[i] = list[item.Index], score, c.state == scored
			if names != nil {
				result.Keys.Names = append(result.Keys.Names, names[query][item.Index])
			}
		}
	}
	return nil
}

// extend lengthens a list by n elements, and returns the new part.
func extend[T any](list *[]T, n int) []T {
	old := len(*list)
	*list = slices.Grow(*list, n)[:old+n]
	return (*list)[old:]
}

// order returns the positions of a list's first top hits: the scored candidates best first, and then the
// candidates beyond the depth.
func (k *Ranking) order(candidates []candidate, top int) ([]radix.Item, error) {
	collecting := top <= mostCollected
	k.best.Reset(top)
	k.sorter.Reset(len(candidates))
	items := k.sorter.Items
	for i, c := range candidates {
		if err := k.pause(i); err != nil {
			return nil, err
		}
		switch {
		case c.state == beyond:
			c.score = -math.MaxFloat32
		case c.state != scored:
			continue
		}
		if collecting {
			k.best.Add(c.score, int64(i))
		} else {
			items = append(items, radix.Item{Key: descending(c.score), Index: int32(i)})
		}
	}
	if collecting {
		for _, entry := range k.best.Sorted() {
			k.sorter.Add(0, int(entry.Tie))
		}
		return k.sorter.Items, nil
	}
	k.sorter.Items = items
	items, err := k.sorter.SortLong(k.ctx)
	return items[:min(top, len(items))], err
}

// descending maps scores to keys that sort the highest first, and -0 with 0.
func descending(score float32) uint64 {
	bits := math.Float32bits(score)
	if score < 0 {
		return uint64(bits)
	}
	return uint64(^bits & math.MaxInt32)
}
