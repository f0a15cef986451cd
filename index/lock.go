package index

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

const lockFile = "LOCK"

// lock takes the writer's lock on dir, which the kernel releases if the process dies.
// Errors name store, which is dir unless the store is still being created.
func lock(dir, store string) (*os.File, error) {
	path := filepath.Join(dir, lockFile)
	for {
		file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o666)
		if err != nil {
			return nil, fmt.Errorf("cannot write to %s: %w", store, err)
		}
		err = unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if err == nil && stillNamed(file, path) {
			return file, nil
		}
		file.Close()
		if errors.Is(err, unix.EWOULDBLOCK) {
			return nil, fmt.Errorf("%s is locked: %w; try again when it has finished", store, ErrLocked)
		}
		if err != nil {
			return nil, &os.PathError{Op: "flock", Path: path, Err: err}
		}
	}
}

// stillNamed reports whether the previous holder has not removed the file since it was opened.
func stillNamed(file *os.File, path string) bool {
	opened, err := file.Stat()
	if err != nil {
		return false
	}
	named, err := os.Stat(path)
	return err == nil && os.SameFile(opened, named)
}

// unlock removes the lock file while it is still held. One that stays behind does no harm.
func unlock(dir string, file *os.File) {
	os.Remove(filepath.Join(dir, lockFile))
	file.Close()
}
