package store

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math/rand/v2"

	"github.com/gdsembed/gdsembed/internal/sketch"
)

// Damage to a sketch fails only searches, since the records do not need it.
const sketchAdvice = "; no document is affected: build the sketch again"

// centroidFiles belong to the whole store. Only a build of the sketch writes them.
var centroidFiles = Component{
	Name: centroidsComponent, FromCentroids: true, Advice: sketchAdvice, Copy: copyIfPresent,
	Verify: func(v *verifier, _ int, f *openFile) error { return v.View(func() error { return checkCentroids(f) }) },
}

// sketchFiles give each document's centroids. A file's Check is the salt that starts every CRC in
// it, so that no other file can pass for it.
var sketchFiles = Component{
	Name: sketchComponent, FromCentroids: true, Advice: sketchAdvice, Copy: copyIfPresent, Verify: verifySketch,
	Write: unlessEmpty(func(ctx context.Context, j *job) error { return sketchNewSegment(ctx, j, nil) }),
	Merge: unlessEmpty(func(ctx context.Context, j *job) error { return sketchNewSegment(ctx, j, j.source) }),
}

// copyIfPresent leaves a missing file out: the records are whole without it, and worth a copy.
func copyIfPresent(c *copier, f *openFile) (fileMeta, error) {
	if f.checkPresent() != nil {
		return f.fileMeta, nil
	}
	return c.copyMapped(f)
}

// sketchNewSegment writes a job's sketch, if the store has one. donor is set in a merge.
func sketchNewSegment(ctx context.Context, j *job, donor *Stack) error {
	m, b := j.manifest, j.builder
	if m.Sketch == nil {
		return nil
	}
	book, err := codebookOf(j.source)
	if err != nil { // searches fail until the sketch is built again, but writes do not
		if donor == nil {
			j.warn(fmt.Errorf("the new documents were left out of the sketch: %w", err))
		}
		return nil
	}
	in := sketchInput{ctx: ctx, codec: m.Encoding.codec(m.Shape), donor: donor}
	documents := in.batches(func(visit func(storedRecord) error) error {
		return b.each(ctx, func(e entry) error { return visit(storedRecord{entry: e, data: b.records}) })
	})
	fit, err := writeSketch(ctx, &b.output, b.meta.Number, m.Sketch.Number, book, documents, func(int64) {})
	if err == nil && donor == nil {
		m.Sketch.Added.add(int64(b.documents), fit.Tokens, fit.Distances)
	}
	return err
}

// writeSketch writes the files that one segment gets from a sketch's centroids. Commits, merges and
// builds all call it.
func writeSketch(ctx context.Context, out *output, segmentNumber, sketchNumber uint64, book *sketch.Codebook, documents sketch.Batches, progress func(done int64)) (fit sketch.Fit, err error) {
	err = out.addFile(sketchComponent, []uint64{segmentNumber, sketchNumber}, func(w io.Writer) (salt uint32, err error) {
		salt = rand.Uint32()
		fit, err = book.WriteFile(ctx, w, salt, documents, progress)
		return salt, err
	})
	return fit, err
}

// verifySketch reads the file anew, whatever searches have found.
func verifySketch(v *verifier, segment int, f *openFile) error {
	var file *sketch.File
	err := v.View(func() (err error) {
		file, err = parseSketch(f, v.segments[segment])
		return err
	})
	for i := 0; err == nil && i < len(file.Blocks); i++ {
		err = cmp.Or(v.View(file.Blocks[i].Verify), v.meter.ctx.Err())
	}
	return err
}
