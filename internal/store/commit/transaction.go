// Package commit changes a store atomically: it takes the lock, publishes a new manifest, and
// removes the files that are no longer listed.
package commit

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/internal/store/component"
	"github.com/gdsembed/gdsembed/internal/store/damage"
	"github.com/gdsembed/gdsembed/internal/store/lock"
	"github.com/gdsembed/gdsembed/internal/store/manifest"
	"github.com/gdsembed/gdsembed/internal/store/segment"
	"github.com/gdsembed/gdsembed/internal/store/stack"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

// Transaction holds the lock while new segments are written. Nothing refers to them until Publish
// replaces the manifest, so a transaction that fails or dies leaves only files to sweep away.
type Transaction struct {
	Dir      *vfs.Dir
	Target   string            // where the store is or will be
	Creating bool              // whether the store does not exist yet
	staged   bool              // whether dir has yet to be moved to target
	lock     *lock.Lock        // nil while a compaction lets others write
	Base     *stack.Stack      // the store as the transaction found it
	Manifest manifest.Manifest // the store as it will be

	// Compacting is the number of the segment that a running compaction writes, or 0. The segments
	// with lower numbers are its input.
	Compacting uint64
	Warnings   []error
}

// openTransaction opens a store's folder, and takes no lock yet.
func openTransaction(fs vfs.FS, path string) (*Transaction, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	dir, err := fs.OpenDir(path)
	if err != nil {
		return nil, manifest.NotAStore(path, err)
	}
	if _, err := component.ReadManifest(&dir.Folder); err != nil { // leave no lock file in someone else's folder
		dir.Close()
		return nil, err
	}
	return &Transaction{Dir: dir, Target: path}, nil
}

// Begin waits for the lock, and starts a transaction on the latest commit. It shares what open
// files it can with earlier, which may be nil.
func Begin(ctx context.Context, fs vfs.FS, path string, patience time.Duration, earlier *stack.Stack) (*Transaction, error) {
	t, err := openTransaction(fs, path)
	if err != nil {
		return nil, err
	}
	t.lock, err = lock.Acquire(ctx, t.Dir, patience)
	if err != nil {
		err = lockError(t.Target, err)
	} else {
		err = t.load(earlier)
	}
	if err != nil {
		err = t.Explain(err)
		_ = t.End() // the first error is the one to report
		return nil, err
	}
	return t, nil
}

// load starts the transaction from the latest commit, once it has the lock. It shares what segments
// it can with earlier, which may be nil.
func (t *Transaction) load(earlier *stack.Stack) error {
	m, err := component.ReadManifest(&t.Dir.Folder)
	if err != nil {
		return err
	}
	t.Base, err = component.Open(&t.Dir.Folder, m, earlier)
	if err != nil {
		return err
	}
	t.Compacting, err = runningCompaction(t.Dir)
	if err != nil {
		return err
	}
	t.Manifest = m.Next()
	t.Manifest.NextSegment = max(m.NextSegment, t.Compacting+1)
	return sweep(t.Dir, t.Compacting)
}

// NewSegment starts a segment with the next number. It is part of the store once the manifest lists it.
// adopted is nil unless that file holds the segment's records.
func (t *Transaction) NewSegment(newest uint64, adopted *segment.File) (*segment.Builder, error) {
	t.Manifest.NextSegment++
	return segment.NewBuilder(segment.Output{Dir: t.Dir}, t.Manifest, t.Manifest.NextSegment-1, newest, adopted)
}

// FinishSegment writes the files of the transaction's own segment. It returns the manifest's entry,
// or no entry if there was nothing to write. The job needs only its input. It runs under vfs.Guard.
func (t *Transaction) FinishSegment(ctx context.Context, job component.Job) ([]manifest.Segment, error) {
	job.Manifest, job.Source, job.Warn = &t.Manifest, t.Base, t.Warn
	return component.FinishSegment(ctx, &job)
}

