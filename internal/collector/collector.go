// Package collector keeps the best few of many scored things. Every stage of a search, a re-rank, an
// exact scan and a cluster's merge all choose their best documents with it.
package collector

import (
	"math"
	"slices"
	"sync"
)

// Entry is a scored thing. Tie identifies it to the caller, and of two equal scores the lower Tie wins.
type Entry struct {
	Score float32
	Tie   int64
}

// beats returns 1 if e is better than other, and otherwise 0. It compiles to no branch.
func (e Entry) beats(other Entry) int {
	return bit(e.Score > other.Score) | bit(e.Score == other.Score)&bit(e.Tie < other.Tie)
}

func bit(b bool) int {
	if b {
		return 1
	}
	return 0
}

// Compare orders entries best first.
func Compare(a, b Entry) int { return b.beats(a) - a.beats(b) }

// Best collects the best entries. It lets twice as many gather and then drops the worse half, so an
// entry costs a constant time on average. The entries must have distinct Ties.
type Best struct {
	count   int
	entries []Entry
	floor   Entry // an entry must beat it to be among the best
}

// New returns a collector of the best count entries.
func New(count int) *Best {
	b := new(Best)
	b.Reset(count)
	return b
}

// Reset empties the collector, and keeps its memory.
func (b *Best) Reset(count int) {
	*b = Best{count, b.entries[:0], Entry{float32(math.Inf(-1)), math.MaxInt64}}
}

// Floor returns a score that every entry which can still get in reaches.
func (b *Best) Floor() float32 { return b.floor.Score }

// Wants reports whether an entry can still get in. A caller can ask before it does costly checks.
func (b *Best) Wants(score float32, tie int64) bool {
	return score >= b.floor.Score && (score > b.floor.Score || tie < b.floor.Tie)
}

// Add offers an entry.
func (b *Best) Add(score float32, tie int64) {
	if b.Wants(score, tie) {
		b.keep(Entry{score, tie})
	}
}

func (b *Best) keep(e Entry) {
	if len(b.entries) == cap(b.entries) {
		// A search's few thousand entries get their room at once. A larger count may be far more than will ever come.
		const usualCount = 2048
		b.entries = slices.Grow(b.entries, 2*min(b.count, usualCount)+1)
	}
	b.entries = append(b.entries, e)
	if len(b.entries) > 2*b.count {
		b.Entries()
	}
}

// Entries returns the best entries so far, in no order. They are valid until the next Add.
func (b *Best) Entries() []Entry {
	for low, high := 0, len(b.entries); len(b.entries) > b.count; {
		switch place := low + partition(b.entries[low:high]); {
		case place < b.count:
			low = place + 1
		case place > b.count:
			high = place
		default:
			b.floor, b.entries = b.entries[place], b.entries[:place]
		}
	}
	return b.entries
}

// Sorted is Entries, best first.
func (b *Best) Sorted() []Entry {
	slices.SortFunc(b.Entries(), Compare)
	return b.entries
}

// partition moves one entry to its place in the order, with the better entries before it, and returns
// that place.
func partition(entries []Entry) int {
	const scatter = 0x9e3779b97f4a7c15 // so that no usual order of the entries picks bad pivots
	last := len(entries) - 1
	chosen := int(uint64(entries[last].Tie+1) * scatter >> 33 % uint64(len(entries)))
	entries[chosen], entries[last] = entries[last], entries[chosen]
	pivot, place := entries[last], 0
	for i, e := range entries[:last] {
		entries[i], entries[place] = entries[place], e
		place += e.beats(pivot)
	}
	entries[place], entries[last] = pivot, entries[place]
	return place
}

// Shared is a Best that several goroutines fill at once.
type Shared struct {
	bestMu sync.Mutex
	*Best
}

var privateBests = sync.Pool{New: func() any { return new(Best) }}

// Fill gives one piece of work a collector of its own, and afterwards merges that into the shared one.
func (s *Shared) Fill(piece func(*Best) error) error {
	own := privateBests.Get().(*Best)
	defer privateBests.Put(own)
	s.bestMu.Lock()
	*own = Best{s.count, own.entries[:0], s.floor}
	s.bestMu.Unlock()
	err := piece(own)
	s.bestMu.Lock()
	defer s.bestMu.Unlock()
	if own.floor.beats(s.floor) == 1 {
		s.floor = own.floor
	}
	for _, e := range own.entries {
		s.Add(e.Score, e.Tie)
	}
	return err
}
