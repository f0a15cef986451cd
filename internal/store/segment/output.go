package segment

import (
	"errors"
	"io"
	"slices"

	"github.com/gdsembed/gdsembed/internal/store/manifest"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

// Output writes new files into a store's folder, and lists them for the manifest.
type Output struct {
	Dir   *vfs.Dir
	Files manifest.Files
	// Suffix ends each file's name on disk until the caller renames it.
	Suffix  string
	created []string
}

// AddFile writes and syncs a component's file, and lists it with the Check that fill returns.
// The numbers are for [manifest.FileName].
func (o *Output) AddFile(component string, numbers []uint64, fill func(io.Writer) (check uint32, err error)) error {
	meta := manifest.File{Component: component, Name: manifest.FileName(component, numbers...)}
	o.created = append(o.created, meta.Name+o.Suffix)
	err := vfs.WriteFile(o.Dir, meta.Name+o.Suffix, func(w io.Writer) (err error) {
		meta.Check, err = fill(w)
		return err
	})
	if err == nil {
		o.Files = append(o.Files, meta)
	}
	return err
}

// Discard removes files that will not be used, to free their space at once. If Discard fails to remove a
// file, a later sweep does.
func (o *Output) Discard() {
	for _, name := range o.created {
		_ = o.Dir.Remove(name)
	}
}

// Remove takes back the files of some components, so that they can be written again.
func (o *Output) Remove(components ...string) (err error) {
	o.Files = slices.DeleteFunc(o.Files, func(f manifest.File) bool {
		if !slices.Contains(components, f.Component) {
			return false
		}
		err = errors.Join(err, o.Dir.Remove(f.Name+o.Suffix))
		return true
	})
	return err
}
