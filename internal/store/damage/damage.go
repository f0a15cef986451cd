// Package damage has the checksum that finds damage in a store, and the errors that report it.
package damage

import (
	"fmt"
	"hash/crc32"

	"github.com/gdsembed/gdsembed/internal/base"
)

// Error is ErrCorrupt with its parts kept apart, for Verify to list.
type Error struct{ File, Reason string }

func (e *Error) Error() string { return fmt.Sprintf("%v: %s: %s", base.ErrCorrupt, e.File, e.Reason) }

func (e *Error) Unwrap() error { return base.ErrCorrupt }

// Errorf returns the Error of a file.
func Errorf(file, format string, args ...any) error {
	return &Error{file, fmt.Sprintf(format, args...)}
}

// InDocument adds to err which document it concerns.
func InDocument(id int64, name string, err error) error {
	return fmt.Errorf("document %s: %w", base.Label(id, name), err)
}

// WithRepairAdvice is InDocument for damage that stops a rewrite.
func WithRepairAdvice(id int64, name string, err error) error {
	return fmt.Errorf("%w; replace or delete the document first", InDocument(id, name, err))
}

// Castagnoli is the table of every CRC in a store.
var Castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Checksum returns the CRC-32C of data.
func Checksum(data []byte) uint32 { return crc32.Checksum(data, Castagnoli) }

// ErrStoreClosed is what a read gets after its snapshot has closed. It is not damage.
var ErrStoreClosed = fmt.Errorf("the store is %w", base.ErrClosed)
