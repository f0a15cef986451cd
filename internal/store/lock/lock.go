// Package lock lets a store's writers take turns, across goroutines and processes.
//
// A lock is an flock on a file in the store's folder, which the kernel releases if the process dies.
// The lock alone gives exclusion. The queue in front of it only decides who may try next.
package lock

import (
	"errors"
	"os"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
	"golang.org/x/sys/unix"
)

// The names of a store's lock files.
const (
	// Commit guards the manifest: it is held from reading the manifest to replacing it.
	Commit = "LOCK"
	// Compaction is held for the whole of a compaction or a sketch build.
	Compaction = "COMPACTION"
)

// Lock is a held lock. A nil Lock holds nothing.
type Lock struct {
	File *os.File
	dir  *vfs.Dir
	name string
	id   fileID
}

// Try takes a lock without queueing, or returns ErrLocked.
func Try(dir *vfs.Dir, name string) (*Lock, error) {
	for {
		file, err := dir.OpenLockFile(name)
		if err != nil {
			return nil, err
		}
		l := &Lock{File: file, dir: dir, name: name}
		info, err := file.Stat()
		if err == nil {
			l.id = idOf(info)
			err = unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		}
		if err == nil && l.Valid() {
			holders.Store(l.id, goroutine())
			return l, nil
		}
		file.Close()
		if errors.Is(err, unix.EWOULDBLOCK) {
			return nil, base.ErrLocked
		}
		if err != nil {
			return nil, &os.PathError{Op: "flock", Path: dir.Path(name), Err: err}
		}
	}
}

// Valid reports whether the locked file still has its name. Its previous holder may have removed
// it, and so may someone who restores a backup into the folder.
func (l *Lock) Valid() bool {
	if l == nil {
		return false
	}
	named, err := l.dir.Stat(l.name)
	return err == nil && idOf(named) == l.id
}

// Unlock removes the file while it is still held, so that an idle store has no lock files.
func (l *Lock) Unlock() {
	if l == nil {
		return
	}
	holders.Delete(l.id)
	if l.Valid() {
		l.dir.RemoveLockFile(l.name)
	}
	l.File.Close()
}
