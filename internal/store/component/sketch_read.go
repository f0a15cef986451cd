package component

import (
	"errors"

	"github.com/gdsembed/gdsembed/internal/sketch"
	"github.com/gdsembed/gdsembed/internal/store/damage"
	"github.com/gdsembed/gdsembed/internal/store/manifest"
	"github.com/gdsembed/gdsembed/internal/store/segment"
	"github.com/gdsembed/gdsembed/internal/store/stack"
	"golang.org/x/sys/unix"
)

// Damage to a sketch fails only searches, since the records do not need it.
const sketchAdvice = "; no document is affected: build the sketch again"

// Codebook returns the centroids of a snapshot that has a sketch. They are copied into memory and
// checked once, since every search uses all of them.
func Codebook(s *stack.Stack) (book *sketch.Codebook, err error) {
	f, shape := s.Files.Of(manifest.CentroidsComponent), s.Manifest.Shape
	err = s.View(func() (err error) {
		book, err = segment.ParseOnce(f, func() (*sketch.Codebook, error) {
			if err := checkCentroids(f); err != nil {
				return nil, err
			}
			book, err := sketch.ParseCodebook(f.Mapped, shape.CLS, shape.BOW, s.Manifest.Sketch.Built.Distance)
			if err != nil {
				return nil, f.Damaged("%v", err)
			}
			_ = unix.Madvise(f.Mapped, unix.MADV_DONTNEED) // if it fails, the centroids count twice as resident
			return book, nil
		})
		return err
	})
	return book, err
}

// checkCentroids runs under View.
func checkCentroids(f *segment.File) error {
	if damage.Checksum(f.Mapped) != f.Check {
		return f.Damaged("checksum mismatch")
	}
	return nil
}

// emptySketch is the sketch of every segment that has no entries.
var emptySketch sketch.File

// SketchOf returns a segment's sketch, which is used under View.
func SketchOf(s *stack.Stack, seg int) (file *sketch.File, err error) {
	g := s.Segments[seg]
	f := g.Files.Of(manifest.SketchComponent)
	switch {
	case g.Entries == 0:
		return &emptySketch, nil
	case f == nil:
		return nil, damage.Errorf(s.Path, "segment %d was written while the centroids were damaged%s", g.Number, sketchAdvice)
	}
	err = s.View(func() (err error) {
		file, err = segment.ParseOnce(f, func() (*sketch.File, error) { return parseSketch(f, g) })
		return err
	})
	return file, err
}

// ResidualsOf returns the residuals that go with a segment's sketch, or nil if the segment has none.
func ResidualsOf(s *stack.Stack, seg int, blocks *sketch.File) (residuals *sketch.Residuals, err error) {
	f := s.Segments[seg].Files.Of(manifest.ResidualsComponent)
	if f == nil {
		return nil, nil
	}
	err = s.View(func() (err error) {
		residuals, err = segment.ParseOnce(f, func() (*sketch.Residuals, error) { return sketch.ParseResiduals(f.Mapped, f.Check, blocks, f.Damaged) })
		return err
	})
	return residuals, err
}

// parseSketch runs under View.
func parseSketch(f *segment.File, g *segment.Segment) (*sketch.File, error) {
	return sketch.ParseFile(f.Mapped, f.Check, g.Table.Length, f.Damaged)
}

// SketchEntry returns what the sketch has for a document, with or without its residuals, or nil if that
// cannot be had.
func SketchEntry(s *stack.Stack, id int64, withResiduals bool) (found *sketch.Entry) {
	if s == nil {
		return nil
	}
	var at stack.Location
	var position int
	err := s.View(func() (err error) {
		at, position, err = s.Find(id)
		return err
	})
	if err != nil || at.Segment < 0 {
		return nil
	}
	book, bookErr := Codebook(s)
	file, fileErr := SketchOf(s, int(at.Segment))
	if errors.Join(bookErr, fileErr) != nil {
		return nil
	}
	var residuals *sketch.Residuals
	if withResiduals {
		if residuals, _ = ResidualsOf(s, int(at.Segment), file); residuals == nil {
			return nil
		}
	}
	err = s.View(func() (err error) {
		found, err = file.Entry(book, residuals, position)
		return err
	})
	if err != nil {
		return nil
	}
	return found
}
