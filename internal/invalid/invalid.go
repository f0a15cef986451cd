// Package invalid holds the one error class for bad input, so that a caller tests for the same
// value whichever package refused it.
package invalid

import (
	"errors"
	"fmt"
)

// Err is exported as ErrInvalid by the public packages.
var Err = errors.New("invalid input")

// Errorf is fmt.Errorf for an error of that class.
func Errorf(format string, args ...any) error {
	err := fmt.Errorf(format, args...)
	if errors.Is(err, Err) { // its message names the class already
		return err
	}
	return fmt.Errorf("%w: %w", Err, err)
}
