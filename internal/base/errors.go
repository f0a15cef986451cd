package base

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/gdsembed/gdsembed/internal/invalid"
)

// The causes of errors. Packages index and gds export them, and say when each is returned.
var (
	ErrInvalid      = invalid.Err
	ErrWrongModel   = invalid.Errorf("wrong model")
	ErrNotFound     = errors.New("no such document")
	ErrLocked       = errors.New("another writer holds the store")
	ErrDiskFull     = error(syscall.ENOSPC) // so that the kernel's refusal and ours are one error
	ErrExists       = errors.New("already exists")
	ErrNotStore     = errors.New("not a gdsembed store")
	ErrReplaced     = errors.New("the store was replaced")
	ErrPoorRecall   = errors.New("poor recall")
	ErrVersion      = errors.New("unsupported store format")
	ErrCorrupt      = errors.New("store is damaged")
	ErrClosed       = errors.New("already closed")
	ErrEngineClosed = errors.New("the engine is closed")
	ErrTimeout      = errors.New("read timed out")
	ErrNotCached    = errors.New("not in the cache")
)

// DocumentError is a failure that concerns one document.
type DocumentError struct {
	ID   int64  // -1 for a name that the store lacks
	Name string // its string id, in a store of string ids
	File string // its data file, if that is at fault
	Err  error
}

// NotFound returns the error for a key that a collection lacks.
func NotFound(key Key) error {
	if key.IsName() {
		return &DocumentError{ID: -1, Name: key.name, Err: ErrNotFound}
	}
	return &DocumentError{ID: key.number, Err: ErrNotFound}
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
