// Package vfs ties a store's reads and writes to the folder that it opened. It is also the seam
// where tests fail, record or drop each call that changes the disk.
package vfs

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// Kind says what a call does.
type Kind string

// The kinds of call.
const (
	Create    Kind = "create"
	Write     Kind = "write"
	WriteBack Kind = "write back"
	Sync      Kind = "sync"
	Mkdir     Kind = "mkdir"
	Rename    Kind = "rename"
	Remove    Kind = "remove"
	SyncDir   Kind = "sync folder"
)

// Op describes one call. To is set for Rename only.
type Op struct {
	Kind     Kind
	Path, To string
}

// FS changes files. Its zero value is the real file system.
type FS struct {
	// Intercept, if set, runs in place of each call. Calling do performs it.
	Intercept func(op Op, do func() error) error
	// Disk, if set, gives the free bytes and the size of the disk, in place of the kernel.
	Disk func() (free, size int64)
	// HasReaders, if set, reports whether the disk is serving requests. Files are then synced as they grow.
	HasReaders func() bool
}

// syncBytes is how much a file grows between syncs while the disk has readers. A disk may hold up every read
// until a sync has emptied its write cache, as virtual disks do. A short sync bounds that wait.
const syncBytes = 2 << 20

func (fs FS) run(op Op, do func() error) error {
	if fs.Intercept == nil {
		return do()
	}
	return fs.Intercept(op, do)
}

// create makes a file with open. A scratch file's path is empty.
func (d *Dir) create(path string, open func() (*os.File, error)) (*File, error) {
	f := &File{dir: d, isScratch: path == ""}
	err := d.fs.run(Op{Kind: Create, Path: path}, func() (err error) {
		f.file, err = open()
		return err
	})
	if err != nil {
		return nil, err
	}
	return f, nil
}

// MkdirAll makes a folder and its missing parents.
func (fs FS) MkdirAll(path string) error {
	return fs.run(Op{Kind: Mkdir, Path: path}, func() error { return os.MkdirAll(path, 0o777) })
}

// File is a file that is written from start to end.
type File struct {
	dir       *Dir
	file      *os.File
	isScratch bool  // it is never synced
	unsynced  int64 // bytes
}

func (f *File) run(kind Kind, do func() error) error {
	return f.dir.fs.run(Op{Kind: kind, Path: f.file.Name()}, do)
}

// Write appends to the file.
func (f *File) Write(p []byte) (n int, err error) {
	if err := f.dir.CheckRoom(int64(len(p))); err != nil {
		return 0, err
	}
	err = f.run(Write, func() (err error) {
		n, err = f.file.Write(p)
		return err
	})
	f.unsynced += int64(n)
	if err == nil && f.needsEarlySync() {
		err = f.Sync()
	}
	return n, err
}

func (f *File) needsEarlySync() bool {
	hasReaders := f.dir.fs.HasReaders
	return f.unsynced >= syncBytes && !f.isScratch && hasReaders != nil && hasReaders()
}

// WriteBack starts sending a range to the disk, and with wait returns when it has been sent.
// It shapes the traffic and promises no durability.
func (f *File) WriteBack(offset, size int64, wait bool) error {
	flags := unix.SYNC_FILE_RANGE_WRITE
	if wait {
		flags = unix.SYNC_FILE_RANGE_WRITE_AND_WAIT
	}
	return f.run(WriteBack, func() error {
		err := unix.SyncFileRange(int(f.file.Fd()), offset, size, flags)
		// Any other error must be passed on: the kernel reports a failed write only once.
		if err == nil || errors.Is(err, errors.ErrUnsupported) || errors.Is(err, unix.EINTR) {
			return nil
		}
		return &os.PathError{Op: "write", Path: f.file.Name(), Err: err}
	})
}

// Sync makes the file's contents durable.
func (f *File) Sync() error {
	f.unsynced = 0
	return f.run(Sync, f.file.Sync)
}

// OS returns the open file, for reading and mapping.
func (f *File) OS() *os.File { return f.file }

// Close closes the file.
func (f *File) Close() error { return f.file.Close() }
