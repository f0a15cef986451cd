package component

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math/rand/v2"

	"github.com/gdsembed/gdsembed/internal/sketch"
	"github.com/gdsembed/gdsembed/internal/store/manifest"
	"github.com/gdsembed/gdsembed/internal/store/segment"
	"github.com/gdsembed/gdsembed/internal/store/stack"
)

// centroidFiles belong to the whole store. Only a build of the sketch writes them.
var centroidFiles = Component{
	Name: manifest.CentroidsComponent, FromCentroids: true, Advice: sketchAdvice, Copy: copyIfPresent,
	Verify: func(v *Verifier, _ int, f *segment.File) error {
		return v.View(func() error { return checkCentroids(f) })
	},
}

// sketchFiles give each document's centroids. A file's Check is the salt that starts every CRC in
// it, so that no other file can pass for it.
var sketchFiles = Component{
	Name: manifest.SketchComponent, FromCentroids: true, Advice: sketchAdvice, Copy: copyIfPresent, Verify: verifySketch,
	Write: unlessEmpty(func(ctx context.Context, j *Job) error { return sketchNewSegment(ctx, j, nil) }),
	Merge: unlessEmpty(func(ctx context.Context, j *Job) error { return sketchNewSegment(ctx, j, j.Source) }),
}

// copyIfPresent leaves a missing file out: the records are whole without it, and worth a copy.
func copyIfPresent(c *copier, f *segment.File) (manifest.File, error) {
	if f.CheckPresent() != nil {
		return f.File, nil
	}
	return c.copyMapped(f)
}

// sketchNewSegment writes a job's sketch, if the store has one. donor is set in a merge.
func sketchNewSegment(ctx context.Context, j *Job, donor *stack.Stack) error {
	m, b := j.Manifest, j.Builder
	if m.Sketch == nil {
		return nil
	}
	book, err := Codebook(j.Source)
	if err != nil { // searches fail until the sketch is built again, but writes do not
		if donor == nil {
			j.Warn(fmt.Errorf("the new documents were left out of the sketch: %w", err))
		}
		return nil
	}
	in := SketchInput{Ctx: ctx, Codec: m.Encoding.Codec(m.Shape), donor: donor}
	documents := in.Batches(func(visit func(stack.StoredRecord) error) error {
		return b.Each(ctx, func(e segment.Entry) error { return visit(stack.StoredRecord{Entry: e, Data: b.Records}) })
	})
	fit, err := WriteSketch(ctx, &b.Output, b.Meta.Number, m.Sketch.Number, book, documents, func(int64) {})
	if err == nil && donor == nil {
		m.Sketch.Added.Add(int64(b.Documents), fit.Tokens, fit.Distances)
	}
	return err
}

// WriteSketch writes the files that one segment gets from a sketch's centroids. Commits, merges and
// builds all call it.
func WriteSketch(ctx context.Context, out *segment.Output, segmentNumber, sketchNumber uint64, book *sketch.Codebook, documents sketch.Batches, progress func(done int64)) (fit sketch.Fit, err error) {
	err = out.AddFile(manifest.SketchComponent, []uint64{segmentNumber, sketchNumber}, func(w io.Writer) (salt uint32, err error) {
		salt = rand.Uint32()
		fit, err = book.WriteFile(ctx, w, salt, documents, progress)
		return salt, err
	})
	return fit, err
}

// verifySketch reads the file anew, whatever searches have found.
func verifySketch(v *Verifier, seg int, f *segment.File) error {
	var file *sketch.File
	err := v.View(func() (err error) {
		file, err = parseSketch(f, v.Segments[seg])
		return err
	})
	for i := 0; err == nil && i < len(file.Blocks); i++ {
		err = cmp.Or(v.View(file.Blocks[i].Verify), v.meter.Ctx.Err())
	}
	return err
}
