package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"

	"github.com/gdsembed/gdsembed/internal/codec"
	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

var errStoreClosed = fmt.Errorf("the store is %w", ErrClosed)

// Store is a snapshot of a store: later commits and compactions do not change what it returns.
// It is safe for concurrent use.
type Store struct {
	path     string
	manifest manifest
	codec    *codec.Codec
	segments []*segment // oldest first
	// These are nil without a sketch.
	centroids *sketchFile
	sketches  []*sketchFile // by segment

	openMu sync.RWMutex // keeps Close from unmapping a table that is being read
	closed bool
}

// Info describes a snapshot.
type Info struct {
	Format      int    `json:"format"`
	UUID        string `json:"uuid"`       // fixed when the store is created
	Generation  uint64 `json:"generation"` // rises with every commit and compaction
	Shape       Shape  `json:"shape"`
	Named       bool   `json:"named"` // whether documents have string ids
	Documents   int64  `json:"documents"`
	Tokens      int64  `json:"tokens"`
	Segments    int    `json:"segments"`
	VectorBytes int64  `json:"vector_bytes"` // the live documents' records
	DiskBytes   int64  `json:"disk_bytes"`   // data files, adopted ones included, tables, names and the sketch

	Encoding   Encoding `json:"encoding"`
	TokenBytes int      `json:"token_bytes"` // that a token takes on disk
	// Recall is the share of the fp16 top 10 that the encoding kept, on a sample of up to 512 of the
	// documents with others as the queries. It is 0 for fp16, and until a commit has had 96 documents.
	Recall   float64  `json:"recall,omitempty"`
	Model    string   `json:"model,omitempty"` // that made the vectors, if it was recorded
	Position Position `json:"position,omitzero"`

	Sketch SketchInfo `json:"sketch,omitzero"`
}

// Location says where a document's record is. Its size is Store.RecordBytes(Tokens).
type Location struct {
	Offset   int64  // in the segment's data file; a multiple of 16
	Checksum uint32 // CRC-32C of the record
	Tokens   int32
	Segment  int32 // position in Store.Segments, or -1 if there is no such document
}

var nowhere = Location{Segment: -1}

// Open opens the latest commit of the store in dir. It takes no lock and writes nothing.
// A store with a damaged or missing data file opens, and its other documents can be read.
func Open(dir string) (*Store, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	return openLatest(dir, nil)
}

// openLatest opens the latest commit at path. It shares what segments it can with earlier, which
// may be nil.
func openLatest(path string, earlier *Store) (*Store, error) {
	for {
		folder, err := vfs.OpenFolder(path)
		if err != nil {
			return nil, notAStore(path, err)
		}
		var s *Store
		m, err := readManifest(folder)
		if err == nil {
			s, err = openSnapshot(folder, m, earlier)
		}
		// Files may be missing because a writer has just replaced the manifest that lists them, or
		// because the whole folder has been replaced and is being removed.
		overtaken := (err != nil || !s.complete()) && (folder.Moved() || outdated(folder, m))
		folder.Close()
		if !overtaken {
			return s, err
		}
		if err == nil {
			s.Close()
		}
	}
}

// outdated reports whether the folder now has another manifest than m.
func outdated(folder *vfs.Folder, m manifest) bool {
	latest, err := readManifest(folder)
	return err == nil && (latest.UUID != m.UUID || latest.Generation != m.Generation || !bytes.Equal(latest.Lineage, m.Lineage))
}

func openSnapshot(folder *vfs.Folder, m manifest, earlier *Store) (_ *Store, err error) {
	s := &Store{path: folder.Path(""), manifest: m}
	// The engine keeps a codec's tables on its device for as long as the codec stays the same one.
	if earlier != nil && earlier.manifest.Shape == m.Shape && earlier.manifest.Encoding.sameCodec(m.Encoding) {
		s.codec = earlier.codec
	} else {
		s.codec = m.Encoding.codec(m.Shape)
	}
	for _, meta := range m.Segments {
		g := earlier.share(folder, meta)
		if g == nil {
			g, err = openSegment(folder, m, meta)
		}
		if err != nil {
			s.Close()
			return nil, err
		}
		s.segments = append(s.segments, g)
	}
	if err := s.openSketch(folder, earlier); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Store) complete() bool {
	for _, g := range s.segments {
		if g.data.file == nil {
			return false
		}
	}
	return !slices.ContainsFunc(s.sketchFiles(), func(f *sketchFile) bool { return f.opened == nil })
}

// Close releases the snapshot's files. Closing again does nothing.
func (s *Store) Close() (err error) {
	s.openMu.Lock()
	defer s.openMu.Unlock()
	if !s.closed {
		for _, g := range s.segments {
			err = errors.Join(err, g.release())
		}
		for _, f := range s.sketchFiles() {
			err = errors.Join(err, f.release())
		}
	}
	s.closed = true
	return err
}

// View runs f while the tables may be read. f must be brief, and must not call view or user code.
func (s *Store) View(f func() error) error {
	s.openMu.RLock()
	defer s.openMu.RUnlock()
	if s.closed {
		return errStoreClosed
	}
	err := guard(f)
	if fault, ok := errors.AsType[*faultError](err); ok {
		for _, t := range s.tables() {
			if t.file.holds(fault.address) {
				return damaged(t.path, "the file was cut short or became unreadable while open")
			}
		}
		for _, f := range s.sketchFiles() {
			if f.mapped.holds(fault.address) {
				return f.damaged("the file was cut short or became unreadable while open")
			}
		}
	}
	return err
}

