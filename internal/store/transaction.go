package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/internal/store/lock"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

const nextManifestFile = manifestFile + ".new"

// transaction holds the lock while new segments are written. Nothing refers to them until publish
// replaces the manifest, so a transaction that fails or dies leaves only files to sweep away.
type transaction struct {
	dir      *vfs.Dir
	target   string     // where the store is or will be
	creating bool       // whether the store does not exist yet
	staged   bool       // whether dir has yet to be moved to target
	lock     *lock.Lock // nil while a compaction lets others write
	base     *Stack     // the store as the transaction found it
	manifest manifest   // the store as it will be

	// compacting is the number of the segment that a running compaction writes, or 0. The segments
	// with lower numbers are its input.
	compacting uint64
	warnings   []error
}

// openTransaction opens a store's folder, and takes no lock yet.
func openTransaction(fs vfs.FS, path string) (*transaction, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	dir, err := fs.OpenDir(path)
	if err != nil {
		return nil, notAStore(path, err)
	}
	if _, err := readManifest(&dir.Folder); err != nil { // leave no lock file in someone else's folder
		dir.Close()
		return nil, err
	}
	return &transaction{dir: dir, target: path}, nil
}

func beginTransaction(ctx context.Context, fs vfs.FS, path string, patience time.Duration, earlier *Stack) (*transaction, error) {
	t, err := openTransaction(fs, path)
	if err != nil {
		return nil, err
	}
	t.lock, err = lock.Acquire(ctx, t.dir, patience)
	if err != nil {
		err = lockError(t.target, err)
	} else {
		err = t.load(earlier)
	}
	if err != nil {
		err = t.explain(err)
		_ = t.end() // the first error is the one to report
		return nil, err
	}
	return t, nil
}

// load starts the transaction from the latest commit, once it has the lock. It shares what segments
// it can with earlier, which may be nil.
func (t *transaction) load(earlier *Stack) error {
	m, err := readManifest(&t.dir.Folder)
	if err != nil {
		return err
	}
	t.base, err = openSnapshot(&t.dir.Folder, m, earlier)
	if err != nil {
		return err
	}
	t.compacting, err = runningCompaction(t.dir)
	if err != nil {
		return err
	}
	t.manifest = m.next()
	t.manifest.NextSegment = max(m.NextSegment, t.compacting+1)
	return t.sweep()
}

// newSegment starts a segment with the next number. It is part of the store once the manifest lists it.
// adopted is nil unless that file holds the segment's records.
func (t *transaction) newSegment(newest uint64, adopted *openFile) (*builder, error) {
	t.manifest.NextSegment++
	return newBuilder(output{dir: t.dir}, t.manifest, t.manifest.NextSegment-1, newest, adopted)
}

// finishSegment writes the files of the transaction's own segment. It returns the manifest's entry,
// or no entry if there was nothing to write. It runs under vfs.Guard.
func (t *transaction) finishSegment(ctx context.Context, b *builder) ([]segmentMeta, error) {
	return finishSegment(ctx, &job{builder: b, manifest: &t.manifest, source: t.base, warn: t.warn})
}

// publish makes the transaction's manifest the store's, durably.
func (t *transaction) publish(ctx context.Context) error {
	if t.manifest.Documents > MaxDocuments {
		return errTooManyDocuments
	}
	if len(t.manifest.Segments) > maxSegments {
		return invalid.Errorf("%s has reached the limit of %d segments; compact it", t.target, maxSegments)
	}
	t.manifest.clampTotals()
	t.dir.SetFloor(vfs.NoFloor) // the work is done, and the manifest is small
	data, err := t.manifest.encode()
	if err != nil {
		return err
	}
	err = writeFile(t.dir, nextManifestFile, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
	if err != nil {
		return err
	}
	// The segments' names must be durable before a manifest that lists them can be.
	if err := t.dir.Sync(); err != nil {
		return err
	}
	if err := errors.Join(ctx.Err(), t.checkInPlace()); err != nil {
		return err
	}
	if err := t.dir.Rename(nextManifestFile, manifestFile); err != nil {
		return err
	}
	syncChange := t.dir.Sync
	if t.staged {
		if err := t.unstage(); err != nil {
			return err
		}
		syncChange = t.dir.SyncParent
	}
	t.creating = false
	if err := syncChange(); err != nil {
		return fmt.Errorf("the commit to %s is visible, but may not survive a power loss: %w", t.target, err)
	}
	return nil
}

// checkInPlace returns ErrReplaced unless the locked folder is still at its path, with the commit
// that the transaction began on. Otherwise a commit would succeed where no reader sees it.
func (t *transaction) checkInPlace() error {
	if t.dir.Moved() || !t.lock.Valid() || !t.creating && t.base.manifest.outdated(&t.dir.Folder) {
		return t.errReplaced()
	}
	return nil
}

func (t *transaction) errReplaced() error {
	return fmt.Errorf("%w: %s was moved or overwritten during the write, which changed nothing", ErrReplaced, t.target)
}

// explain blames a failure on the folder's replacement if there was one, since the old folder may
// have been removed from under the work.
func (t *transaction) explain(err error) error {
	if err != nil && !errors.Is(err, ErrReplaced) && t.dir.Moved() {
		return fmt.Errorf("%w: %s was moved during the write: %w", ErrReplaced, t.target, err)
	}
	return err
}

// end removes the files that the store does not need, whether or not the transaction was
// published, and releases the lock. The next writer removes whatever this one fails to.
func (t *transaction) end() (err error) {
	defer t.dir.Close()
	switch {
	case !t.lock.Valid(): // the files are someone else's to remove
	case t.creating:
		err = t.clear()
	default:
		err = t.sweep()
	}
	t.lock.Unlock()
	if t.base != nil {
		t.base.Close() // after unlocking, because closing a removed file frees its space, which takes long
	}
	if err == nil && t.staged && t.lock != nil && !t.dir.Moved() {
		err = t.dir.RemoveSelf()
	}
	return err
}

// lockError explains why the store at path could not be locked.
func lockError(path string, err error) error {
	if errors.Is(err, ErrLocked) {
		return fmt.Errorf("%s is locked: %w", path, err)
	}
	return fmt.Errorf("cannot write to %s: %w", path, err)
}

// warn notes a fault that does not stop the commit. It keeps the first few, as one cause may give many.
func (t *transaction) warn(err error) {
	const most = 10
	if len(t.warnings) < most {
		t.warnings = append(t.warnings, err)
	}
}

// runningCompaction returns the number of the segment that a compaction is writing, or 0 if none
// is running. The caller holds the store's lock.
func runningCompaction(dir *vfs.Dir) (uint64, error) {
	file, err := dir.Open(lock.Compaction)
	if errors.Is(err, os.ErrNotExist) {
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	defer file.Close()
	abandoned, err := lock.Try(dir, lock.Compaction)
	if !errors.Is(err, ErrLocked) {
		abandoned.Unlock()
		return 0, err
	}
	var number uint64
	if _, err := fmt.Fscan(file, &number); err != nil {
		return 0, damaged(file.Name(), "it does not hold a segment number: %v", err)
	}
	return number, nil
}
