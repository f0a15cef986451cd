package vfs

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Dir is a Folder that can be changed. Every change goes through an os.Root, so it lands in this
// folder even after another has taken its path.
type Dir struct {
	Folder
	fs    FS
	root  *os.Root
	floor Floor
}

// OpenDir opens the folder that is at path now.
func (fs FS) OpenDir(path string) (*Dir, error) {
	root, err := os.OpenRoot(path + "/") // the slash makes a plain file ENOTDIR, and a pipe not block
	if err != nil {
		return nil, err
	}
	handle, err := root.Open(".")
	if err != nil {
		return nil, errors.Join(err, root.Close())
	}
	return &Dir{Folder: Folder{path, handle}, fs: fs, root: root}, nil
}

// Close closes the folder. Its open files stay open.
func (d *Dir) Close() error { return errors.Join(d.Folder.Close(), d.root.Close()) }

// withPath puts the whole path into an error of os.Root, which has the file's name only.
func (d *Dir) withPath(err error) error {
	if failure, ok := errors.AsType[*os.PathError](err); ok {
		failure.Path = d.Path(failure.Path)
	}
	if failure, ok := errors.AsType[*os.LinkError](err); ok {
		failure.Old, failure.New = d.Path(failure.Old), d.Path(failure.New)
	}
	return err
}

func (d *Dir) createNew(name string) (*os.File, error) {
	file, err := d.root.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o666)
	return file, d.withPath(err)
}

// Create makes a file that must not exist yet, so it never writes through a link.
func (d *Dir) Create(name string) (*File, error) {
	return d.create(d.Path(name), func() (*os.File, error) { return d.createNew(name) })
}

// ScratchPrefix starts the name that a scratch file has for an instant.
const ScratchPrefix = ".gdsembed-scratch-"

// Scratch makes a nameless file on the folder's disk, which goes when it is closed or the process dies.
func (d *Dir) Scratch() (*File, error) {
	return d.create("", func() (*os.File, error) {
		name := fmt.Sprint(ScratchPrefix, rand.Uint64())
		file, err := d.createNew(name)
		if err != nil {
			return nil, err
		}
		if err := d.root.Remove(name); err != nil && !errors.Is(err, os.ErrNotExist) { // a writer may sweep it first
			return nil, errors.Join(d.withPath(err), file.Close())
		}
		return file, nil
	})
}

// TemporaryScratch is Scratch in the system's temporary folder.
func TemporaryScratch() (*File, error) {
	dir, err := FS{}.OpenDir(os.TempDir())
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return dir.Scratch()
}

// OpenLockFile opens or makes a file to lock. Lock files hold nothing that must survive a crash, so
// this and RemoveLockFile are not intercepted.
func (d *Dir) OpenLockFile(name string) (*os.File, error) {
	file, err := d.root.OpenFile(name, os.O_RDWR|os.O_CREATE, 0o666)
	return file, d.withPath(err)
}

// RemoveLockFile deletes a lock file if it can. A file that stays behind does no harm.
func (d *Dir) RemoveLockFile(name string) { _ = d.root.Remove(name) }

// Rename replaces a file atomically.
func (d *Dir) Rename(from, to string) error {
	op := Op{Kind: Rename, Path: d.Path(from), To: d.Path(to)}
	return d.fs.run(op, func() error { return d.withPath(d.root.Rename(from, to)) })
}

// Remove deletes a file, if there is one.
func (d *Dir) Remove(name string) error {
	err := d.fs.run(Op{Kind: Remove, Path: d.Path(name)}, func() error { return d.withPath(d.root.Remove(name)) })
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	return err
}

// List returns the names in the folder.
func (d *Dir) List() ([]string, error) {
	listing, err := d.root.Open(".")
	if err != nil {
		return nil, d.withPath(err)
	}
	defer listing.Close()
	return listing.Readdirnames(0)
}

// Sync makes the creations, renames and removals in the folder durable.
func (d *Dir) Sync() error { return d.fs.run(Op{Kind: SyncDir, Path: d.path}, d.handle.Sync) }

// MoveTo renames the folder itself. It never replaces another.
func (d *Dir) MoveTo(path string) error {
	err := d.fs.run(Op{Kind: Rename, Path: d.path, To: path}, func() error { return os.Rename(d.path, path) })
	if err == nil {
		d.path = path
	}
	return err
}

// SyncParent makes MoveTo durable.
func (d *Dir) SyncParent() error {
	parent, err := d.fs.OpenDir(filepath.Dir(d.path))
	if err != nil {
		return err
	}
	defer parent.Close()
	return parent.Sync()
}

// RemoveSelf deletes the folder itself, which must be empty.
func (d *Dir) RemoveSelf() error {
	return d.fs.run(Op{Kind: Remove, Path: d.path}, func() error { return unix.Rmdir(d.path) })
}
