// Package radix sorts the thousand or so items of a request, several times faster than a
// comparison sort does.
package radix

import (
	"context"
	"errors"
	"iter"
	"runtime"
	"slices"

	"github.com/gdsembed/gdsembed/gds/internal/scratch"
)

// Item is a sort key and the position of what it stands for.
type Item struct {
	Key   uint64
	Index int32
}

// Sorter sorts Items, and keeps its scratch memory between calls.
type Sorter struct {
	Items []Item
	spare []Item
}

// Reset empties the sorter and makes room for n items.
func (s *Sorter) Reset(n int) { s.Items = slices.Grow(s.Items[:0], n) }

// Reserve is Reset for a list that may have millions of items, whose memory comes from space.
func (s *Sorter) Reserve(space *scratch.Space, n int) error {
	return errors.Join(scratch.Reserve(space, &s.Items, n), scratch.Reserve(space, &s.spare, n))
}

// Add appends an item.
func (s *Sorter) Add(key uint64, index int) { s.Items = append(s.Items, Item{key, int32(index)}) }

// Sort orders Items by key. Equal keys keep their order.
func (s *Sorter) Sort() []Item {
	items, _ := s.SortLong(context.Background()) // fails only by its context
	return items
}

// SortLong is Sort for a list that may have millions of items. Between parts of it, it lets other
// goroutines run, and stops if ctx has ended.
func (s *Sorter) SortLong(ctx context.Context) ([]Item, error) {
	from := s.Items
	to := slices.Grow(s.spare[:0], len(from))[:len(from)]
	var varying uint64
	for part := range parts(ctx, from) {
		for _, item := range part {
			varying |= item.Key ^ from[0].Key
		}
	}
	for shift := 0; varying>>shift != 0; shift += 8 {
		for varying>>shift&1 == 0 {
			shift++
		}
		var next [256]int32
		for part := range parts(ctx, from) {
			count(&next, part, shift)
		}
		start := int32(0)
		for digit, count := range next {
			next[digit], start = start, start+count
		}
		for part := range parts(ctx, from) {
			distribute(to, &next, part, shift)
		}
		from, to = to, from
	}
	s.Items, s.spare = from, to
	return from, context.Cause(ctx)
}

func count(counts *[256]int32, items []Item, shift int) {
	for _, item := range items {
		counts[byte(item.Key>>shift)]++
	}
}

func distribute(to []Item, next *[256]int32, items []Item, shift int) {
	for _, item := range items {
		digit := byte(item.Key >> shift)
		to[next[digit]] = item
		next[digit]++
	}
}

// parts yields items a part at a time, until ctx ends.
func parts(ctx context.Context, items []Item) iter.Seq[[]Item] {
	const partItems = 1 << 14
	return func(yield func([]Item) bool) {
		for first := 0; first < len(items) && ctx.Err() == nil; first += partItems {
			if first > 0 {
				runtime.Gosched()
			}
			if !yield(items[first:min(first+partItems, len(items))]) {
				return
			}
		}
	}
}
