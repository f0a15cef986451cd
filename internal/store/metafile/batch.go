package metafile

import (
	"bytes"
	"encoding/binary"
	"slices"
	"strings"

	"github.com/gdsembed/gdsembed/internal/metadata"
	"github.com/gdsembed/gdsembed/internal/view"
	"github.com/klauspost/compress/s2"
)

// entry is an object that waits for its row to be known.
type entry struct {
	id      int64
	place   uint64
	arrival uint32 // how many objects were added before it
}

// batch holds the objects that one goroutine compresses and indexes.
type batch struct {
	objects []byte // each ends in a newline, which compact JSON cannot contain
	entries []entry

	done   chan struct{}
	blocks []byte // the entries' places count from its start
	// run lists the batch's terms in order. Each has its length (1 byte), its bytes, its number of objects (4), and
	// the arrival of each of those objects (4).
	run []byte
}

func (b *batch) process() {
	b.compress()
	b.index()
}

func (b *batch) compress() {
	var block []byte
	b.blocks = slices.Grow(b.blocks, len(b.objects))
	start, end, position, next := 0, 0, 0, 0
	for object := range bytes.Lines(b.objects) {
		b.entries[next].place = uint64(len(b.blocks))<<16 | uint64(position)
		end, position, next = end+len(object), position+1, next+1
		if end-start < blockBytes && end < len(b.objects) {
			continue
		}
		block = s2.Encode(block[:cap(block)], b.objects[start:end])
		b.blocks = append(binary.LittleEndian.AppendUint32(b.blocks, uint32(len(block))), block...)
		start, position = end, 0
	}
}

// occurrences are the objects of a batch that have a term.
type occurrences struct {
	term     string
	arrivals []uint32
}

func (b *batch) index() {
	var walker metadata.Walker
	found := make([]occurrences, 0, 2*len(b.entries))
	known, next := make(map[string]int, cap(found)), 0
	for object := range bytes.Lines(b.objects) {
		arrival := b.entries[next].arrival
		next++
		walker.Terms(object, func(term, _ []byte) {
			i, seen := known[string(term)]
			if !seen {
				i, found = len(found), append(found, occurrences{term: string(term)})
				known[found[i].term] = i
			}
			if list := found[i].arrivals; !seen || list[len(list)-1] != arrival {
				found[i].arrivals = append(list, arrival)
			}
		})
	}
	slices.SortFunc(found, func(a, b occurrences) int { return strings.Compare(a.term, b.term) })
	b.run = slices.Grow(b.run, len(b.objects)/2)
	for _, o := range found {
		b.run = append(append(b.run, byte(len(o.term))), o.term...)
		b.run = append(binary.LittleEndian.AppendUint32(b.run, uint32(len(o.arrivals))), view.Bytes(o.arrivals)...)
	}
}
