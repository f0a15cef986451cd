package gds

import (
	"errors"
	"fmt"

	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/scheduler"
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
	// ErrNotCached is returned by the cache's strict calls for a document that it does not hold.
	ErrNotCached = errors.New("not in the cache")
)

// DocumentError is a failure that concerns one document. The engine stays usable.
type DocumentError struct {
	ID   int64
	Name string // its string id, if the store has those
	File string // its data file, if that is at fault
	Err  error
}

func (e *DocumentError) Error() string {
	what := fmt.Sprint("document ", e.ID)
	if e.Name != "" {
		what = fmt.Sprintf("document %q (id %d)", e.Name, e.ID)
	}
	if e.File != "" {
		what += " in " + e.File
	}
	return what + ": " + e.Err.Error()
}

// Unwrap returns e.Err.
func (e *DocumentError) Unwrap() error { return e.Err }

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...))
}
