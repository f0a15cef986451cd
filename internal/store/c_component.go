package store

import "context"

// Component is one kind of file in a store. Its functions are all that commits, merges, compactions,
// copies and checks know of that kind. A segment may lack any component but its records and table.
type Component struct {
	// Name stands for the component in the manifest, and ends the names of its files.
	Name string
	// Write adds the component's file, if it has anything to say, to the segment of a commit.
	// It is nil if something else writes the files.
	Write func(context.Context, *job) error
	// Merge adds its file to a segment that replaces others. If it is nil, Write does that too.
	Merge func(context.Context, *job) error
	// Copy copies one of its files for a snapshot. If it is nil, the bytes are copied as they are.
	Copy func(c *copier, f *openFile) (fileMeta, error)
	// Verify checks one of its files, which is present. It returns damage, or passes it to v.Note.
	// segment is -1 for a file of the whole store.
	Verify func(v *verifier, segment int, f *openFile) error
	// FromCentroids marks files that a new sketch makes obsolete. Building the sketch drops them.
	FromCentroids bool
	// Advice, if set, is appended to each report of damage to its files.
	Advice string
}

// job is a new segment that waits for its files.
type job struct {
	// builder has the segment's documents and deletions, of which there may be none. It takes the files.
	builder *builder
	// manifest is the commit in the making. Write may change it, and Merge must not.
	manifest *manifest
	// source is the commit that the work began on.
	source *Stack
	// In a merge, the new segment replaces source.Segments[from:to].
	from, to int
	// warn reports a fault that does not stop a commit. It is nil in a merge.
	warn func(error)
}
