package store

import (
	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/store/catalog"
	"github.com/gdsembed/gdsembed/internal/store/manifest"
)

// Segment describes one immutable data file of a store.
type Segment struct {
	// Number is never used for another segment of the same store.
	Number uint64 `json:"number"`
	// Newest is the latest generation whose writes the segment holds. A document is unchanged
	// since generation g if it is in a segment with Newest <= g.
	Newest uint64 `json:"newest"`
	// Path is the data file. A later commit may remove it: if it is gone, open the store again.
	Path string `json:"path"`
	// Adopted says that the file is someone else's, and is never changed or removed.
	Adopted bool `json:"adopted"`
	// Bytes is the size of the data file as it was committed. It is 0 for a segment of deletions.
	Bytes int64 `json:"bytes"`
	// Entries counts documents, including any that later segments replace, and deletions.
	Entries int64 `json:"entries"`
	// Damaged says that a merge met damage in the segment. Verify lists the documents; replace or
	// delete them, and compact.
	Damaged bool `json:"damaged,omitempty"`
}

// Info describes a snapshot.
type Info struct {
	Format      int        `json:"format"`
	UUID        string     `json:"uuid"`       // fixed when the store is created
	Generation  uint64     `json:"generation"` // rises with every commit and compaction
	Shape       base.Shape `json:"shape"`
	Named       bool       `json:"named"` // whether documents have string ids
	Documents   int64      `json:"documents"`
	Tokens      int64      `json:"tokens"`
	Segments    int        `json:"segments"`
	VectorBytes int64      `json:"vector_bytes"` // the live documents' records
	// MetadataBytes is the size of the files of metadata, which DiskBytes includes.
	MetadataBytes int64 `json:"metadata_bytes,omitempty"`
	DiskBytes     int64 `json:"disk_bytes"` // all files, an adopted one included

	Encoding   manifest.Encoding `json:"encoding"`
	TokenBytes int               `json:"token_bytes"` // the size of a token on disk
	// Recall is the share of the fp16 top 10 that the encoding kept, on a sample of up to 512 of the
	// documents with others as the queries. It is 0 for fp16, and until the store has had 96 documents.
	Recall   float64           `json:"recall,omitempty"`
	Model    string            `json:"model,omitempty"` // that made the vectors, if it was recorded
	Position manifest.Position `json:"position,omitzero"`

	Sketch SketchInfo `json:"sketch,omitzero"`
	// SketchDue says that the sketch is outgrown, or that a store which started empty is now large enough to
	// gain from a sketch. An engine then builds one in the background.
	SketchDue bool `json:"sketch_due,omitempty"`
}

// Info describes the snapshot.
func (s *Store) Info() Info {
	m := s.Manifest
	info := Info{
		Format: m.Format, UUID: m.UUID.String(), Generation: m.Generation, Shape: m.Shape, Named: m.Named,
		Documents: m.Documents, Tokens: m.Tokens, Segments: len(m.Segments),
		VectorBytes: m.Documents*int64(s.Codec().CLSBytes()) + m.Tokens*int64(s.Codec().TokenBytes()),
		Encoding:    m.Encoding.OrFP16(), TokenBytes: s.Codec().TokenBytes(), Model: m.Model, Position: m.Position,
		Sketch: s.sketchInfo(), SketchDue: sketchIsDue(m), DiskBytes: s.DiskBytes(), MetadataBytes: catalog.Bytes(s.Stack.Segments),
	}
	if m.Encoding != nil {
		info.Recall = m.Encoding.Recall
	}
	return info
}

// Segments lists the snapshot's data files, oldest first.
func (s *Store) Segments() []Segment {
	segments := make([]Segment, len(s.Stack.Segments))
	for i, g := range s.Stack.Segments {
		segments[i] = Segment{
			Number: g.Number, Newest: g.Newest, Adopted: g.Adopted(),
			Bytes: g.DataBytes, Entries: g.Entries, Damaged: g.Damaged,
		}
		if g.Data != nil {
			segments[i].Path = g.Data.Path
		}
	}
	return segments
}

// HasSketch reports whether the store has a sketch.
func (i Info) HasSketch() bool { return i.Sketch.Number > 0 }
