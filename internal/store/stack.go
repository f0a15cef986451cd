package store

import (
	"errors"
	"slices"
	"sync"

	"github.com/gdsembed/gdsembed/internal/codec"
)

// Stack is the open files of one commit. For each id, the newest segment that has an entry decides.
// It is safe for concurrent use.
type Stack struct {
	path     string
	manifest manifest
	segments []*segment // oldest first
	files    openFiles  // that belong to no one segment
	allFiles openFiles  // files, and then each segment's
	codec    *codec.Codec

	openMu sync.RWMutex // keeps Close from unmapping a file that is being read
	closed bool
}

// openStack opens the files that m lists. It shares what files it can with earlier, which may be nil.
func openStack(o opener, m manifest, earlier *Stack) (_ *Stack, err error) {
	if earlier != nil {
		earlier.openMu.RLock()
		defer earlier.openMu.RUnlock()
	}
	if earlier == nil || earlier.closed {
		earlier = &Stack{}
	}
	s := &Stack{path: o.folder.Path(""), manifest: m, codec: earlier.codec}
	// The engine keeps a codec's tables on its device for as long as the codec stays the same one.
	if earlier.manifest.Shape != m.Shape || !earlier.manifest.Encoding.sameCodec(m.Encoding) {
		s.codec = m.Encoding.codec(m.Shape)
	}
	if s.files, err = o.openAll(m.Files, earlier.files); err != nil {
		return nil, err
	}
	s.allFiles = slices.Clone(s.files)
	for _, meta := range m.Segments {
		g, err := o.openSegment(m, meta, earlier.numbered(meta.Number))
		if err != nil {
			return nil, errors.Join(err, s.Close())
		}
		s.segments, s.allFiles = append(s.segments, g), append(s.allFiles, g.files...)
	}
	return s, nil
}

// numbered returns the segment with a number, or nil.
func (s *Stack) numbered(number uint64) *segment {
	if i := slices.IndexFunc(s.segments, func(g *segment) bool { return g.Number == number }); i >= 0 {
		return s.segments[i]
	}
	return nil
}

// Close releases the snapshot's files. Closing again does nothing.
func (s *Stack) Close() error {
	s.openMu.Lock()
	defer s.openMu.Unlock()
	if s.closed {
		return nil
	}
	s.closed = true
	return s.allFiles.release()
}

// View runs f while mapped files may be read. f must be brief, and must not call View or user code.
func (s *Stack) View(f func() error) error {
	s.openMu.RLock()
	defer s.openMu.RUnlock()
	if s.closed {
		return errStoreClosed
	}
	err := guard(f)
	if fault, ok := errors.AsType[*faultError](err); ok {
		for _, file := range s.allFiles {
			if file.mapped.holds(fault.address) {
				return file.damaged("the file was cut short or became unreadable while open")
			}
		}
	}
	return err
}

// Codec says how the records are laid out. Later snapshots return the same pointer while the layout holds.
func (s *Stack) Codec() *codec.Codec { return s.codec }

// RecordBytes returns the size on disk of a document with the given number of tokens.
func (s *Stack) RecordBytes(tokens int) int { return s.codec.RecordBytes(tokens) }

// diskBytes returns the size of all files.
func (s *Stack) diskBytes() (size int64) {
	for _, f := range s.files {
		size += int64(len(f.mapped))
	}
	for _, g := range s.segments {
		size += g.diskBytes()
	}
	return size
}
