package store

import (
	"bytes"
	"context"

	"github.com/gdsembed/gdsembed/internal/codec"
	"github.com/gdsembed/gdsembed/internal/seq"
	"github.com/gdsembed/gdsembed/internal/sketch"
)

// sketchInput reads documents for a sketch, a batch at a time.
type sketchInput struct {
	ctx        context.Context
	codec      *codec.Codec
	workers    int                                            // 0 for all
	newMatcher func(*sketch.Codebook) (sketch.Matcher, error) // nil for the host
	// donor, if set, has the documents under the same centroids. Its entries are copied, unless they
	// are damaged.
	donor *Stack
}

// batches groups the records that walk visits.
func (in sketchInput) batches(walk func(visit func(storedRecord) error) error) sketch.Batches {
	const documentValues = 64 // so that empty documents fill a batch too
	return sketch.Batches{Workers: in.workers, NewMatcher: in.newMatcher, All: seq.From(func(yield func(sketch.Batch) error) error {
		var records []storedRecord
		values := 0
		flush := func() error {
			batch := records
			records, values = nil, 0
			return yield(func() ([]sketch.Document, error) { return in.read(batch) })
		}
		err := walk(func(r storedRecord) error {
			records = append(records, r)
			values += documentValues + in.codec.CLS + r.place.count()*in.codec.Width // a tombstone has no tokens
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

func (in sketchInput) read(records []storedRecord) ([]sketch.Document, error) {
	documents := make([]sketch.Document, len(records))
	f := fetcher{meter: &meter{ctx: in.ctx}}
	for i, r := range records {
		if r.place == tombstone {
			continue
		}
		id := int64(r.key)
		if documents[i].Entry = sketchEntry(in.donor, id); documents[i].Entry != nil {
			continue
		}
		err := f.add(r.data, r.place.offset(), in.codec.RecordBytes(r.place.count()), func(data []byte, readErr error) error {
			if err := r.data.verify(data, r.checksum, readErr); err != nil {
				return repairAdvice(id, "", err)
			}
			doc := decodeRecord(in.codec, id, "", bytes.Clone(data))
			documents[i].CLS, documents[i].BOW = doc.CLS, doc.BOW
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return documents, f.flush()
}
