package index

import (
	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/store/segment"
)

// Errors wrap one of these, or the operating system's or the context's error. Test with errors.Is.
var (
	// ErrNotFound is returned for an id or name that the store does not hold.
	ErrNotFound = base.ErrNotFound
	// ErrLocked is returned when a wait for another writer, in any process, runs out.
	ErrLocked = base.ErrLocked
	// ErrDiskFull is returned when the disk is full, or when a write would take the space that is kept
	// for deletes. See [DiskSpace]. It is the same value as syscall.ENOSPC.
	ErrDiskFull = base.ErrDiskFull
	// ErrExists is returned by Create and Adopt when the path is anything but absent or an empty folder.
	ErrExists = base.ErrExists
	// ErrNotStore is returned for a path without a manifest that gdsembed wrote.
	ErrNotStore = base.ErrNotStore
	// ErrReplaced is returned when another store, or a copy with another history, has taken the path.
	ErrReplaced = base.ErrReplaced
	// ErrWrongModel is returned when a store's vectors are not known to be from the model that the
	// caller expects. It wraps ErrInvalid.
	ErrWrongModel = base.ErrWrongModel
	// ErrPoorRecall says that an encoding keeps under 70% of the fp16 top 10 on a sample, or that a
	// sketch suits the vectors badly. Compact returns it instead of converting. Elsewhere it is a warning.
	ErrPoorRecall = base.ErrPoorRecall
	// ErrVersion is returned for a store with a newer format, part or encoding than this build reads.
	ErrVersion = base.ErrVersion
	// ErrCorrupt is returned when a file of the store is missing, cut short or fails a checksum.
	ErrCorrupt = base.ErrCorrupt
	// ErrClosed is returned by a Store after Close, and by a Writer after Commit or Abort.
	ErrClosed = base.ErrClosed
	// ErrInvalid is returned for a shape, document, option or input file that breaks a rule or a limit.
	ErrInvalid = base.ErrInvalid
)

// DuplicateError is returned by Commit and Adopt when a document is given twice. It has the document's
// ID or Name, and which two Puts gave it. It wraps ErrInvalid.
type DuplicateError = segment.DuplicateError
