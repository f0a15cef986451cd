package metafile

import (
	"bufio"
	"bytes"
	"cmp"
	"container/heap"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"slices"

	"github.com/gdsembed/gdsembed/internal/store/spill"
	"github.com/gdsembed/gdsembed/internal/view"
)

// run reads the sorted terms of one batch.
type run struct {
	source   *bufio.Reader
	number   int
	term     []byte
	arrivals int // of term, which are next in source
}

// advance reads the next term, or returns io.EOF.
func (r *run) advance() error {
	length, err := r.source.ReadByte()
	if err != nil {
		return err
	}
	head, err := r.source.Peek(int(length) + 4)
	if err != nil {
		return err
	}
	r.term, r.arrivals = append(r.term[:0], head[:length]...), int(binary.LittleEndian.Uint32(head[length:]))
	_, err = r.source.Discard(len(head))
	return err
}

// runHeap has the run with the least term first. Of equal terms, the earlier batch's comes first.
type runHeap []*run

func (h runHeap) Len() int      { return len(h) }
func (h runHeap) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h runHeap) Less(i, j int) bool {
	order := bytes.Compare(h[i].term, h[j].term)
	return order < 0 || order == 0 && h[i].number < h[j].number
}
func (h *runHeap) Push(r any) { *h = append(*h, r.(*run)) }
func (h *runHeap) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}

func (b *Builder) openRuns() (runs runHeap, err error) {
	const leastBuffer, mostBuffer, allBuffers = 512, 64 << 10, 16 << 20
	size, start := min(max(allBuffers/len(b.runEnds), leastBuffer), mostBuffer), 0
	for number, end := range b.runEnds {
		source, err := b.runs.Section(start, end)
		if err != nil {
			return nil, err
		}
		if r := (&run{source: bufio.NewReaderSize(source, min(size, end-start)), number: number}); start < end {
			if err := r.advance(); err != nil {
				return nil, err
			}
			heap.Push(&runs, r)
		}
		start = end
	}
	return runs, nil
}

// writeIndex merges the batches' runs into the postings, and writes the sections that follow the postings.
func (b *Builder) writeIndex(ctx context.Context, out *output, rows int, rowOf *spill.List[uint32]) error {
	rowAt, rowsErr := rowOf.Slice()
	runs, err := b.openRuns()
	if err = cmp.Or(err, rowsErr); err != nil {
		return err
	}
	w := &indexWriter{out: out, rowOf: rowAt, chunk: chunkPostings(rows), termBitmap: make([]uint64, Words(rows))}
	for i := range w.later {
		w.later[i].Scratch = b.scratch
		defer w.later[i].Close()
	}
	for level := range w.bitmaps {
		w.bitmaps[level] = make([]uint64, Words(rows))
	}
	for len(runs) > 0 {
		if err := cmp.Or(w.take(runs[0]), ctx.Err()); err != nil {
			return err
		}
		switch err := runs[0].advance(); {
		case errors.Is(err, io.EOF):
			heap.Pop(&runs)
		case err != nil:
			return err
		default:
			heap.Fix(&runs, 0)
		}
	}
	err = cmp.Or(w.endTerm(), out.endSection())
	for i := 0; i < len(w.later) && err == nil; i++ {
		err = out.copySection(ctx, &w.later[i])
	}
	return err
}

// indexWriter writes the postings as they come, and keeps the later sections in temporary files.
type indexWriter struct {
	out   *output
	rowOf []uint32
	later [sections - termsSection]spill.List[byte]

	term, previous []byte
	terms          int
	first, next    int64 // the current term's postings
	buffer         []byte

	chunk   int64
	bitmaps [levels][]uint64
	// The current term's rows are in termRows until they fill a chunk, and from then on in termBitmap.
	termRows   []uint32
	termBitmap []uint64
}

func (w *indexWriter) add(section int, data []byte) error {
	return w.later[section-termsSection].Add(data...)
}

// take adds the postings of a run's current term.
func (w *indexWriter) take(r *run) error {
	if !bytes.Equal(r.term, w.term) {
		if err := w.endTerm(); err != nil {
			return err
		}
		w.term = append(w.term[:0], r.term...)
	}
	var buffer []uint32
	for left := r.arrivals; left > 0; left -= len(buffer) {
		// A piece never crosses the end of a chunk.
		w.buffer = slices.Grow(w.buffer[:0], pageBytes)[:pageBytes]
		buffer = view.As[uint32](w.buffer)[:min(left, pageBytes/4, int(w.chunk-w.next%w.chunk))]
		if _, err := io.ReadFull(r.source, view.Bytes(buffer)); err != nil {
			return err
		}
		for i, arrival := range buffer {
			buffer[i] = w.rowOf[arrival]
		}
		setBits(w.bitmaps[0], buffer)
		w.next, w.termRows = w.next+int64(len(buffer)), append(w.termRows, buffer...)
		if w.isFrequent() {
			setBits(w.termBitmap, w.termRows)
			w.termRows = w.termRows[:0]
		}
		if err := cmp.Or(w.out.write(view.Bytes(buffer)), w.endChunks()); err != nil {
			return err
		}
	}
	return nil
}

func (w *indexWriter) isFrequent() bool { return w.next-w.first >= w.chunk }

// endChunks writes each bitmap that the last posting has completed.
func (w *indexWriter) endChunks() error {
	for level, size := 0, w.chunk; level < levels && w.next%size == 0; level, size = level+1, size*fanOut {
		if err := w.add(bitmapsSection+level, view.Bytes(w.bitmaps[level])); err != nil {
			return err
		}
		if level+1 < levels {
			union(w.bitmaps[level+1], w.bitmaps[level])
		}
		clear(w.bitmaps[level])
	}
	return nil
}

// endTerm writes the current term, if there is one.
func (w *indexWriter) endTerm() error {
	if w.first == w.next {
		return nil
	}
	if w.termRows = w.termRows[:0]; w.isFrequent() {
		err := cmp.Or(w.add(frequentSection, view.Bytes([]postingRange{{w.first, w.next}})), w.add(frequentBitmapsSection, view.Bytes(w.termBitmap)))
		if err != nil {
			return err
		}
		clear(w.termBitmap)
	}
	shared := 0
	if w.terms%groupTerms == 0 {
		if err := w.add(groupsSection, view.Bytes([]group{{int64(w.later[0].Length), w.first}})); err != nil {
			return err
		}
		w.previous = w.previous[:0]
	}
	for shared < min(len(w.term), len(w.previous)) && w.term[shared] == w.previous[shared] {
		shared++
	}
	w.buffer = append(append(w.buffer[:0], byte(shared), byte(len(w.term)-shared)), w.term[shared:]...)
	w.buffer = binary.AppendUvarint(w.buffer, uint64(w.next-w.first))
	w.terms, w.first, w.term, w.previous = w.terms+1, w.next, w.previous, w.term
	return w.add(termsSection, w.buffer)
}
