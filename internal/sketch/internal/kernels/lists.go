package kernels

import "encoding/binary"

// Stretch is how many consecutive documents have their gains raised at a time. Their rows fit the L2 cache.
const Stretch = 1 << 13

// Gains has a row for each document of a stretch.
type Gains [Stretch][Lanes]uint8

// List is a centroid's documents, as ascending 16-bit numbers.
type List struct {
	Entries []byte
	Taken   int          // how many bytes of them Raise has taken
	Scores  [Lanes]uint8 // the centroid's
}

func raise(rows *Gains, lists []List, floors *[Lanes]uint8, end int) {
	for i := range lists {
		for list := &lists[i]; list.Taken+2 <= len(list.Entries); list.Taken += 2 {
			doc := int(binary.LittleEndian.Uint16(list.Entries[list.Taken:]))
			if doc >= end {
				break
			}
			row := &rows[doc%Stretch]
			for lane, floor := range floors {
				row[lane] = max(row[lane], max(list.Scores[lane], floor)-floor)
			}
		}
	}
}

func drain(sums []uint32, rows *Gains) {
	for i := range sums {
		for _, gain := range &rows[i] {
			sums[i] += uint32(gain)
		}
	}
	clear(rows[:len(sums)])
}
