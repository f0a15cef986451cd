package metafile

import (
	"slices"
	"sync"
)

// These bitmaps are plain words, because they may lie in a mapped file.

var spareBitmaps = sync.Pool{New: func() any { return new([]uint64) }}

// WithBitmap lends use a clear bitmap for a number of rows.
func WithBitmap(rows int, use func(bitmap []uint64) error) error {
	spare := spareBitmaps.Get().(*[]uint64)
	defer spareBitmaps.Put(spare)
	*spare = slices.Grow((*spare)[:0], Words(rows))[:Words(rows)]
	clear(*spare)
	return use(*spare)
}

// setBits reports false if it meets a row beyond the bitmap.
func setBits(bitmap []uint64, rows []uint32) bool {
	for _, row := range rows {
		word := int(row / 64)
		if word >= len(bitmap) {
			return false
		}
		bitmap[word] |= 1 << (row % 64)
	}
	return true
}

// union adds four bitmaps in each pass, which is about twice as fast as adding them one by one.
func union(into []uint64, others ...[]uint64) {
	for four := range slices.Chunk(others, 4) {
		last := len(four) - 1
		a, b, c, d := four[0][:len(into)], four[min(1, last)][:len(into)], four[min(2, last)][:len(into)], four[last][:len(into)]
		for i := range into {
			into[i] |= a[i] | b[i] | c[i] | d[i]
		}
	}
}

func intersect(into, other []uint64) {
	for i, word := range other[:len(into)] {
		into[i] &= word
	}
}

func invert(bitmap []uint64) {
	for i := range bitmap {
		bitmap[i] = ^bitmap[i]
	}
}
