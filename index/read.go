package index

import (
	"github.com/gdsembed/gdsembed/internal/store"
	"github.com/gdsembed/gdsembed/internal/store/component"
	"github.com/gdsembed/gdsembed/internal/store/manifest"
	"github.com/gdsembed/gdsembed/internal/store/stack"
)

// Store is a snapshot of a store: later commits and compactions do not change what it returns. It is
// safe for concurrent use. Its methods for users are:
//
//	Info, Segments  describe the snapshot
//	Get, IDs        read one document; list the ids
//	Metadata        read one document's metadata
//	Resolve, Name   convert between string ids and numbers
//	Locate          say where records lie
//	CheckModel      check which model made the vectors
//	Verify          list all damage
//	CopyTo          write a consistent copy
//	Latest          open the latest commit, sharing the files that have not changed
//	Warm, Close
//
// Its other methods serve package gds, and may change.
type Store = store.Store

// Open opens the latest commit of the store in dir. It takes no lock and writes nothing.
// A store with a damaged or missing data file opens, and its other documents can be read.
func Open(dir string) (*Store, error) { return store.Open(dir) }

type (
	// Info describes a snapshot: its shape, counts, sizes, encoding, model, position and sketch.
	Info = store.Info
	// SketchInfo describes a store's search sketch. It is zero if the store has no sketch.
	SketchInfo = store.SketchInfo
	// Segment describes one immutable data file of a store.
	Segment = store.Segment
	// Location says where a document's record is.
	Location = stack.Location
	// Damage is one fault that Store.Verify found.
	Damage = component.Damage
	// Position is how far a store has applied an outside log. See Writer.SetPosition.
	Position = manifest.Position
)

// Encoding says how a store keeps its token vectors. CLS vectors are always fp16. Every encoding but
// fp16 loses precision: reads give the decoded values, and scores come from the decoded values.
type Encoding = manifest.Encoding

// The encodings, with the bytes that a token of width 128 takes.
const (
	EncodingFP16 = manifest.EncodingFP16 // 256
	EncodingInt8 = manifest.EncodingInt8 // 130
	Encoding4Bit = manifest.Encoding4Bit // 66
	Encoding2Bit = manifest.Encoding2Bit // 34
	Encoding1Bit = manifest.Encoding1Bit // 18
)
