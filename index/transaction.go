package index

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/gdsembed/gdsembed/internal/vfs"
)

const nextManifestFile = manifestFile + ".new"

// transaction holds the lock while new segments are written. Nothing refers to them until publish
// replaces the manifest, so a transaction that fails or dies leaves only files to sweep away.
type transaction struct {
	workspace
	lock     *os.File
	base     *Store   // the store as the transaction found it
	manifest manifest // the store as it will be
	creating bool     // whether the store does not exist yet
	target   string   // where the store is or will be; differs from dir while it is staged
}

func beginTransaction(fs vfs.FS, dir string) (*transaction, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	if _, err := readManifest(dir); err != nil { // leave no lock file in someone else's folder
		return nil, err
	}
	t := &transaction{workspace: workspace{fs, dir}, target: dir}
	if t.lock, err = lock(dir, dir); err != nil {
		return nil, err
	}
	if t.base, err = Open(dir); err == nil {
		err = t.sweep()
	}
	if err != nil {
		t.release()
		return nil, err
	}
	t.manifest = t.base.manifest
	t.manifest.Segments = slices.Clone(t.manifest.Segments)
	t.manifest.Generation++
	return t, nil
}

// publish makes the transaction's manifest the store's, durably.
func (t *transaction) publish(ctx context.Context) error {
	if t.manifest.Documents > MaxDocuments {
		return errTooManyDocuments
	}
	if len(t.manifest.Segments) > maxSegments {
		return invalid("%s has reached the limit of %d segments; compact it", t.target, maxSegments)
	}
	data, err := t.manifest.encode()
	if err != nil {
		return err
	}
	next := filepath.Join(t.dir, nextManifestFile)
	err = t.writeFile(next, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
	if err != nil {
		return err
	}
	// The segments' names must be durable before a manifest that lists them can be.
	if err := t.fs.SyncDir(t.dir); err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := t.fs.Rename(next, filepath.Join(t.dir, manifestFile)); err != nil {
		return err
	}
	changed := t.dir
	if t.dir != t.target {
		if err := t.unstage(); err != nil {
			return err
		}
		changed = filepath.Dir(t.target)
	}
	t.creating = false
	if err := t.fs.SyncDir(changed); err != nil {
		return fmt.Errorf("the commit to %s is visible, but may not survive a power loss: %w", t.target, err)
	}
	return nil
}

// end removes the files that the store does not need, whether or not the transaction was
// published, and releases the lock. The next writer removes whatever this one fails to.
func (t *transaction) end() error {
	if !t.creating {
		defer t.release()
		return t.sweep()
	}
	err := t.clear()
	t.release()
	if err == nil && t.dir != t.target {
		err = t.fs.Remove(t.dir)
	}
	return err
}

func (t *transaction) release() {
	if t.base != nil {
		t.base.Close()
	}
	unlock(t.dir, t.lock)
}

// workFile matches the names that writers make, other than the manifest and the lock.
// No file with another name is ever removed.
var workFile = regexp.MustCompile(`^(\d{6,}\.(data|table|names)|` + vfs.ScratchPrefix + `\d+|` +
	regexp.QuoteMeta(nextManifestFile) + `|` + partialFile + `)$`)

// sweep removes the work files that the manifest on disk does not list.
func (t *transaction) sweep() error {
	m, err := readManifest(t.dir)
	if err != nil {
		return err
	}
	listed := make(map[string]bool)
	for _, meta := range m.Segments {
		listed[meta.dataPath(t.dir)] = true
		listed[meta.path(t.dir, tableSuffix)] = true
		listed[meta.path(t.dir, namesSuffix)] = true
	}
	return t.removeWorkFiles(listed)
}

func (t *transaction) removeWorkFiles(keep map[string]bool) error {
	files, err := os.ReadDir(t.dir)
	if err != nil {
		return err
	}
	files = slices.DeleteFunc(files, func(file os.DirEntry) bool {
		return !workFile.MatchString(file.Name()) || keep[filepath.Join(t.dir, file.Name())]
	})
	if len(files) == 0 {
		return nil
	}
	// A power loss must not bring back an older manifest that lists these files.
	if err := t.fs.SyncDir(t.dir); err != nil && !t.creating {
		return err
	}
	for _, file := range files {
		if err := t.remove(file.Name()); err != nil {
			return err
		}
	}
	return nil
}

func (t *transaction) remove(name string) error {
	if err := t.fs.Remove(filepath.Join(t.dir, name)); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}
