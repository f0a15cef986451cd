package segment

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gdsembed/gdsembed/internal/store/damage"
	"github.com/gdsembed/gdsembed/internal/store/manifest"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
	"golang.org/x/sys/unix"
)

// File is one of a store's files, open for reading. The snapshots that list it share it, so that a
// commit leaves its mapping, and the page tables behind that, in place.
type File struct {
	manifest.File
	Path string
	// A data file is read through handle, and any other file through mapped. Both are nil if the file
	// is missing, which fails only the work that needs the file.
	Handle *os.File
	Mapped vfs.Mapping

	advice string      // follows each report of damage
	opened os.FileInfo // nil if the file is missing
	users  atomic.Int64

	parsing  sync.Once
	parsed   any
	parseErr error
}

// Files are the files of a segment, or of the store as a whole.
type Files []*File

// Opener opens the files in a store's folder.
type Opener struct {
	Folder *vfs.Folder
	// Advice returns what to tell users whose file of a component is damaged, or "".
	Advice func(component string) string
}

// OpenAll opens the listed files. It shares any that is among earlier, if the folder still has that very file.
func (o Opener) OpenAll(list manifest.Files, earlier Files) (files Files, err error) {
	for _, meta := range list {
		i := slices.IndexFunc(earlier, func(f *File) bool { return f.File == meta && f.stillIn(o.Folder) })
		var f *File
		if i >= 0 {
			f = earlier[i]
		} else if f, err = o.openOne(meta); err != nil {
			return nil, errors.Join(err, files.Release())
		}
		f.users.Add(1)
		files = append(files, f)
	}
	return files, nil
}

func (o Opener) openOne(meta manifest.File) (*File, error) {
	f := &File{File: meta, Path: o.Folder.Path(meta.Name), advice: o.Advice(meta.Component)}
	handle, info, err := vfs.Regular(o.Folder.Open(meta.Name))
	if errors.Is(err, os.ErrNotExist) {
		return f, nil
	}
	if err != nil {
		return nil, err
	}
	f.opened = info
	if meta.Component == manifest.DataComponent {
		f.Handle = handle
		return f, nil
	}
	defer handle.Close()
	if info.Size() > 0 {
		f.Mapped, err = vfs.Map(handle, info.Size(), unix.PROT_READ)
	}
	return f, err
}

// stillIn reports whether the file's name still leads to the file that was opened. For a missing file, it
// reports whether the file is still missing. A restored copy can have the same name with other contents.
func (f *File) stillIn(folder *vfs.Folder) bool {
	now, err := folder.Stat(f.Name)
	if f.opened == nil {
		return errors.Is(err, os.ErrNotExist)
	}
	return err == nil && os.SameFile(f.opened, now) && f.opened.ModTime().Equal(now.ModTime())
}

// Of returns the file of a component, or nil if none is listed.
func (files Files) Of(component string) *File {
	if i := slices.IndexFunc(files, func(f *File) bool { return f.Component == component }); i >= 0 {
		return files[i]
	}
	return nil
}

// Release drops one reference to each file. The last reference closes it.
func (files Files) Release() (err error) {
	for _, f := range files {
		if f.users.Add(-1) > 0 {
			continue
		}
		if f.Handle != nil {
			err = errors.Join(err, f.Handle.Close())
		}
		err = errors.Join(err, f.Mapped.Close())
	}
	return err
}

// Damaged returns ErrCorrupt for the file, with its component's advice.
func (f *File) Damaged(format string, args ...any) error {
	return damage.Errorf(f.Path, "%s%s", fmt.Sprintf(format, args...), f.advice)
}

// CheckPresent returns ErrCorrupt if the file is missing.
func (f *File) CheckPresent() error {
	if f.opened == nil && f.Handle == nil {
		return f.Damaged("the file is missing")
	}
	return nil
}

// ParseOnce runs parse at the first use of a mapped file, and returns that result from then on.
// It runs under the snapshot's View.
func ParseOnce[T any](f *File, parse func() (T, error)) (T, error) {
	f.parsing.Do(func() {
		f.parseErr = f.Damaged("the file is missing, or was cut short while open") // stays if parse faults
		if f.opened != nil {
			f.parsed, f.parseErr = parse()
		}
	})
	parsed, _ := f.parsed.(T) // the zero value after an error
	return parsed, f.parseErr
}
