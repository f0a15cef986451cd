package store

import (
	"errors"

	"github.com/gdsembed/gdsembed/internal/sketch"
	"golang.org/x/sys/unix"
)

// codebookOf returns the centroids of a snapshot that has a sketch. They are copied into memory and
// checked once, since every search uses all of them.
func codebookOf(s *Stack) (book *sketch.Codebook, err error) {
	f, shape := s.files.of(centroidsComponent), s.manifest.Shape
	err = s.View(func() (err error) {
		book, err = parseOnce(f, func() (*sketch.Codebook, error) {
			if err := checkCentroids(f); err != nil {
				return nil, err
			}
			book, err := sketch.ParseCodebook(f.mapped, shape.CLS, shape.BOW)
			if err != nil {
				return nil, f.damaged("%v", err)
			}
			_ = unix.Madvise(f.mapped, unix.MADV_DONTNEED) // if it fails, the centroids count twice as resident
			return book, nil
		})
		return err
	})
	return book, err
}

// checkCentroids runs under View.
func checkCentroids(f *openFile) error {
	if checksum(f.mapped) != f.Check {
		return f.damaged("checksum mismatch")
	}
	return nil
}

// emptySketch is the sketch of every segment that has no entries.
var emptySketch sketch.File

// sketchOf returns a segment's sketch, which is used under View.
func sketchOf(s *Stack, segment int) (file *sketch.File, err error) {
	g := s.segments[segment]
	f := g.files.of(sketchComponent)
	switch {
	case g.Entries == 0:
		return &emptySketch, nil
	case f == nil:
		return nil, damaged(s.path, "segment %d was written while the centroids were damaged%s", g.Number, sketchAdvice)
	}
	err = s.View(func() (err error) {
		file, err = parseOnce(f, func() (*sketch.File, error) { return parseSketch(f, g) })
		return err
	})
	return file, err
}

// parseSketch runs under View.
func parseSketch(f *openFile, g *segment) (*sketch.File, error) {
	return sketch.ParseFile(f.mapped, f.Check, g.table.length, f.damaged)
}

// sketchEntry returns what the sketch has for a document, or nil if it cannot be had.
func sketchEntry(s *Stack, id int64) (found *sketch.Entry) {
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
	book, bookErr := codebookOf(s)
	file, fileErr := sketchOf(s, int(at.Segment))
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
