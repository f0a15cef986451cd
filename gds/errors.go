package gds

import (
	"errors"
	"fmt"

	"github.com/gdsembed/gdsembed/gds/internal/scheduler"
	"github.com/gdsembed/gdsembed/index"
)

var (
	// ErrClosed is returned by calls that Close interrupts, and by all later ones.
	ErrClosed = scheduler.ErrClosed
	// ErrTimeout is returned when reads take longer than Options.ReadTimeout.
	ErrTimeout = scheduler.ErrTimeout
	// ErrNotFound is returned for an id that the store does not hold.
	ErrNotFound = index.ErrNotFound
	// ErrCorrupt is returned for a record that fails its checksum, or whose file is short or gone.
	ErrCorrupt = index.ErrCorrupt
	// ErrInvalid is returned for an option or argument that breaks a rule or a limit.
	ErrInvalid = index.ErrInvalid
	// ErrReplaced is returned by Refresh and by writes once another store, or a copy with another
	// history, has taken the path. The engine goes on serving its own: open a new one.
	ErrReplaced = index.ErrReplaced
	// ErrNotCached is returned by the cache's strict calls for a document that it does not hold.
	ErrNotCached = errors.New("not in the cache")
)

// DocumentError is a failure that concerns one document. The engine stays usable.
type DocumentError struct {
	ID   int64  // -1 for a name that the store lacks
	Name string // its string id, if the store has those
	File string // its data file, if that is at fault
	Err  error
}

func (e *DocumentError) Error() string {
	what := fmt.Sprint("document ", e.ID)
	switch {
	case e.Name != "" && e.ID < 0:
		what = fmt.Sprintf("document %.100q", e.Name)
	case e.Name != "":
		what = fmt.Sprintf("document %q (id %d)", e.Name, e.ID)
	}
	if e.File != "" {
		what += " in " + e.File
	}
	return what + ": " + e.Err.Error()
}

// Unwrap returns e.Err.
func (e *DocumentError) Unwrap() error { return e.Err }
