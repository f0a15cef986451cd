package component

import (
	"bytes"
	"context"

	"github.com/gdsembed/gdsembed/internal/codec"
	"github.com/gdsembed/gdsembed/internal/seq"
	"github.com/gdsembed/gdsembed/internal/sketch"
	"github.com/gdsembed/gdsembed/internal/store/damage"
	"github.com/gdsembed/gdsembed/internal/store/segment"
	"github.com/gdsembed/gdsembed/internal/store/stack"
)

// SketchInput reads documents for a sketch, a batch at a time.
type SketchInput struct {
	Ctx        context.Context
	Codec      *codec.Codec
	Workers    int                                            // 0 for all
	NewMatcher func(*sketch.Codebook) (sketch.Matcher, error) // nil for the host
	// donor, if set, has the documents under the same centroids. Its entries are copied, unless they
	// are damaged.
	donor     *stack.Stack
	residuals bool // whether those entries need residuals
}

// Batches groups the records that walk visits.
func (in SketchInput) Batches(walk func(visit func(stack.StoredRecord) error) error) sketch.Batches {
	const documentValues = 64 // so that empty documents fill a batch too
	return sketch.Batches{Workers: in.Workers, NewMatcher: in.NewMatcher, All: seq.From(func(yield func(sketch.Batch) error) error {
		var records []stack.StoredRecord
		values := 0
		flush := func() error {
			batch := records
			records, values = nil, 0
			return yield(func() ([]sketch.Document, error) { return in.read(batch) })
		}
		err := walk(func(r stack.StoredRecord) error {
			records = append(records, r)
			values += documentValues + in.Codec.CLS + r.Place.Count()*in.Codec.Width // a tombstone has no tokens
			if values < sketch.BatchValues {
				return nil
			}
			return flush()
		})
		if err != nil || len(records) == 0 {
			return err
		}
		return flush()
	})}
}

func (in SketchInput) read(records []stack.StoredRecord) ([]sketch.Document, error) {
	documents := make([]sketch.Document, len(records))
	f := segment.Fetcher{Meter: &segment.Meter{Ctx: in.Ctx}}
	for i, r := range records {
		if r.Place == segment.Tombstone {
			continue
		}
		id := int64(r.Key)
		if documents[i].Entry = SketchEntry(in.donor, id, in.residuals); documents[i].Entry != nil {
			continue
		}
		err := f.Add(r.Data, r.Place.Offset(), in.Codec.RecordBytes(r.Place.Count()), func(data []byte, readErr error) error {
			if err := r.Data.Verify(data, r.Checksum, readErr); err != nil {
				return damage.WithRepairAdvice(id, "", err)
			}
			doc := segment.DecodeRecord(in.Codec, id, "", bytes.Clone(data))
			documents[i].CLS, documents[i].BOW = doc.CLS, doc.BOW
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return documents, f.Flush()
}
