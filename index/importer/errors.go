package importer

import (
	"errors"
	"syscall"

	"github.com/gdsembed/gdsembed/internal/invalid"
)

// inputError is a fault in what the user gave. It matches index.ErrInvalid, and reads as its cause.
type inputError struct{ cause error }

func (e inputError) Error() string   { return e.cause.Error() }
func (e inputError) Unwrap() []error { return []error{invalid.Err, e.cause} }

// blameInput makes an error from reading the input match index.ErrInvalid, unless the system caused it.
func blameInput(err error) error {
	if _, bySystem := errors.AsType[syscall.Errno](err); err == nil || bySystem {
		return err
	}
	return inputError{err}
}
