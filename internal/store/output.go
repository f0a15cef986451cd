package store

import (
	"io"

	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

// output writes new files into a store's folder, and lists them for the manifest.
type output struct {
	dir   *vfs.Dir
	files fileList
	// suffix ends each file's name on disk until the caller renames it.
	suffix  string
	created []string
}

// addFile writes and syncs a component's file, and lists it with the Check that fill returns.
// The numbers are for [manifest.FileName].
func (o *output) addFile(component string, numbers []uint64, fill func(io.Writer) (check uint32, err error)) error {
	meta := fileMeta{Component: component, Name: fileName(component, numbers...)}
	o.created = append(o.created, meta.Name+o.suffix)
	err := writeFile(o.dir, meta.Name+o.suffix, func(w io.Writer) (err error) {
		meta.Check, err = fill(w)
		return err
	})
	if err == nil {
		o.files = append(o.files, meta)
	}
	return err
}

// discard removes files that will not be used, to free their space at once. A later sweep removes
// whatever it fails to.
func (o *output) discard() {
	for _, name := range o.created {
		_ = o.dir.Remove(name)
	}
}
