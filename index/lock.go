package index

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"time"

	"github.com/gdsembed/gdsembed/index/internal/vfs"
	"golang.org/x/sys/unix"
)

// A store has three lock files, which are taken in this order. The kernel releases them if the
// process dies.
const (
	// gateFile is held while trying for lockFile. A compaction keeps it for as long as it waits for
	// or holds lockFile. So writers cannot starve a compaction, and they wait at the gate for its
	// brief turns instead of failing.
	gateFile = "GATE"
	// lockFile guards the manifest: it is held from reading it to replacing it.
	lockFile = "LOCK"
	// compactionFile is held for the whole of a compaction. See compact.go.
	compactionFile = "COMPACTION"
)

const (
	// gatePatience bounds a writer's wait for a compaction's turn, which may itself be waiting for
	// a transaction that never ends.
	gatePatience = 10 * time.Second
	forever      = time.Duration(math.MaxInt64)
)

// fileLock is a held lock. A nil one holds nothing.
type fileLock struct {
	dir  *vfs.Dir
	name string
	file *os.File
}

// tryLock takes a lock, or returns ErrLocked.
func tryLock(dir *vfs.Dir, name string) (*fileLock, error) {
	for {
		file, err := dir.OpenLockFile(name)
		if err != nil {
			return nil, err
		}
		lock := &fileLock{dir, name, file}
		err = unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if err == nil && lock.valid() {
			return lock, nil
		}
		file.Close()
		if errors.Is(err, unix.EWOULDBLOCK) {
			return nil, ErrLocked
		}
		if err != nil {
			return nil, &os.PathError{Op: "flock", Path: dir.Path(name), Err: err}
		}
	}
}

// valid reports whether the locked file still has its name. Its previous holder may have removed
// it, and so may someone who restores a backup into the folder.
func (l *fileLock) valid() bool {
	opened, openedErr := l.file.Stat()
	named, namedErr := l.dir.Stat(l.name)
	return openedErr == nil && namedErr == nil && os.SameFile(opened, named)
}

// unlock removes the file while it is still held, so that an idle store has no lock files.
func (l *fileLock) unlock() {
	if l == nil {
		return
	}
	if l.valid() {
		l.dir.RemoveLockFile(l.name)
	}
	l.file.Close()
}

// waitForLock is tryLock that keeps trying for so long.
func waitForLock(ctx context.Context, dir *vfs.Dir, name string, patience time.Duration) (lock *fileLock, err error) {
	err = retryLocked(ctx, patience, func() (err error) {
		lock, err = tryLock(dir, name)
		return err
	})
	return lock, err
}

// retryLocked calls try until it returns anything but ErrLocked, or the patience is spent. It polls,
// because a blocking flock cannot be cancelled.
func retryLocked(ctx context.Context, patience time.Duration, try func() error) error {
	const firstPause, longestPause = 200 * time.Microsecond, 10 * time.Millisecond
	start := time.Now()
	for pause := firstPause; ; pause = min(pause*3/2, longestPause) {
		err := try()
		if !errors.Is(err, ErrLocked) || time.Since(start) >= patience {
			return err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// lockError explains why the store at path could not be locked.
func lockError(path string, err error) error {
	if errors.Is(err, ErrLocked) {
		return fmt.Errorf("%s is locked: %w; try again when it has finished", path, err)
	}
	return fmt.Errorf("cannot write to %s: %w", path, err)
}
