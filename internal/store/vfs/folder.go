package vfs

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Folder reads from one folder, whatever is later renamed or linked to its path. It follows
// symbolic links out of the folder, which os.Root would refuse, since a store's files may be links.
type Folder struct {
	path   string
	handle *os.File
}

// OpenFolder opens the folder that is at path now.
func OpenFolder(path string) (*Folder, error) {
	handle, err := os.OpenFile(path, unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	return &Folder{path, handle}, nil
}

// Path is for messages: where the named file was when the folder was opened. An absolute name is
// its own path.
func (f *Folder) Path(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(f.path, name)
}

// Open opens a file for reading. It does not wait on a pipe.
func (f *Folder) Open(name string) (*os.File, error) {
	return f.open(name, unix.O_RDONLY|unix.O_NONBLOCK)
}

// Stat describes a file.
func (f *Folder) Stat(name string) (os.FileInfo, error) {
	file, err := f.open(name, unix.O_PATH)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return file.Stat()
}

func (f *Folder) open(name string, flags int) (*os.File, error) {
	for {
		fd, err := unix.Openat(int(f.handle.Fd()), name, flags|unix.O_CLOEXEC, 0)
		if err == nil {
			return os.NewFile(uintptr(fd), f.Path(name)), nil
		}
		if !errors.Is(err, unix.EINTR) {
			return nil, &os.PathError{Op: "open", Path: f.Path(name), Err: err}
		}
	}
}

// Moved reports whether the folder's path now leads elsewhere, or nowhere.
func (f *Folder) Moved() bool {
	opened, openedErr := f.handle.Stat()
	named, namedErr := os.Stat(f.path)
	return openedErr != nil || namedErr != nil || !os.SameFile(opened, named)
}

// Close closes the folder. Its open files stay open.
func (f *Folder) Close() error { return f.handle.Close() }
