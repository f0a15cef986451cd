// Package seq makes iterators out of code that returns errors in the usual way.
package seq

import (
	"errors"
	"iter"
)

var errStopped = errors.New("the loop ended early")

// From returns an iterator over what walk visits, followed by walk's error if
// it has one. walk must return as soon as visit gives it an error.
func From[T any](walk func(visit func(T) error) error) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		stopped := false
		err := walk(func(value T) error {
			if stopped = !yield(value, nil); stopped {
				return errStopped
			}
			return nil
		})
		if err != nil && !stopped {
			var zero T
			yield(zero, err)
		}
	}
}

// Each is the reverse of From: it visits values up to the first error of either side.
func Each[T any](values iter.Seq2[T, error], visit func(T) error) error {
	for value, err := range values {
		if err == nil {
			err = visit(value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
