package gds

import "github.com/gdsembed/gdsembed/internal/base"

var (
	// ErrClosed is returned by calls that Close interrupts, and by all later ones.
	ErrClosed = base.ErrEngineClosed
	// ErrTimeout is returned when reads take longer than Options.ReadTimeout.
	ErrTimeout = base.ErrTimeout
	// ErrNotFound is returned for an id that the store does not hold.
	ErrNotFound = base.ErrNotFound
	// ErrCorrupt is returned for a record that fails its checksum, or whose file is short or gone.
	ErrCorrupt = base.ErrCorrupt
	// ErrInvalid is returned for an option or argument that breaks a rule or a limit.
	ErrInvalid = base.ErrInvalid
	// ErrReplaced is returned by Refresh and by writes once another store, or a copy with another
	// history, has taken the path. The engine goes on serving its own: open a new one.
	ErrReplaced = base.ErrReplaced
	// ErrNotCached is returned by the cache's strict calls for a document that it does not hold.
	ErrNotCached = base.ErrNotCached
)

// DocumentError is a failure that concerns one document. It has the document's ID, its Name if the store
// has string ids, and its data File if that is at fault. The engine stays usable.
type DocumentError = base.DocumentError
