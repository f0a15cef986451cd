package fetch

import (
	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/parse"
)

// longStrideBits makes a list of more than a Window keep the first row of only every eighth document. Adding
// up the lengths in between is cheaper than a row number for each of millions of documents.
const longStrideBits = 3

// Rows places documents in a BOW matrix, packed or padded.
type Rows struct {
	Lengths []int32
	PadTo   int   // 0 for packed
	Total   int64 // rows in the matrix

	tokens     int64
	starts     []int64 // the first row of each document whose position is a multiple of the stride
	strideBits uint8
}

// NewRows lays out documents with the given token counts. Unless padTo is 0, no count may exceed it.
func NewRows(lengths []int32, padTo int) Rows {
	var strideBits uint8
	if len(lengths) > Window {
		strideBits = longStrideBits
	}
	starts, total := make([]int64, len(lengths)>>strideBits+1), int64(0)
	for doc, tokens := range lengths {
		if doc&(1<<strideBits-1) == 0 {
			starts[doc>>strideBits] = total
		}
		total += int64(tokens)
	}
	return Rows{lengths, padTo, max(total, int64(len(lengths))*int64(padTo)), total, starts, strideBits}
}

// Start is a document's first row.
func (r *Rows) Start(doc int) int64 {
	if r.PadTo > 0 {
		return int64(doc) * int64(r.PadTo)
	}
	kept := doc >> r.strideBits
	start := r.starts[kept]
	for before := kept << r.strideBits; before < doc; before++ {
		start += int64(r.Lengths[before])
	}
	return start
}

// Bytes returns the sizes of the CLS and the BOW matrix, when each value takes valueBytes.
func (r *Rows) Bytes(shape index.Shape, valueBytes int64) (cls, bow int64) {
	return int64(len(r.Lengths)) * int64(shape.CLS) * valueBytes, r.Total * int64(shape.BOW) * valueBytes
}

// Matrices is the sink that splits documents into a CLS and a BOW matrix of fp16.
type Matrices struct {
	oneUse
	CLS, BOW device.Buffer
	Rows     Rows
}

// Weight implements Sink. Padding is written too, so it counts as the mean document's share.
func (m *Matrices) Weight() int64 { return max(m.Rows.Total/max(m.Rows.tokens, 1), 1) }

// Take implements Sink.
func (m *Matrices) Take(w *Workspace, p *Piece) error { return p.Verify(w, m) }

func (m *Matrices) place(job *parse.Job, p *Piece) {
	job.CLS, job.BOW, job.PadTo = m.CLS, m.BOW, m.Rows.PadTo
	for i, r := range p.records {
		doc := p.doc(r)
		job.Records[i].CLSRow, job.Records[i].BOWRow = int64(doc), m.Rows.Start(doc)
	}
}
