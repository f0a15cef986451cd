package store

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gdsembed/gdsembed/internal/store/vfs"
	"golang.org/x/sys/unix"
)

// openFile is one of a store's files, open for reading. The snapshots that list it share it, so that a
// commit leaves its mapping, and the page tables behind that, in place.
type openFile struct {
	fileMeta
	path string
	// A data file is read through handle, and any other file through mapped. Both are nil if the file
	// is missing, which fails only the work that needs the file.
	handle *os.File
	mapped mapping

	advice string      // follows each report of damage
	opened os.FileInfo // nil if the file is missing
	users  atomic.Int64

	parsing  sync.Once
	parsed   any
	parseErr error
}

// openFiles are the files of a segment, or of the store as a whole.
type openFiles []*openFile

// opener opens the files in a store's folder.
type opener struct {
	folder *vfs.Folder
	// advice returns what to tell users whose file of a component is damaged, or "".
	advice func(component string) string
}

// openAll opens the listed files. It shares any that is among earlier, if the folder still has that very file.
func (o opener) openAll(list fileList, earlier openFiles) (files openFiles, err error) {
	for _, meta := range list {
		i := slices.IndexFunc(earlier, func(f *openFile) bool { return f.fileMeta == meta && f.stillIn(o.folder) })
		var f *openFile
		if i >= 0 {
			f = earlier[i]
		} else if f, err = o.openOne(meta); err != nil {
			return nil, errors.Join(err, files.release())
		}
		f.users.Add(1)
		files = append(files, f)
	}
	return files, nil
}

func (o opener) openOne(meta fileMeta) (*openFile, error) {
	f := &openFile{fileMeta: meta, path: o.folder.Path(meta.Name), advice: o.advice(meta.Component)}
	handle, info, err := regular(o.folder.Open(meta.Name))
	if errors.Is(err, os.ErrNotExist) {
		return f, nil
	}
	if err != nil {
		return nil, err
	}
	f.opened = info
	if meta.Component == dataComponent {
		f.handle = handle
		return f, nil
	}
	defer handle.Close()
	if info.Size() > 0 {
		f.mapped, err = mapFile(handle, info.Size(), unix.PROT_READ)
	}
	return f, err
}

// stillIn reports whether the file's name leads to the file that was opened, or still to none.
// A restored copy can have the same name with other contents.
func (f *openFile) stillIn(folder *vfs.Folder) bool {
	now, err := folder.Stat(f.Name)
	if f.opened == nil {
		return errors.Is(err, os.ErrNotExist)
	}
	return err == nil && os.SameFile(f.opened, now) && f.opened.ModTime().Equal(now.ModTime())
}

// of returns the file of a component, or nil if none is listed.
func (files openFiles) of(component string) *openFile {
	if i := slices.IndexFunc(files, func(f *openFile) bool { return f.Component == component }); i >= 0 {
		return files[i]
	}
	return nil
}

// release drops one reference to each file. The last reference closes it.
func (files openFiles) release() (err error) {
	for _, f := range files {
		if f.users.Add(-1) > 0 {
			continue
		}
		if f.handle != nil {
			err = errors.Join(err, f.handle.Close())
		}
		err = errors.Join(err, f.mapped.close())
	}
	return err
}

// damaged returns ErrCorrupt for the file, with its component's advice.
func (f *openFile) damaged(format string, args ...any) error {
	return damaged(f.path, "%s%s", fmt.Sprintf(format, args...), f.advice)
}

// checkPresent returns ErrCorrupt if the file is missing.
func (f *openFile) checkPresent() error {
	if f.opened == nil && f.handle == nil {
		return f.damaged("the file is missing")
	}
	return nil
}

// parseOnce runs parse at the first use of a mapped file, and returns that result from then on.
// It runs under the snapshot's View.
func parseOnce[T any](f *openFile, parse func() (T, error)) (T, error) {
	f.parsing.Do(func() {
		f.parseErr = f.damaged("the file is missing, or was cut short while open") // stays if parse faults
		if f.opened != nil {
			f.parsed, f.parseErr = parse()
		}
	})
	parsed, _ := f.parsed.(T) // the zero value after an error
	return parsed, f.parseErr
}
