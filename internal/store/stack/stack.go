// Package stack holds one commit's segments open, and finds documents in them.
package stack

import (
	"cmp"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gdsembed/gdsembed/internal/codec"
	"github.com/gdsembed/gdsembed/internal/store/damage"
	"github.com/gdsembed/gdsembed/internal/store/manifest"
	"github.com/gdsembed/gdsembed/internal/store/segment"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

// Stack is the open files of one commit. For each id, the newest segment that has an entry decides.
// It is safe for concurrent use.
type Stack struct {
	Path     string
	Manifest manifest.Manifest
	Segments []*segment.Segment // oldest first
	Files    segment.Files      // that belong to no one segment
	AllFiles segment.Files      // files, and then each segment's
	codec    *codec.Codec

	firstOrdinals   []int      // of each segment, and then the number of ordinals
	livenessMu      sync.Mutex // held while the live entries are being found; taken before openMu
	liveness        atomic.Pointer[liveness]
	earlierLiveness *liveness // of the latest earlier commit that has any, or nil

	openMu sync.RWMutex // keeps Close from unmapping a file that is being read
	closed bool
}

// Open opens the files that m lists. It shares what files it can with earlier, which may be nil.
func Open(o segment.Opener, m manifest.Manifest, earlier *Stack) (_ *Stack, err error) {
	if earlier != nil {
		earlier.openMu.RLock()
		defer earlier.openMu.RUnlock()
	}
	if earlier == nil || earlier.closed {
		earlier = &Stack{}
	}
	s := &Stack{Path: o.Folder.Path(""), Manifest: m, codec: earlier.codec, firstOrdinals: []int{0}}
	if m.DescendsFrom(earlier.Manifest) {
		s.earlierLiveness = cmp.Or(earlier.liveness.Load(), earlier.earlierLiveness)
	}
	// The engine keeps a codec's tables on its device for as long as the codec is the same pointer.
	if s.codec == nil || earlier.Manifest.Shape != m.Shape || !earlier.Manifest.Encoding.SameCodec(m.Encoding) {
		s.codec = m.Encoding.Codec(m.Shape)
	}
	if s.Files, err = o.OpenAll(m.Files, earlier.Files); err != nil {
		return nil, err
	}
	s.AllFiles = slices.Clone(s.Files)
	for _, meta := range m.Segments {
		g, err := o.OpenSegment(m, meta, earlier.Numbered(meta.Number))
		if err != nil {
			return nil, errors.Join(err, s.Close())
		}
		s.Segments, s.AllFiles = append(s.Segments, g), append(s.AllFiles, g.Files...)
		s.firstOrdinals = append(s.firstOrdinals, s.firstOrdinals[len(s.firstOrdinals)-1]+int(meta.Entries))
	}
	return s, nil
}

// Numbered returns the segment with a number, or nil.
func (s *Stack) Numbered(number uint64) *segment.Segment {
	if i := slices.IndexFunc(s.Segments, func(g *segment.Segment) bool { return g.Number == number }); i >= 0 {
		return s.Segments[i]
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
	return s.AllFiles.Release()
}

// View runs f while mapped files may be read. f must be brief, and must not call View or user code.
func (s *Stack) View(f func() error) error {
	s.openMu.RLock()
	defer s.openMu.RUnlock()
	if s.closed {
		return damage.ErrStoreClosed
	}
	err := vfs.Guard(f)
	if fault, ok := errors.AsType[*vfs.FaultError](err); ok {
		for _, file := range s.AllFiles {
			if file.Mapped.Holds(fault.Address) {
				return file.Damaged("the file was cut short or became unreadable while open")
			}
		}
	}
	return err
}

// Codec says how the records are laid out. Later snapshots return the same pointer while the layout holds.
func (s *Stack) Codec() *codec.Codec { return s.codec }

// RecordBytes returns the size on disk of a document with the given number of tokens.
func (s *Stack) RecordBytes(tokens int) int { return s.codec.RecordBytes(tokens) }

// DiskBytes returns the size of all files.
func (s *Stack) DiskBytes() (size int64) {
	for _, f := range s.Files {
		size += int64(len(f.Mapped))
	}
	for _, g := range s.Segments {
		size += g.DiskBytes()
	}
	return size
}
