package component

import (
	"cmp"
	"context"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"slices"

	"github.com/gdsembed/gdsembed/internal/codec"
	"github.com/gdsembed/gdsembed/internal/sketch"
	"github.com/gdsembed/gdsembed/internal/store/damage"
	"github.com/gdsembed/gdsembed/internal/store/manifest"
	"github.com/gdsembed/gdsembed/internal/store/segment"
	"github.com/gdsembed/gdsembed/internal/store/stack"
)

// centroidFiles belong to the whole store. A build of the sketch writes them, and a commit that adds
// centroids writes them again.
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

// residualFiles are written with the sketch's, and have the same salt.
var residualFiles = Component{
	Name: manifest.ResidualsComponent, FromCentroids: true, Advice: sketchAdvice, Copy: copyIfPresent, Verify: verifyResiduals,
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
		if startedEmpty := len(j.Source.Segments) == 0 && j.Source.Manifest.Generation > 0; startedEmpty && donor == nil {
			m.SketchOptions = cmp.Or(m.SketchOptions, new(manifest.SketchOptions))
		}
		return nil
	}
	book, err := Codebook(j.Source)
	if err != nil { // searches fail until the sketch is built again, but writes do not
		if donor == nil {
			j.Warn(fmt.Errorf("the new documents were left out of the sketch: %w", err))
		}
		return nil
	}
	c := m.Encoding.Codec(m.Shape)
	w := SketchWriter{Number: m.Sketch.Number, Book: book, Residuals: m.Sketch.Residuals && GainsFromResiduals(c)}
	in := SketchInput{Ctx: ctx, Codec: c, donor: donor, residuals: w.Residuals}
	documents := in.Batches(func(visit func(stack.StoredRecord) error) error {
		return b.Each(ctx, func(e segment.Entry) error { return visit(stack.StoredRecord{Entry: e, Data: b.Records}) })
	})
	fit, err := w.Write(ctx, &b.Output, b.Meta.Number, documents, func(int64) {})
	if err != nil || donor != nil {
		return err
	}
	if w.Book = book.Extend(&fit); w.Book != nil {
		if err := cmp.Or(b.Remove(manifest.SketchComponent, manifest.ResidualsComponent), replaceCentroids(j, w.Book)); err != nil {
			return err
		}
		fit, err = w.Write(ctx, &b.Output, b.Meta.Number, documents, func(int64) {})
	}
	m.Sketch.Added.Add(int64(b.Documents), fit.Loose, fit.Tokens, fit.Distances)
	return err
}

// replaceCentroids makes a codebook with added centroids the store's.
func replaceCentroids(j *Job, book *sketch.Codebook) error {
	m, out := j.Manifest, &j.Builder.Output
	if err := WriteCentroids(out, book, j.Builder.Meta.Number, m.Sketch.Number); err != nil {
		return err
	}
	last := len(out.Files) - 1
	others := slices.DeleteFunc(slices.Clone(m.Files), func(f manifest.File) bool { return f.Component == manifest.CentroidsComponent })
	m.Files, out.Files, m.Sketch.Centroids = append(others, out.Files[last]), out.Files[:last], book.Centroids()
	return nil
}

// WriteCentroids writes a codebook's file. The numbers are for [manifest.FileName].
func WriteCentroids(out *segment.Output, book *sketch.Codebook, numbers ...uint64) error {
	return out.AddFile(manifest.CentroidsComponent, numbers, func(w io.Writer) (uint32, error) {
		sum := crc32.New(damage.Castagnoli)
		err := book.Write(io.MultiWriter(w, sum))
		return sum.Sum32(), err
	})
}

// GainsFromResiduals reports whether a store's records are much larger than their residuals would be.
func GainsFromResiduals(c *codec.Codec) bool { return c.Width > 0 && c.Bits > 2 }

// SketchWriter writes the files that a segment gets from a sketch's centroids, for commits, merges and builds.
type SketchWriter struct {
	Number    uint64 // of the sketch
	Book      *sketch.Codebook
	Residuals bool
}

// Write writes one segment's files, and calls progress with the number of documents so far.
func (w SketchWriter) Write(ctx context.Context, out *segment.Output, segmentNumber uint64, documents sketch.Batches, progress func(done int64)) (fit sketch.Fit, err error) {
	numbers, files := []uint64{segmentNumber, w.Number}, sketch.Output{Salt: rand.Uint32()}
	fill := func(residuals io.Writer) (_ uint32, err error) {
		files.Residuals = residuals
		fit, err = w.Book.WriteFiles(ctx, files, documents, progress)
		return files.Salt, err
	}
	err = out.AddFile(manifest.SketchComponent, numbers, func(file io.Writer) (uint32, error) {
		if files.Sketch = file; !w.Residuals {
			return fill(nil)
		}
		return files.Salt, out.AddFile(manifest.ResidualsComponent, numbers, fill)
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

func verifyResiduals(v *Verifier, seg int, f *segment.File) error {
	blocks, err := SketchOf(v.Stack, seg)
	if err != nil {
		return nil // the sketch's own file is reported, and the advice mends both
	}
	var residuals *sketch.Residuals
	err = v.View(func() (err error) {
		residuals, err = sketch.ParseResiduals(f.Mapped, f.Check, blocks, f.Damaged)
		return err
	})
	for i := 0; err == nil && i < len(residuals.Blocks); i++ {
		err = cmp.Or(v.View(residuals.Blocks[i].Verify), v.meter.Ctx.Err())
	}
	return err
}
