// Package storeparts lets the engine reach the parts of a store that package index does not export,
// since whatever that exports is kept for good.
package storeparts

import (
	"context"
	"os"
	"time"

	"github.com/gdsembed/gdsembed/internal/codec"
)

// Store is the inside of an *index.Store.
type Store interface {
	// Codec says how the records are laid out. Later snapshots return the same pointer while it holds.
	Codec() *codec.Codec
	// DataFile returns a segment's open data file, or nil if it is missing. Snapshots that share
	// the segment return the same pointer. It stays open until the last of them closes.
	DataFile(segment int) *os.File
	// ChangedSince calls visit with batches of ids, among which is every document that has been
	// added, replaced or deleted since an earlier snapshot. It stops when visit returns false.
	ChangedSince(earlier Store, visit func(ids []int64) bool) error
	// SharesAllFiles reports whether another snapshot has the very same open files.
	SharesAllFiles(other Store) bool
	// Begin returns an *index.Writer on the latest commit, which reuses this snapshot's open files
	// and centroids.
	Begin(ctx context.Context, wait time.Duration) (any, error)
	// VisitLive calls visit, which must be brief, for the live documents in one of so many equal parts
	// of a segment's data file.
	VisitLive(ctx context.Context, segment, part, parts int, visit func(id, offset int64)) error

	// Sketch returns the sketch, or nil if there is none.
	Sketch() (*Sketch, error)
	// View runs f, which must be brief, while mapped files may be read. The sketch's segments and the
	// methods below are used only there.
	View(f func() error) error
	// LiveID returns the id at a position of a segment, or -1 if that document is deleted or replaced.
	LiveID(segment, position int) (int64, error)
	// ID is LiveID for a document that is known to be live, and costs less.
	ID(segment, position int) (int64, error)
	// Position is the inverse. The segment is -1 for an id that the store lacks.
	Position(id int64) (segment, position int, err error)
}

// Of returns the inside of an *index.Store. Package index sets it.
var Of func(store any) Store
