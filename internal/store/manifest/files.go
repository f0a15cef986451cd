package manifest

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gdsembed/gdsembed/internal/base"
)

// The components whose files every format has had. Package component has the whole list.
const (
	DataComponent      = "data"
	TableComponent     = "table"
	NamesComponent     = "names"
	CentroidsComponent = "centroids"
	SketchComponent    = "sketch"
)

// ResidualsComponent is the part of a sketch that a segment may lack.
const ResidualsComponent = "residuals"

// MaxFileBytes is the size of the largest data file: what a table entry's offset can address.
const MaxFileBytes = 1<<48 - 4096

// File is the manifest's entry for one immutable file.
type File struct {
	Component string `json:"component"` // that writes and reads it
	Name      string `json:"name"`      // in the store's folder, unless Adopted
	// Check is a checksum or a salt that ties the file to this entry. Its meaning is the component's.
	Check uint32 `json:"check,omitempty"`
	// Adopted marks a data file that another program wrote. Its Name is a path, and a relative path
	// starts at the store.
	Adopted bool `json:"adopted,omitempty"`
}

// Files is the files of a segment, or of the store as a whole. Commits share a list, so a change makes a
// new list.
type Files []File

// has reports whether the list has a file of a component.
func (l Files) has(component string) bool {
	return slices.ContainsFunc(l, func(f File) bool { return f.Component == component })
}

func (l Files) plausible() bool {
	return !slices.ContainsFunc(l, func(f File) bool {
		if f.Adopted {
			return f.Component != DataComponent || f.Name == ""
		}
		ending, _ := ParseFileName(f.Name)
		return ending == "" || ending != f.Component
	})
}

// FileName names a component's file. The first number is that file's segment, or for a file of the
// whole store, a number drawn from the same sequence. A second number is the sketch that it belongs to.
func FileName(component string, numbers ...uint64) string {
	var name []byte
	for _, number := range numbers {
		name = fmt.Appendf(name, "%06d.", number)
	}
	return string(name) + component
}

// ParseFileName is the inverse of fileName. It returns no component for any other name.
func ParseFileName(name string) (component string, numbers []uint64) {
	parts := strings.Split(name, ".")
	component = parts[len(parts)-1]
	for _, digits := range parts[:len(parts)-1] {
		number, _ := strconv.ParseUint(digits, 10, 64) // anything but a number fails the comparison below
		numbers = append(numbers, number)
	}
	if len(numbers) == 0 || len(numbers) > 2 || strings.Contains(component, "/") || FileName(component, numbers...) != name {
		return "", nil
	}
	return component, numbers
}

// Segment is the manifest's entry for a segment.
type Segment struct {
	Number uint64 `json:"number"`
	Newest uint64 `json:"newest"` // the latest generation whose writes it holds
	// Entries counts the documents and deletions in its table. Without entries, the segment has no data,
	// table or names file, and its ids run from 0 to -1.
	Entries   int64 `json:"entries"`
	FirstID   int64 `json:"first_id"`
	LastID    int64 `json:"last_id"`
	DataBytes int64 `json:"data_bytes"`
	NameBytes int64 `json:"name_bytes,omitempty"`
	Damaged   bool  `json:"damaged,omitempty"` // a merge met damage in it, so later merges leave it alone
	Files     Files `json:"files"`

	// Earlier formats have these keys in place of Files. Reading moves them there.
	Format2Adopted string `json:"adopted,omitempty"`
	Format2Salt    uint32 `json:"sketch_salt,omitempty"`
}

// Dense reports whether the ids are consecutive, so that the table need not list them.
func (s *Segment) Dense() bool { return s.LastID-s.FirstID == s.Entries-1 }

// Adopted reports whether the segment's data file is another program's.
func (s *Segment) Adopted() bool {
	return slices.ContainsFunc(s.Files, func(f File) bool { return f.Adopted })
}

func (s *Segment) plausible(named bool) bool {
	filled := s.Entries > 0
	if s.Files.has(DataComponent) != filled || s.Files.has(TableComponent) != filled ||
		s.Files.has(NamesComponent) != (filled && named) || !s.Files.plausible() {
		return false
	}
	if !filled {
		return s.Entries == 0 && s.FirstID == 0 && s.LastID == -1 && s.DataBytes == 0
	}
	return s.Entries <= base.MaxDocuments && s.FirstID >= 0 && s.LastID >= s.FirstID && s.LastID-s.FirstID >= s.Entries-1 &&
		min(s.DataBytes, s.NameBytes) >= 0 && max(s.DataBytes, s.NameBytes) <= MaxFileBytes
}
