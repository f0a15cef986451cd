package store

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"syscall"

	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/internal/store/lock"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
	"github.com/google/uuid"
)

// A new store is written in the sibling folder .NAME.partial and renamed when it is whole.
//
// An empty folder that already exists may be a mount point or have its own permissions, so it is
// filled in place. In both cases the empty file partialFile marks the contents as disposable until
// the store is whole. Without it they could be a user's files, or a store that has lost its manifest.
const partialFile = "PARTIAL"

// newStoreOptions are what a new store records beside its shape.
type newStoreOptions struct {
	Named    bool
	Encoding Encoding
	Model    string
}

// createTransaction starts the first commit of a new store at target.
func createTransaction(fs vfs.FS, target string, shape Shape, opts newStoreOptions) (*transaction, error) {
	if err := shape.Validate(); err != nil {
		return nil, err
	}
	encoding, err := newEncodingMeta(opts.Encoding, shape)
	if err != nil {
		return nil, err
	}
	if err := checkModelName(opts.Model); err != nil && opts.Model != "" {
		return nil, err
	}
	if target == "" {
		return nil, invalid.Errorf("the store's path is empty")
	}
	target, err = filepath.Abs(target)
	if err != nil {
		return nil, err
	}
	id, err := uuid.NewRandom()
	if err != nil {
		return nil, err
	}
	empty := manifest{Format: latestFormat, UUID: id, Shape: shape, Named: opts.Named, NextSegment: 1, Encoding: encoding, Model: opts.Model}
	t := &transaction{target: target, creating: true, manifest: empty.next()}
	if err := t.openNewFolder(fs); err != nil {
		return nil, err
	}
	t.lock, err = lock.Try(t.dir, lock.Commit)
	if err != nil {
		t.dir.Close()
		return nil, lockError(target, err)
	}
	if err := t.checkVacant(); err != nil { // another creator may have just finished
		t.lock.Unlock()
		t.dir.Close()
		return nil, err
	}
	if t.base, err = openSnapshot(&t.dir.Folder, empty, nil); err == nil {
		err = t.prepare()
	}
	if err != nil {
		_ = t.end() // the first error is the one to report
		return nil, err
	}
	return t, nil
}

// openNewFolder opens the staging folder, or the target if that exists.
func (t *transaction) openNewFolder(fs vfs.FS) error {
	path := t.target
	_, err := os.Lstat(path)
	if errors.Is(err, os.ErrNotExist) {
		t.staged = true
		path = filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".partial")
		if info, err := os.Lstat(path); err == nil && !info.IsDir() {
			return errExists(path)
		}
		err = fs.MkdirAll(path)
	}
	if err != nil {
		return err
	}
	t.dir, err = fs.OpenDir(path)
	if errors.Is(err, syscall.ENOTDIR) {
		return errExists(t.target)
	}
	if err != nil {
		return err
	}
	if err := t.checkVacant(); err != nil { // leave no lock file in someone else's folder
		t.dir.Close()
		return err
	}
	return nil
}

// checkVacant returns ErrExists unless the folder is empty or holds only an abandoned creation.
func (t *transaction) checkVacant() error {
	if t.staged && t.dir.Moved() { // its last creator has made it the store
		return errExists(t.target)
	}
	isMarker := func(name string) bool {
		info, err := t.dir.Stat(name)
		return err == nil && info.Mode().IsRegular() && info.Size() == 0
	}
	names, err := t.dir.List()
	abandoned := isMarker(partialFile)
	for _, name := range names {
		_, statErr := t.dir.Stat(name)
		switch {
		case name == "lost+found":
		case name == lock.Commit && (statErr != nil || isMarker(name)):
		case abandoned && (isWorkFile(name, math.MaxUint64) || t.staged && name == manifestFile):
		default:
			return errExists(t.dir.Path(""))
		}
	}
	return err
}

func errExists(dir string) error {
	return fmt.Errorf("%s %w and is not an empty folder; remove it or choose another path", dir, ErrExists)
}

// prepare removes what a creator that died left behind, and marks the folder.
func (t *transaction) prepare() error {
	if err := t.clear(); err != nil {
		return err
	}
	if err := writeFile(t.dir, partialFile, func(io.Writer) error { return nil }); err != nil {
		return err
	}
	return t.dir.Sync()
}

// clear removes an unpublished store. The marker goes last, in case this is cut short too.
func (t *transaction) clear() error {
	if err := t.dir.Remove(manifestFile); err != nil {
		return err
	}
	if err := t.removeWorkFiles(math.MaxUint64, func(name string) bool { return name == partialFile }); err != nil {
		return err
	}
	return t.removeWorkFiles(math.MaxUint64, func(string) bool { return false })
}

// unstage moves a whole new store to its path.
func (t *transaction) unstage() error {
	if err := t.dir.Sync(); err != nil {
		return err
	}
	err := t.dir.MoveTo(t.target)
	if errors.Is(err, os.ErrExist) || errors.Is(err, syscall.ENOTDIR) {
		return errExists(t.target)
	}
	t.staged = err != nil
	return err
}
