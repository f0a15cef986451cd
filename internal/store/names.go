package store

import (
	"cmp"
	"fmt"
	"math"
	"strconv"

	"github.com/google/uuid"
)

// A names file is a table (see table.go) that answers in both directions.
//
// Entry i places, in the text, the name of the document at position i of the location table.
// A tombstone's name is empty. The keys are sorted on their own: each is the CRC-32C of a name
// above that name's position.
const namesMagic = "GDSNAMES"

func namesLayout(store uuid.UUID, meta segmentMeta) layout {
	l := newLayout(namesMagic, store, meta)
	l.last, l.textBytes = math.MaxUint64, meta.NameBytes
	return l
}

func nameKey(hash uint32, position int) uint64 { return uint64(hash)<<32 | uint64(position) }

func splitNameKey(key uint64) (hash uint32, position int) { return uint32(key >> 32), int(uint32(key)) }

// name returns the name at a position of the location table, or "" in a store of numeric ids.
func (g *segment) name(position int) (string, error) {
	if g.names.file == nil {
		return "", nil
	}
	e, err := g.names.at(position)
	if err != nil {
		return "", err
	}
	if end := e.place.offset() + int64(e.place.count()); end <= int64(len(g.names.text)) {
		if text := g.names.text[e.place.offset():end]; checksum(text) == e.checksum {
			return string(text), nil
		}
	}
	return "", damaged(g.names.path, "name %d fails its checksum", position)
}

// resolve returns the id that this segment gives a name, or -1.
func (g *segment) resolve(name string) (int64, error) {
	want := checksum([]byte(name))
	next, err := g.names.seek(nameKey(want, 0))
	for ; err == nil && next < g.names.length; next++ {
		e, err := g.names.at(next)
		hash, position := splitNameKey(e.key)
		if err != nil || hash != want {
			return -1, err
		}
		if position >= g.names.length {
			return -1, g.names.damagedEntry(next)
		}
		if found, err := g.name(position); err != nil {
			return -1, err
		} else if found == name {
			return g.table.idAt(position)
		}
	}
	return -1, err
}

// Resolve returns the id of the document with a string id, or ErrNotFound.
// In a store of numeric ids it parses a decimal, and does not check that the document exists.
func (s *Store) Resolve(name string) (int64, error) {
	var id int64
	err := s.View(func() (err error) {
		if s.manifest.Named {
			id, err = s.resolve(name)
			return err
		}
		number, err := strconv.ParseUint(name, 10, 63)
		if err != nil {
			return fmt.Errorf("%w: %.100q (this store's ids are whole numbers from 0)", ErrNotFound, name)
		}
		id = int64(number)
		return nil
	})
	if err == nil && id < 0 {
		err = fmt.Errorf("%w: %.100q", ErrNotFound, name)
	}
	if err != nil {
		return -1, err
	}
	return id, nil
}

// resolve returns the id of the live document with a name, or -1. It runs under View.
func (s *Store) resolve(name string) (int64, error) {
	id, err := s.lastID(name)
	if err != nil || id < 0 {
		return -1, err
	}
	if at, _, err := s.find(id); err != nil || at.Segment < 0 {
		return -1, err
	}
	return id, nil
}

// lastID returns the id that a name was last given, or -1. That document may have been deleted
// since. It runs under View.
func (s *Store) lastID(name string) (int64, error) {
	for i := len(s.segments) - 1; i >= 0 && name != ""; i-- {
		if id, err := s.segments[i].resolve(name); err != nil || id >= 0 {
			return id, err
		}
	}
	return -1, nil
}

// Name returns the string id of a document, or ErrNotFound.
// In a store of numeric ids it prints the decimal, and does not check that the document exists.
func (s *Store) Name(id int64) (name string, err error) {
	err = s.View(func() (err error) {
		if s.manifest.Named {
			_, name, err = s.identify(id)
		}
		return err
	})
	if err != nil {
		return "", err
	}
	return cmp.Or(name, strconv.FormatInt(id, 10)), nil
}
