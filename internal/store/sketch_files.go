package store

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gdsembed/gdsembed/internal/sketch"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
	"golang.org/x/sys/unix"
)

// sketchFile is the centroids' file, or a segment's sketch. The snapshots that list it share it. Damage
// to it fails only what uses it, since the records do not need it.
type sketchFile struct {
	name, path string
	check      uint32      // the centroids' checksum, or a segment's salt
	opened     os.FileInfo // nil if the file is missing
	mapped     mapping
	users      atomic.Int64

	parsing  sync.Once
	codebook *sketch.Codebook
	contents *sketch.File
	damage   error
}

// openSketch opens the snapshot's sketch files, if it has any.
func (s *Store) openSketch(folder *vfs.Folder, earlier *Store) (err error) {
	k := s.manifest.Sketch
	if k == nil {
		return nil
	}
	s.centroids, err = openSketchFile(folder, k.centroidsFile(), k.Checksum, earlier)
	if err != nil {
		return err
	}
	for _, meta := range s.manifest.Segments {
		file, err := openSketchFile(folder, k.segmentFile(meta), meta.SketchSalt, earlier)
		if err != nil {
			return err
		}
		s.sketches = append(s.sketches, file)
	}
	return nil
}

func openSketchFile(folder *vfs.Folder, name string, check uint32, earlier *Store) (*sketchFile, error) {
	if shared := earlier.shareSketchFile(folder, name, check); shared != nil {
		return shared, nil
	}
	f := &sketchFile{name: name, path: folder.Path(name), check: check}
	f.users.Store(1)
	file, info, err := regular(folder.Open(name))
	if errors.Is(err, os.ErrNotExist) {
		return f, nil
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()
	f.opened = info
	if info.Size() > 0 {
		f.mapped, err = mapFile(file, info.Size(), unix.PROT_READ)
	}
	if err != nil {
		return nil, err
	}
	return f, nil
}

// shareSketchFile is share for a sketch's file.
func (s *Store) shareSketchFile(folder *vfs.Folder, name string, check uint32) *sketchFile {
	if s == nil {
		return nil
	}
	files := s.sketchFiles()
	i := slices.IndexFunc(files, func(f *sketchFile) bool { return f.name == name && f.check == check })
	if i < 0 || !stillThere(folder, name, files[i].opened) || !s.retain(&files[i].users) {
		return nil
	}
	return files[i]
}

// sketchFiles returns the centroids' file and then the segments', or none.
func (s *Store) sketchFiles() []*sketchFile {
	if s.centroids == nil {
		return nil
	}
	return append([]*sketchFile{s.centroids}, s.sketches...)
}

func (f *sketchFile) release() error {
	if f.users.Add(-1) > 0 {
		return nil
	}
	return f.mapped.close()
}

func (f *sketchFile) damaged(format string, args ...any) error {
	return damaged(f.path, "%s; no document is affected: build the sketch again", fmt.Sprintf(format, args...))
}

// parseOnce runs parse on the file's first use, and returns its error from then on.
func (s *Store) parseOnce(f *sketchFile, parse func() error) error {
	return s.View(func() error {
		f.parsing.Do(func() {
			f.damage = f.damaged("the file is missing, or was cut short while open") // stays if parse faults
			if f.opened != nil {
				f.damage = parse()
			}
		})
		return f.damage
	})
}

// codebook returns the centroids of a store that has a sketch. They are copied into memory and
// checked once, since every search uses all of them.
func (s *Store) codebook() (*sketch.Codebook, error) {
	f, shape := s.centroids, s.manifest.Shape
	err := s.parseOnce(f, func() (err error) {
		if err := f.verifyCentroids(); err != nil {
			return err
		}
		f.codebook, err = sketch.ParseCodebook(f.mapped, shape.CLS, shape.BOW)
		if err != nil {
			return f.damaged("%v", err)
		}
		_ = unix.Madvise(f.mapped, unix.MADV_DONTNEED) // if it fails, the centroids count twice as resident
		return nil
	})
	if err != nil {
		return nil, err
	}
	return f.codebook, nil
}

// verifyCentroids runs under View.
func (f *sketchFile) verifyCentroids() error {
	if checksum(f.mapped) != f.check {
		return f.damaged("checksum mismatch")
	}
	return nil
}

// sketchOf returns a segment's sketch, which is used under View.
func (s *Store) sketchOf(segment int) (*sketch.File, error) {
	f := s.sketches[segment]
	err := s.parseOnce(f, func() (err error) {
		f.contents, err = s.parseSketch(segment)
		return err
	})
	if err != nil {
		return nil, err
	}
	return f.contents, nil
}

// parseSketch runs under View.
func (s *Store) parseSketch(segment int) (*sketch.File, error) {
	f := s.sketches[segment]
	return sketch.ParseFile(f.mapped, f.check, s.segments[segment].table.length, f.damaged)
}

// checkSketch lists the sketch's damaged files. It reads them anew, whatever searches have found.
func (v *verifier) checkSketch() error {
	for i, f := range v.sketchFiles() {
		var err error
		switch {
		case f.opened == nil:
			err = f.damaged("the file is missing")
		case f == v.centroids:
			err = v.View(f.verifyCentroids)
		default:
			err = v.checkSegmentSketch(i - 1)
		}
		if err := v.note(noRecord, err); err != nil {
			return err
		}
	}
	return nil
}

func (v *verifier) checkSegmentSketch(segment int) error {
	var file *sketch.File
	err := v.View(func() (err error) {
		file, err = v.parseSketch(segment)
		return err
	})
	for i := 0; err == nil && i < len(file.Blocks); i++ {
		err = errors.Join(v.View(file.Blocks[i].Verify), v.meter.ctx.Err())
	}
	return err
}
