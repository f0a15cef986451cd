// Package radix sorts the thousand or so items of a request, several times faster than a
// comparison sort does.
package radix

import (
	"context"
	"errors"
	"iter"
	"math/bits"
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
	next  *counters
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
		varying |= differences(part, from[0].Key)
	}
	width := digitWidth(varying, len(from))
	if s.next == nil {
		s.next = new(counters)
	}
	next := s.next
	for d := (digit{mask: 1<<width - 1}); varying>>d.shift != 0; d.shift += width {
		d.shift += bits.TrailingZeros64(varying >> d.shift)
		clear(next[:d.mask+1])
		for part := range parts(ctx, from) {
			count(next, part, d)
		}
		start := int32(0)
		for value, count := range next[:d.mask+1] {
			next[value], start = start, start+count
		}
		for part := range parts(ctx, from) {
			distribute(to, next, part, d)
		}
		from, to = to, from
	}
	s.Items, s.spare = from, to
	return from, context.Cause(ctx)
}

const widestDigit = 11

// counters has an element for each value of a digit.
type counters [1 << widestDigit]int32

// digit is the run of a key's bits that one pass sorts by.
type digit struct {
	shift int
	mask  uint64
}

// of returns the digit's value in a key. The constant masks let the compiler drop its checks of the shift
// and the index.
func (d digit) of(key uint64) uint64 { return key >> (d.shift & 63) & d.mask % (1 << widestDigit) }

// digitWidth spreads the bits that vary evenly over the fewest passes. A short list gets narrow digits,
// because each pass also walks through all of a digit's values.
func digitWidth(varying uint64, items int) int {
	widest, total := min(max(bits.Len(uint(items)), 6), widestDigit), max(bits.OnesCount64(varying), 1)
	passes := (total + widest - 1) / widest
	return (total + passes - 1) / passes
}

// differences returns the bits in which any item's key differs from key.
func differences(items []Item, key uint64) (varying uint64) {
	for i := range items {
		varying |= items[i].Key ^ key
	}
	return varying
}

func count(counts *counters, items []Item, d digit) {
	for i := range items {
		counts[d.of(items[i].Key)]++
	}
}

func distribute(to []Item, next *counters, items []Item, d digit) {
	for _, item := range items {
		place := &next[d.of(item.Key)]
		to[*place] = item
		*place++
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
