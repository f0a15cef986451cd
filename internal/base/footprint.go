package base

import "strings"

// Footprint records what some mutations change, so that a caller can tell which mutations may share a
// commit. A commit cannot change a document twice. The zero value is empty.
type Footprint struct {
	keys map[string]bool
	// filtered says that a mutation has a filter. Which documents it changes depends on every earlier mutation.
	filtered bool
}

// Overlaps reports whether a mutation must wait for a later commit than the mutations that were added.
func (f *Footprint) Overlaps(m *Mutation) bool {
	if f.filtered || m.DeleteWhere != nil && f.keys != nil {
		return true
	}
	for key := range m.changedKeys {
		if f.keys[key] {
			return true
		}
	}
	return false
}

// Add records a mutation.
func (f *Footprint) Add(m *Mutation) {
	f.filtered = f.filtered || m.DeleteWhere != nil
	if f.keys == nil {
		f.keys = map[string]bool{}
	}
	for key := range m.changedKeys {
		f.keys[key] = true
	}
}

// changedKeys drops leading zeros, because 007 is 7 in a store of numeric ids. With string ids, taking
// the two for the same document only delays a mutation.
func (m *Mutation) changedKeys(yield func(string) bool) {
	for _, keys := range []Keys{m.Puts, m.Updates, m.Deletes} {
		for i := range keys.Len() {
			if !yield(strings.TrimLeft(keys.At(i).String(), "0")) {
				return
			}
		}
	}
}
