// Package radix sorts the thousand or so items of a request, several times faster than a
// comparison sort does.
package radix

import "slices"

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

// Add appends an item.
func (s *Sorter) Add(key uint64, index int) { s.Items = append(s.Items, Item{key, int32(index)}) }

// Sort orders Items by key. Equal keys keep their order.
func (s *Sorter) Sort() []Item {
	from := s.Items
	to := slices.Grow(s.spare[:0], len(from))[:len(from)]
	var varying uint64
	for _, item := range from {
		varying |= item.Key ^ from[0].Key
	}
	for shift := 0; varying>>shift != 0; shift += 8 {
		for varying>>shift&1 == 0 {
			shift++
		}
		var next [256]int32
		for _, item := range from {
			next[byte(item.Key>>shift)]++
		}
		start := int32(0)
		for digit, count := range next {
			next[digit], start = start, start+count
		}
		for _, item := range from {
			digit := byte(item.Key >> shift)
			to[next[digit]] = item
			next[digit]++
		}
		from, to = to, from
	}
	s.Items, s.spare = from, to
	return from
}