// tables returns the location tables and then the names files, if there are any.
func (s *Store) tables() []*table {
	var tables, names []*table
	for _, g := range s.segments {
		tables = append(tables, &g.table)
		if s.manifest.Named {
			names = append(names, &g.names)
		}
	}
	return append(tables, names...)
}

// Info describes the snapshot.
func (s *Store) Info() Info {
	m := s.manifest
	info := Info{
		Format: m.Format, UUID: m.UUID.String(), Generation: m.Generation, Shape: m.Shape, Named: m.Named,
		Documents: m.Documents, Tokens: m.Tokens, Segments: len(m.Segments),
		VectorBytes: m.Documents*int64(s.codec.CLSBytes()) + m.Tokens*int64(s.codec.TokenBytes()),
		Encoding:    m.Encoding.name(), TokenBytes: s.codec.TokenBytes(), Model: m.Model, Position: m.Position,
		Sketch: s.sketchInfo(),
	}
	if m.Encoding != nil {
		info.Recall = m.Encoding.Recall
	}
	for _, g := range s.segments {
		info.DiskBytes += g.DataBytes + int64(len(g.table.file)+len(g.names.file))
	}
	for _, f := range s.sketchFiles() {
		info.DiskBytes += int64(len(f.mapped))
	}
	return info
}

// Segments lists the snapshot's data files, oldest first.
func (s *Store) Segments() []Segment {
	segments := make([]Segment, len(s.segments))
	for i, g := range s.segments {
		segments[i] = Segment{
			Number: g.Number, Newest: g.Newest, Path: g.data.path, Adopted: g.Adopted != "",
			Bytes: g.DataBytes, Entries: g.Entries, Damaged: s.manifest.Segments[i].Damaged,
		}
	}
	return segments
}

// Locate sets into[i] to the location of ids[i], without allocating. An unknown or negative id
// gets Segment -1 and is not an error.
func (s *Store) Locate(ids []int64, into []Location) error {
	if len(into) < len(ids) {
		return invalid.Errorf("room for %d locations, expected %d", len(into), len(ids))
	}
	return s.View(func() (err error) {
		const batch, uncached = 64, 1 << 14 // a table of fewer entries stays in the processor's cache
		for i, id := range ids {
			if i%batch == 0 {
				for _, g := range s.segments {
					if g.Entries >= uncached {
						g.table.touch(ids[i:min(i+batch, len(ids))])
					}
				}
			}
			if into[i], _, err = s.find(id); err != nil {
				return inDocument(id, "", err)
			}
		}
		return nil
	})
}

// find returns a document's location and its position in that segment's table.
func (s *Store) find(id int64) (Location, int, error) {
	segment, position, e, err := s.newest(len(s.segments), id)
	if err != nil || e.place == tombstone {
		return nowhere, 0, err
	}
	if g := s.segments[segment]; !g.holds(s.codec, e.place) {
		return nowhere, 0, g.table.damagedEntry(position)
	}
	return Location{e.place.offset(), e.checksum, int32(e.place.count()), int32(segment)}, position, nil
}

// newest returns the latest entry for an id in the oldest count segments.
// If they have none, it returns a tombstone in segment -1.
func (s *Store) newest(count int, id int64) (segment, position int, e entry, err error) {
	for segment = count - 1; segment >= 0; segment-- {
		g := s.segments[segment]
		if id < g.FirstID || id > g.LastID {
			continue
		}
		if position, err = g.table.seek(uint64(id)); err != nil {
			break
		}
		if position == g.table.length {
			continue
		}
		if e, err = g.table.at(position); err != nil || e.key == uint64(id) {
			return segment, position, e, err
		}
	}
	return -1, 0, entry{place: tombstone}, err
}

// identify returns the location and name of a document that must exist.
func (s *Store) identify(id int64) (Location, string, error) {
	at, position, err := s.find(id)
	if err == nil && at.Segment < 0 {
		return at, "", fmt.Errorf("%w: %d", ErrNotFound, id)
	}
	var name string
	if err == nil {
		name, err = s.segments[at.Segment].name(position)
	}
	if err != nil {
		return at, "", inDocument(id, "", err)
	}
	return at, name, nil
}

// Get reads one document with a plain read, verifies its checksum and decodes it.
func (s *Store) Get(id int64) (Document, error) {
	var at Location
	var name string
	err := s.View(func() (err error) {
		at, name, err = s.identify(id)
		return err
	})
	if err != nil {
		return Document{}, err
	}
	data := &s.segments[at.Segment].data
	record := make([]byte, s.RecordBytes(int(at.Tokens)))
	if err := data.verify(record, at.Checksum, data.read(record, at.Offset)); err != nil {
		return Document{}, inDocument(id, name, err)
	}
	return s.decode(id, name, record), nil
}

// Warm reads the tables into the page cache, so that later lookups do not wait for the disk.
// It stops early if ctx ends, the store closes or a table cannot be read.
func (s *Store) Warm(ctx context.Context) {
	const step = 1 << 20
	for _, t := range s.tables() {
		for rest := t.file; len(rest) > 0; rest = rest[min(step, len(rest)):] {
			err := s.View(func() error {
				var sum byte
				for i := 0; i < min(step, len(rest)); i += os.Getpagesize() {
					sum += rest[i]
				}
				runtime.KeepAlive(sum)
				return ctx.Err()
			})
			if err != nil {
				return
			}
		}
	}
}
