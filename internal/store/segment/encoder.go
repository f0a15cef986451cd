package segment

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/codec"
	"github.com/gdsembed/gdsembed/internal/cpus"
	"github.com/gdsembed/gdsembed/internal/store/loss"
	"github.com/gdsembed/gdsembed/internal/store/manifest"
	"github.com/gdsembed/gdsembed/internal/view"
	"github.com/x448/float16"
)

const (
	// batchBytes is how much is held back, to be encoded on all processors at once. A store's first
	// batch also gives it its centre.
	batchBytes = 8 << 20
	// PoorRecall is the measured recall below which a commit warns.
	PoorRecall = 0.7
)

// Encoder turns documents into a new segment's records. For an encoding that has no centre or measured
// recall yet, it also finds the centre and the recall, and sets them in the encoding.
type Encoder struct {
	output   *Builder
	shape    base.Shape
	encoding *manifest.EncodingInfo // nil for fp16
	codec    *codec.Codec

	held      []base.Document
	heldBytes int
	sample    *loss.Sample // nil if the recall is known
}

// NewEncoder returns an encoder that writes into output, for the store that m describes.
func NewEncoder(output *Builder, m manifest.Manifest) *Encoder {
	e := &Encoder{output: output, shape: m.Shape, encoding: m.Encoding, codec: m.Encoding.Codec(m.Shape)}
	if e.encoding != nil && e.encoding.Recall == 0 {
		e.sample = loss.NewSample(m.Shape.BOW)
	}
	return e
}

// Put writes a document, now or by the next Flush, and keeps no reference to it.
func (e *Encoder) Put(doc base.Document) error {
	if e.sample != nil {
		e.sample.Offer(doc.BOW)
	}
	if e.encoding == nil {
		return e.write(doc, view.Bytes(doc.BOW))
	}
	doc.CLS, doc.BOW = slices.Clone(doc.CLS), slices.Clone(doc.BOW)
	e.held = append(e.held, doc)
	e.heldBytes += e.shape.RecordBytes(e.shape.Tokens(doc)) + len(doc.Name) + view.Size[base.Document]()
	if e.heldBytes < batchBytes {
		return nil
	}
	return e.flush()
}

func (e *Encoder) write(doc base.Document, stored []byte) error {
	tokens := e.shape.Tokens(doc)
	return e.output.Put(doc.ID, doc.Name, tokens, e.codec.RecordBytes(tokens), func(record []byte) {
		clsBytes := copy(record, view.Bytes(doc.CLS))
		copy(record[clsBytes:], stored)
	})
}

// flush writes the documents that are held.
func (e *Encoder) flush() error {
	if len(e.held) == 0 {
		return nil
	}
	if e.encoding.Centre == nil {
		e.findCentre()
	}
	for i, stored := range e.encodeHeld() {
		if err := e.write(e.held[i], stored); err != nil {
			return err
		}
	}
	e.held, e.heldBytes = nil, 0
	return nil
}

// findCentre takes the centre from the documents that are held, if they have any tokens.
func (e *Encoder) findCentre() {
	var tokens []float16.Float16
	for _, doc := range e.held {
		tokens = append(tokens, doc.BOW...)
	}
	if len(tokens) > 0 {
		e.encoding.Centre = view.Bytes(codec.Mean(tokens, e.shape.BOW))
		e.codec = e.encoding.Codec(e.shape)
	}
}

// encodeHeld returns the stored tokens of each document that is held.
func (e *Encoder) encodeHeld() [][]byte {
	stored, workers := make([][]byte, len(e.held)), min(cpus.Available(), len(e.held))
	var group sync.WaitGroup
	for worker := range workers {
		group.Go(func() {
			var scratch codec.Scratch
			for i := worker; i < len(e.held); i += workers {
				stored[i] = make([]byte, e.shape.Tokens(e.held[i])*e.codec.TokenBytes())
				e.codec.Encode(stored[i], e.held[i].BOW, &scratch)
			}
		})
	}
	group.Wait()
	return stored
}

// Finish writes what is held, and measures the recall if that is still to do.
func (e *Encoder) Finish(ctx context.Context) (err error) {
	if err := e.flush(); err != nil || e.sample == nil {
		return err
	}
	e.encoding.Recall, err = e.sample.Recall(ctx, e.codec)
	return err
}

// Warning returns an error if Finish has just measured a poor recall.
func (e *Encoder) Warning() error {
	if e.sample == nil {
		return nil
	}
	return PoorRecallWarning(e.encoding)
}

// PoorRecallWarning returns ErrPoorRecall if an encoding has been measured and suits the vectors badly.
func PoorRecallWarning(e *manifest.EncodingInfo) error {
	if e == nil || e.Recall == 0 || e.Recall >= PoorRecall {
		return nil
	}
	return fmt.Errorf("%w: %s keeps only %.0f%% of the fp16 top 10 on a sample of these vectors; a larger encoding would keep more",
		base.ErrPoorRecall, e.Name, 100*e.Recall)
}
