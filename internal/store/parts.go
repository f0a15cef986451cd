package store

import (
	"context"
	"os"
	"slices"

	"github.com/gdsembed/gdsembed/internal/codec"
	"github.com/gdsembed/gdsembed/internal/sketch"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

// Codec says how the records are laid out. Later snapshots return the same pointer while the layout holds.
func (s *Store) Codec() *codec.Codec { return s.codec }

// DataFile returns a segment's open data file, or nil if it is missing. Snapshots that share the
// segment return the same pointer. It stays open until the last of them closes.
func (s *Store) DataFile(segment int) *os.File { return s.segments[segment].data.file }

// SharesAllFiles reports whether another snapshot has the very same open files.
func (s *Store) SharesAllFiles(other *Store) bool {
	return slices.Equal(s.segments, other.segments) && slices.Equal(s.sketchFiles(), other.sketchFiles())
}

// BeginAfter starts a transaction on the latest commit, and reuses the open files of a snapshot.
func BeginAfter(ctx context.Context, s *Store, opts BeginOptions) (*Writer, error) {
	return begin(ctx, vfs.FS{}, s.path, opts, s)
}

// Sketch returns the sketch, or nil if there is none.
func (s *Store) Sketch() (_ *Sketch, err error) {
	m := s.manifest
	if m.Sketch == nil {
		return nil, nil
	}
	k := &Sketch{Shortlist: m.grown(m.Sketch.Shortlist), CLSShortlist: m.grown(m.Sketch.CLSShortlist)}
	k.Codebook, err = s.codebook()
	k.Segments = make([]*sketch.File, len(s.segments))
	for i := 0; i < len(k.Segments) && err == nil; i++ {
		k.Segments[i], err = s.sketchOf(i)
	}
	if err != nil {
		return nil, err
	}
	return k, nil
}

// LiveID returns the id at a position of a segment, or -1 if that document is deleted or replaced.
// It runs under View.
func (s *Store) LiveID(segment, position int) (int64, error) {
	rec, newest, err := s.newestAt(segment, position)
	if !newest || rec.place == tombstone {
		return -1, err
	}
	return rec.id, nil
}

// ID is LiveID for a document that is known to be live, and costs less.
func (s *Store) ID(segment, position int) (int64, error) {
	return s.segments[segment].table.idAt(position)
}

// Position is the inverse of ID. The segment is -1 for an id that the store lacks. It runs under View.
func (s *Store) Position(id int64) (segment, position int, err error) {
	at, position, err := s.find(id)
	if err != nil {
		return -1, 0, inDocument(id, "", err)
	}
	return int(at.Segment), position, nil
}
