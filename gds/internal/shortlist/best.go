package shortlist

import (
	"math"
	"slices"
	"sync"
)

// A key is the leading bits of a score, and then the complement of a document's ordinal: its position
// in all of a snapshot's segments together. So a greater key is better, and of equals the earlier wins.
const (
	ordinalBits = 36
	ordinalMask = 1<<ordinalBits - 1
)

func keyOf(score float32, ordinal int) uint64 {
	bits := math.Float32bits(score)
	bits ^= uint32(int32(bits)>>31) | 1<<31 // now they sort as the scores do
	return uint64(bits)<<32&^ordinalMask | ^uint64(ordinal)&ordinalMask
}

func ordinalOf(key uint64) int { return int(^key & ordinalMask) }

// lowestScore returns a score that no score with a greater key is below.
func lowestScore(key uint64) float32 {
	bits := uint32(key &^ ordinalMask >> 32)
	if key == 0 {
		return float32(math.Inf(-1))
	}
	return math.Float32frombits(bits ^ (^uint32(int32(bits)>>31) | 1<<31))
}

// best keeps the greatest of the keys that it is given. They are distinct.
type best struct {
	count int
	keys  []uint64
	floor uint64 // no key up to it is among the greatest
}

// newBest returns one that has all the memory it needs for so many offers.
func newBest(count, offers int) *best {
	return &best{count: count, keys: make([]uint64, 0, min(2*count, offers))}
}

func (b *best) add(key uint64) {
	if key <= b.floor {
		return
	}
	b.keys = append(b.keys, key)
	if len(b.keys) >= 2*b.count {
		b.trim()
	}
}

// trim leaves only the greatest keys, in no order. It is a quickselect.
func (b *best) trim() []uint64 {
	if len(b.keys) <= b.count {
		return b.keys
	}
	for low, high := 0, len(b.keys); ; {
		switch place := low + partition(b.keys[low:high]); {
		case place < b.count:
			low = place + 1
		case place > b.count:
			high = place
		default:
			b.floor, b.keys = b.keys[place], b.keys[:place]
			return b.keys
		}
	}
}

// partition moves a key to its place in descending order, with the greater ones before it, and
// returns that place. It has no branch that depends on the keys.
func partition(keys []uint64) int {
	last := len(keys) - 1
	chosen := int(keys[last] * 0x9e3779b97f4a7c15 >> 33 % uint64(len(keys))) // no order of the keys is slow
	keys[chosen], keys[last] = keys[last], keys[chosen]
	pivot, place := keys[last], 0
	for i, key := range keys[:last] {
		keys[i], keys[place] = keys[place], key
		var greater int
		if key > pivot {
			greater = 1
		}
		place += greater
	}
	keys[place], keys[last] = pivot, keys[place]
	return place
}

// sharedBest is a best that pieces of work fill at once, each through a best of its own.
type sharedBest struct {
	keysMu sync.Mutex
	best
}

var pieceBests = sync.Pool{New: func() any { return new(best) }}

// fill runs one piece.
func (s *sharedBest) fill(piece func(*best) error) error {
	own := pieceBests.Get().(*best)
	defer pieceBests.Put(own)
	s.keysMu.Lock()
	*own = best{s.count, own.keys[:0], s.floor}
	s.keysMu.Unlock()
	err := piece(own)
	s.keysMu.Lock()
	defer s.keysMu.Unlock()
	s.floor = max(s.floor, own.floor)
	for _, key := range own.keys {
		s.add(key)
	}
	return err
}

// ordinals returns those of the greatest keys, in ascending order.
func (b *best) ordinals() []int {
	keys := b.trim()
	ordinals := make([]int, len(keys))
	for i, key := range keys {
		ordinals[i] = ordinalOf(key)
	}
	slices.Sort(ordinals)
	return ordinals
}
