package stack

import (
	"cmp"
	"fmt"
	"strconv"

	"github.com/gdsembed/gdsembed/internal/base"
)

// Resolve returns the id of the document with a string id, or ErrNotFound.
// In a store of numeric ids it parses a decimal, and does not check that the document exists.
func (s *Stack) Resolve(name string) (int64, error) {
	var id int64
	err := s.View(func() (err error) {
		if s.Manifest.Named {
			id, err = s.resolve(name)
			return err
		}
		number, err := strconv.ParseUint(name, 10, 63)
		if err != nil && s.Manifest.Shape == (base.Shape{}) { // its first put will choose the kind of id
			return fmt.Errorf("%w: %.100q (the store is empty)", base.ErrNotFound, name)
		}
		if err != nil {
			return fmt.Errorf("%w: %.100q (this store's ids are whole numbers from 0)", base.ErrNotFound, name)
		}
		id = int64(number)
		return nil
	})
	if err == nil && id < 0 {
		err = fmt.Errorf("%w: %.100q", base.ErrNotFound, name)
	}
	if err != nil {
		return -1, err
	}
	return id, nil
}

// resolve returns the id of the live document with a name, or -1. It runs under View.
func (s *Stack) resolve(name string) (int64, error) {
	id, err := s.LastID(name)
	if err != nil || id < 0 {
		return -1, err
	}
	if at, _, err := s.Find(id); err != nil || at.Segment < 0 {
		return -1, err
	}
	return id, nil
}

// LastID returns the id that a name was last given, or -1. That document may have been deleted
// since. It runs under View.
func (s *Stack) LastID(name string) (int64, error) {
	for i := len(s.Segments) - 1; i >= 0 && name != ""; i-- {
		if id, err := s.Segments[i].Resolve(name); err != nil || id >= 0 {
			return id, err
		}
	}
	return -1, nil
}

// Name returns the string id of a document, or ErrNotFound.
// In a store of numeric ids it prints the decimal, and does not check that the document exists.
func (s *Stack) Name(id int64) (name string, err error) {
	err = s.View(func() (err error) {
		if s.Manifest.Named {
			_, name, err = s.identify(id)
		}
		return err
	})
	if err != nil {
		return "", err
	}
	return cmp.Or(name, strconv.FormatInt(id, 10)), nil
}
