package commit

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/gdsembed/gdsembed/internal/store/component"
	"github.com/gdsembed/gdsembed/internal/store/lock"
	"github.com/gdsembed/gdsembed/internal/store/manifest"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

// removedManifestFile is the manifest's name while Remove runs. The store is gone from the moment of
// that rename, and a Remove that was cut short can still tell which files are the store's.
const removedManifestFile = manifest.Name + ".removed"

// Remove deletes the store at path, and the folder if that is then empty.
func Remove(ctx context.Context, fs vfs.FS, path string) error {
	path, err := filepath.Abs(path)
	if err != nil {
		return err
	}
	dir, err := fs.OpenDir(path)
	if err != nil {
		return manifest.NotAStore(path, err)
	}
	defer dir.Close()
	if _, _, err := manifestToRemove(dir); err != nil { // leave no lock file in someone else's folder
		return err
	}
	held, ticket, err := lock.AcquireIdle(ctx, dir, 0)
	if err != nil {
		return lockError(path, err)
	}
	defer ticket.Leave()
	err = removeFiles(dir)
	held.Unlock()
	if err == nil && !dir.Moved() {
		_ = dir.RemoveSelf() // it stays if it holds other files, or is a link or a mount point
	}
	return err
}

func manifestToRemove(dir *vfs.Dir) (m manifest.Manifest, name string, err error) {
	m, err = component.ReadManifest(&dir.Folder)
	if errors.Is(err, os.ErrNotExist) {
		if m, err := manifest.Read(&dir.Folder, removedManifestFile); err == nil {
			return m, removedManifestFile, nil
		}
	}
	return m, manifest.Name, err
}

func removeFiles(dir *vfs.Dir) error {
	m, name, err := manifestToRemove(dir)
	if err != nil {
		return err
	}
	if err := dir.Rename(name, removedManifestFile); err != nil {
		return err
	}
	if err := removeWorkFiles(dir, m.NextSegment+numbersAhead, func(string) bool { return false }); err != nil {
		return err
	}
	if err := errors.Join(dir.Sync(), dir.Remove(removedManifestFile)); err != nil {
		return err
	}
	return dir.Sync()
}