// Publish makes the transaction's manifest the store's, durably.
func (t *Transaction) Publish(ctx context.Context) error {
	if t.Manifest.Documents > base.MaxDocuments {
		return segment.ErrTooManyDocuments
	}
	if len(t.Manifest.Segments) > manifest.MaxSegments {
		return invalid.Errorf("%s has reached the limit of %d segments; compact it", t.Target, manifest.MaxSegments)
	}
	t.Manifest.ClampTotals()
	t.Dir.SetFloor(vfs.NoFloor) // the work is done, and the manifest is small
	data, err := t.Manifest.Encode()
	if err != nil {
		return err
	}
	err = vfs.WriteFile(t.Dir, NextManifestFile, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
	if err != nil {
		return err
	}
	// The segments' names must be durable before a manifest that lists them can be.
	if err := t.Dir.Sync(); err != nil {
		return err
	}
	if err := errors.Join(ctx.Err(), t.checkInPlace()); err != nil {
		return err
	}
	if err := t.Dir.Rename(NextManifestFile, manifest.Name); err != nil {
		return err
	}
	syncChange := t.Dir.Sync
	if t.staged {
		if err := t.unstage(); err != nil {
			return err
		}
		syncChange = t.Dir.SyncParent
	}
	t.Creating = false
	if err := syncChange(); err != nil {
		return fmt.Errorf("the commit to %s is visible, but may not survive a power loss: %w", t.Target, err)
	}
	return nil
}

// checkInPlace returns ErrReplaced unless the locked folder is still at its path, with the commit
// that the transaction began on. Otherwise a commit would succeed where no reader sees it.
func (t *Transaction) checkInPlace() error {
	if t.Dir.Moved() || !t.lock.Valid() || !t.Creating && t.Base.Manifest.Outdated(&t.Dir.Folder) {
		return t.ErrReplaced()
	}
	return nil
}

// ErrReplaced returns the error for a store that changed under the transaction.
func (t *Transaction) ErrReplaced() error {
	return fmt.Errorf("%w: %s was moved or overwritten during the write, which changed nothing", base.ErrReplaced, t.Target)
}

// Explain blames a failure on the folder's replacement if there was one, since the old folder may
// have been removed from under the work.
func (t *Transaction) Explain(err error) error {
	if err != nil && !errors.Is(err, base.ErrReplaced) && t.Dir.Moved() {
		return fmt.Errorf("%w: %s was moved during the write: %w", base.ErrReplaced, t.Target, err)
	}
	return err
}

// End removes the files that the store does not need, whether or not the transaction was published, and
// releases the lock. If it fails to remove a file, the next writer does.
func (t *Transaction) End() (err error) {
	defer t.Dir.Close()
	switch {
	case !t.lock.Valid(): // the files are someone else's to remove
	case t.Creating:
		err = clearUnpublished(t.Dir)
	default:
		err = sweep(t.Dir, t.Compacting)
	}
	t.lock.Unlock()
	if t.Base != nil {
		t.Base.Close() // after unlocking, because closing a removed file frees its space, which takes long
	}
	if err == nil && t.staged && t.lock != nil && !t.Dir.Moved() {
		err = t.Dir.RemoveSelf()
	}
	return err
}

// lockError explains why the store at path could not be locked.
func lockError(path string, err error) error {
	if errors.Is(err, base.ErrLocked) {
		return fmt.Errorf("%s is locked: %w", path, err)
	}
	return fmt.Errorf("cannot write to %s: %w", path, err)
}

// Warn notes a fault that does not stop the commit. It keeps the first few, as one cause may give many.
func (t *Transaction) Warn(err error) {
	const most = 10
	if len(t.Warnings) < most {
		t.Warnings = append(t.Warnings, err)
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
	if !errors.Is(err, base.ErrLocked) {
		abandoned.Unlock()
		return 0, err
	}
	var number uint64
	if _, err := fmt.Fscan(file, &number); err != nil {
		return 0, damage.Errorf(file.Name(), "it does not hold a segment number: %v", err)
	}
	return number, nil
}

// unstage moves a whole new store to its path.
func (t *Transaction) unstage() error {
	if err := t.Dir.Sync(); err != nil {
		return err
	}
	err := t.Dir.MoveTo(t.Target)
	if errors.Is(err, os.ErrExist) || errors.Is(err, syscall.ENOTDIR) {
		return errExists(t.Target)
	}
	t.staged = err != nil
	return err
}

func errExists(dir string) error {
	return fmt.Errorf("%s %w and is not an empty folder; remove it or choose another path", dir, base.ErrExists)
}
