package fetch

import (
	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/parse"
)

// rowsStride is how many documents lie between those whose first row is kept. Adding up the lengths
// between them is cheaper than a row number for each of millions of documents.
const rowsStride = 8

// Rows places documents in a BOW matrix, packed or padded.
type Rows struct {
	Lengths []int32
	PadTo   int   // 0 for packed
	Total   int64 // rows in the matrix
	tokens  int64
	starts  []int64
}

// NewRows lays out documents of these lengths, none of which is longer than a PadTo that is not 0.
func NewRows(lengths []int32, padTo int) Rows {
	r := Rows{Lengths: lengths, PadTo: padTo, starts: make([]int64, len(lengths)/rowsStride+1)}
	for doc, tokens := range lengths {
		if doc%rowsStride == 0 {
			r.starts[doc/rowsStride] = r.tokens
		}
		r.tokens += int64(tokens)
	}
	r.Total = max(r.tokens, int64(len(lengths))*int64(padTo))
	return r
}

// Start is a document's first row.
func (r *Rows) Start(doc int) int64 {
	if r.PadTo > 0 {
		return int64(doc) * int64(r.PadTo)
	}
	start := r.starts[doc/rowsStride]
	for _, tokens := range r.Lengths[doc-doc%rowsStride : doc] {
		start += int64(tokens)
	}
	return start
}

// Bytes returns the sizes of the CLS and the BOW matrix, for values of so many bytes.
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
