package commit

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"syscall"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/internal/store/component"
	"github.com/gdsembed/gdsembed/internal/store/lock"
	"github.com/gdsembed/gdsembed/internal/store/manifest"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
	"github.com/google/uuid"
)

// A new store is written in the sibling folder .NAME.partial and renamed when it is whole.
//
// An empty folder that already exists may be a mount point or have its own permissions, so it is
// filled in place. In both cases the empty file partialFile marks the contents as disposable until
// the store is whole. Without it they could be a user's files, or a store that has lost its manifest.

// CreateOptions are what a new store records beside its shape.
type CreateOptions struct {
	Named    bool
	Encoding manifest.Encoding
	Model    string
}

// Create starts the first commit of a new store at target. The shape is a valid one, or zero for a store
// whose first put will fix it.
func Create(fs vfs.FS, target string, shape base.Shape, opts CreateOptions) (*Transaction, error) {
	encoding, err := manifest.NewEncodingInfo(opts.Encoding, shape)
	if err != nil {
		return nil, err
	}
	if err := manifest.CheckModelName(opts.Model); err != nil && opts.Model != "" {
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
	empty := manifest.Manifest{Format: manifest.LatestFormat, UUID: id, Shape: shape, Named: opts.Named, NextSegment: 1, Encoding: encoding, Model: opts.Model}
	t := &Transaction{Target: target, Creating: true, Manifest: empty.Next()}
	if err := t.openNewFolder(fs); err != nil {
		return nil, err
	}
	t.lock, err = lock.Try(t.Dir, lock.Commit)
	if err != nil {
		t.Dir.Close()
		return nil, lockError(target, err)
	}
	if err := t.checkVacant(); err != nil { // another creator may have just finished
		t.lock.Unlock()
		t.Dir.Close()
		return nil, err
	}
	if t.Base, err = component.Open(&t.Dir.Folder, empty, nil); err == nil {
		err = t.prepare()
	}
	if err != nil {
		_ = t.End() // the first error is the one to report
		return nil, err
	}
	return t, nil
}

// openNewFolder opens the staging folder, or the target if that exists.
func (t *Transaction) openNewFolder(fs vfs.FS) error {
	path := t.Target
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
	t.Dir, err = fs.OpenDir(path)
	if errors.Is(err, syscall.ENOTDIR) {
		return errExists(t.Target)
	}
	if err != nil {
		return err
	}
	if err := t.checkVacant(); err != nil { // leave no lock file in someone else's folder
		t.Dir.Close()
		return err
	}
	return nil
}

// checkVacant returns ErrExists unless the folder is empty or holds only an abandoned creation.
func (t *Transaction) checkVacant() error {
	if t.staged && t.Dir.Moved() { // its last creator has made it the store
		return errExists(t.Target)
	}
	isMarker := func(name string) bool {
		info, err := t.Dir.Stat(name)
		return err == nil && info.Mode().IsRegular() && info.Size() == 0
	}
	names, err := t.Dir.List()
	abandoned := isMarker(partialFile)
	for _, name := range names {
		_, statErr := t.Dir.Stat(name)
		switch {
		case name == "lost+found":
		case name == lock.Commit && (statErr != nil || isMarker(name)):
		case abandoned && (isWorkFile(name, unpublished) || t.staged && name == manifest.Name):
		default:
			return errExists(t.Dir.Path(""))
		}
	}
	return err
}

// prepare removes what a creator that died left behind, and marks the folder.
func (t *Transaction) prepare() error {
	if err := clearUnpublished(t.Dir); err != nil {
		return err
	}
	if err := vfs.WriteFile(t.Dir, partialFile, func(io.Writer) error { return nil }); err != nil {
		return err
	}
	return t.Dir.Sync()
}
