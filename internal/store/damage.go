package store

import (
	"fmt"
	"hash/crc32"

	"github.com/gdsembed/gdsembed/internal/base"
)

// damageError is ErrCorrupt with its parts kept apart, for Verify to list.
type damageError struct{ file, reason string }

func (e *damageError) Error() string { return fmt.Sprintf("%v: %s: %s", ErrCorrupt, e.file, e.reason) }

func (e *damageError) Unwrap() error { return ErrCorrupt }

func damaged(file, format string, args ...any) error {
	return &damageError{file, fmt.Sprintf(format, args...)}
}

func inDocument(id int64, name string, err error) error {
	return fmt.Errorf("document %s: %w", base.Label(id, name), err)
}

func repairAdvice(id int64, name string, err error) error {
	return fmt.Errorf("%w; replace or delete the document first", inDocument(id, name, err))
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(data []byte) uint32 { return crc32.Checksum(data, castagnoli) }

var errStoreClosed = fmt.Errorf("the store is %w", ErrClosed)
