package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"

	"github.com/gdsembed/gdsembed/internal/seq"
	"github.com/gdsembed/gdsembed/internal/sketch"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

// sketchInput reads documents for a sketch, a batch at a time.
type sketchInput struct {
	ctx        context.Context
	decoder    *Store                                         // only decodes
	workers    int                                            // 0 for all
	newMatcher func(*sketch.Codebook) (sketch.Matcher, error) // nil for the host
	// donor, if set, has the documents under the same centroids. Its entries are copied, unless they
	// are damaged.
	donor *Store
}

// storedRecord is an entry, and the file that it points into.
type storedRecord struct {
	entry
	data *dataFile
}

// batches groups the records that walk visits.
func (in sketchInput) batches(walk func(visit func(storedRecord) error) error) sketch.Batches {
	const documentValues = 64 // so that empty documents fill a batch too
	shape := in.decoder.manifest.Shape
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
			values += documentValues + shape.CLS + r.place.count()*shape.BOW // a tombstone has no tokens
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
		if documents[i].Entry = in.donor.sketchEntry(id); documents[i].Entry != nil {
			continue
		}
		err := f.add(r.data, r.place.offset(), in.decoder.RecordBytes(r.place.count()), func(data []byte, readErr error) error {
			if err := r.data.verify(data, r.checksum, readErr); err != nil {
				return repairAdvice(id, "", err)
			}
			doc := in.decoder.decode(id, "", bytes.Clone(data))
			documents[i].CLS, documents[i].BOW = doc.CLS, doc.BOW
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return documents, f.flush()
}

// sketchEntry returns what the sketch has for a document, or nil if it cannot be had.
func (s *Store) sketchEntry(id int64) (found *sketch.Entry) {
	if s == nil {
		return nil
	}
	var at Location
	var position int
	err := s.View(func() (err error) {
		at, position, err = s.find(id)
		return err
	})
	if err != nil || at.Segment < 0 {
		return nil
	}
	book, bookErr := s.codebook()
	file, fileErr := s.sketchOf(int(at.Segment))
	if errors.Join(bookErr, fileErr) != nil {
		return nil
	}
	err = s.View(func() (err error) {
		found, err = file.Entry(book, position)
		return err
	})
	if err != nil {
		return nil
	}
	return found
}

// writeSketchFile writes a segment's sketch, and returns its salt.
func writeSketchFile(ctx context.Context, dir *vfs.Dir, name string, book *sketch.Codebook, documents sketch.Batches, progress func(done int64)) (salt uint32, fit sketch.Fit, err error) {
	salt = rand.Uint32()
	err = writeFile(dir, name, func(w io.Writer) (err error) {
		fit, err = book.WriteFile(ctx, w, salt, documents, progress)
		return err
	})
	return salt, fit, err
}

// errNoCentroids marks damage to the centroids, for which a segment goes without a sketch. Searches
// fail until the sketch is built again, but writes do not.
var errNoCentroids = errors.New("the new documents were left out of the sketch")

// writeSketch adds the sketch to a finished segment of the store that m describes, if that has one.
// It takes the centroids from base. donor may be nil.
func (b *builder) writeSketch(ctx context.Context, m manifest, base, donor *Store) (fit sketch.Fit, err error) {
	if m.Sketch == nil {
		return fit, nil
	}
	book, err := base.codebook()
	if err != nil {
		return fit, fmt.Errorf("%w: %w", errNoCentroids, err)
	}
	data := &dataFile{path: b.dir.Path(b.meta.dataFile()), file: b.data.file.OS()}
	in := sketchInput{ctx: ctx, decoder: &Store{manifest: m, codec: m.Encoding.codec(m.Shape)}, donor: donor}
	documents := in.batches(func(visit func(storedRecord) error) error {
		return b.entries.each(ctx, func(p pending) error { return visit(storedRecord{p.entry(), data}) })
	})
	b.meta.SketchSalt, fit, err = writeSketchFile(ctx, b.dir, m.Sketch.segmentFile(b.meta)+b.suffix, book, documents, func(int64) {})
	return fit, err
}
