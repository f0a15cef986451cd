package index

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/gdsembed/gdsembed/internal/vfs"
	"github.com/google/uuid"
)

// A new store is written in the sibling folder .NAME.partial and renamed when it is whole.
//
// An empty folder that already exists may be a mount point or have its own permissions, so it is
// filled in place. Until the manifest is there, partialFile marks the contents as disposable:
// without it they could be a store that has lost its manifest.
const partialFile = "PARTIAL"

func createTransaction(fs vfs.FS, target string, shape Shape, named bool) (*transaction, error) {
	if err := shape.Validate(); err != nil {
		return nil, err
	}
	if target == "" {
		return nil, invalid("the store's path is empty")
	}
	target, err := filepath.Abs(target)
	if err != nil {
		return nil, err
	}
	id, err := uuid.NewRandom()
	if err != nil {
		return nil, err
	}
	m := manifest{UUID: id, Generation: 1, Shape: shape, Named: named, NextSegment: 1}
	t := &transaction{workspace: workspace{fs, target}, base: &Store{manifest: m}, manifest: m, creating: true, target: target}
	if _, err = os.Lstat(target); errors.Is(err, os.ErrNotExist) {
		t.dir = filepath.Join(filepath.Dir(target), "."+filepath.Base(target)+".partial")
		err = fs.MkdirAll(t.dir)
	} else if err == nil {
		err = checkVacant(target)
	}
	if err != nil {
		return nil, err
	}
	if t.lock, err = lock(t.dir, target); err != nil {
		return nil, err
	}
	if t.dir == target {
		if err := checkVacant(target); err != nil { // another creator may have just finished
			t.release()
			return nil, err
		}
	}
	if err := t.prepare(); err != nil {
		_ = t.end()
		return nil, err
	}
	return t, nil
}

// checkVacant returns ErrExists unless dir is empty or holds only an abandoned creation.
func checkVacant(dir string) error {
	files, err := os.ReadDir(dir)
	if errors.Is(err, syscall.ENOTDIR) {
		return errExists(dir)
	}
	abandoned := slices.ContainsFunc(files, func(file os.DirEntry) bool { return file.Name() == partialFile })
	for _, file := range files {
		name := file.Name()
		if name != lockFile && name != "lost+found" && (!abandoned || !workFile.MatchString(name)) {
			return errExists(dir)
		}
	}
	return err
}

func errExists(dir string) error {
	return fmt.Errorf("%s %w and is not an empty folder; remove it or choose another path", dir, ErrExists)
}

// prepare removes what a creator that died left behind, and marks a folder that is filled in place.
func (t *transaction) prepare() error {
	if err := t.clear(); err != nil || t.dir != t.target {
		return err
	}
	if err := t.writeFile(filepath.Join(t.dir, partialFile), func(io.Writer) error { return nil }); err != nil {
		return err
	}
	return t.fs.SyncDir(t.dir)
}

// clear removes an unpublished store. The marker goes last, in case this is cut short too.
func (t *transaction) clear() error {
	if err := t.remove(manifestFile); err != nil {
		return err
	}
	if err := t.removeWorkFiles(map[string]bool{filepath.Join(t.dir, partialFile): true}); err != nil {
		return err
	}
	return t.removeWorkFiles(nil)
}

// unstage moves a whole new store to its path.
func (t *transaction) unstage() error {
	if err := t.fs.SyncDir(t.dir); err != nil {
		return err
	}
	err := t.fs.Rename(t.dir, t.target)
	if errors.Is(err, os.ErrExist) || errors.Is(err, syscall.ENOTDIR) {
		return errExists(t.target)
	}
	if err == nil {
		t.dir = t.target
	}
	return err
}
