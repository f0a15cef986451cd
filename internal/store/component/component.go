// Package component defines the kinds of file that a store has. To add a kind, write a [Component] and
// list it in [All]. Commits, merges, compactions, copies, sweeps and checks then cover its files.
package component

import (
	"context"

	"github.com/gdsembed/gdsembed/internal/store/manifest"
	"github.com/gdsembed/gdsembed/internal/store/metafile"
	"github.com/gdsembed/gdsembed/internal/store/segment"
	"github.com/gdsembed/gdsembed/internal/store/stack"
)

// Component is one kind of file in a store. Its functions are all that commits, merges, compactions,
// copies and checks know of that kind. A segment may lack any component but its records and table.
type Component struct {
	// Name stands for the component in the manifest, and ends the names of its files.
	Name string
	// Write adds the component's file, if it has anything to say, to the segment of a commit.
	// It is nil if something else writes the files.
	Write func(context.Context, *Job) error
	// Merge adds its file to a segment that replaces others. If it is nil, Write does that too.
	Merge func(context.Context, *Job) error
	// Copy copies one of its files for a snapshot. If it is nil, the bytes are copied as they are.
	Copy func(c *copier, f *segment.File) (manifest.File, error)
	// Verify checks one of its files, which is present. It returns damage, or passes it to v.Note.
	// segment is -1 for a file of the whole store.
	Verify func(v *Verifier, seg int, f *segment.File) error
	// FromCentroids marks files that a new sketch makes obsolete. Building the sketch drops them.
	FromCentroids bool
	// Advice, if set, is appended to each report of damage to its files.
	Advice string
}

// Job is a new segment that waits for its files.
type Job struct {
	// Builder has the segment's documents and deletions, of which there may be none. It takes the files.
	Builder *segment.Builder
	// Manifest is the commit in the making. Write may change it, and Merge must not.
	Manifest *manifest.Manifest
	// Source is the commit that the work began on.
	Source *stack.Stack
	// Metadata has the objects of a commit's puts, and Updates the new objects of older documents. Each may be nil.
	Metadata, Updates *metafile.Builder
	// In a merge, the new segment replaces source.Segments[from:to].
	From, To int
	// Warn reports a fault that does not stop a commit. It is nil in a merge.
	Warn func(error)
}
