// Package directio opens files for reads that bypass the page cache.
package directio

import (
	"errors"
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Block is the alignment that direct reads need, of offsets, sizes and addresses.
const Block = 4096

// Open opens path with O_DIRECT. A filesystem without direct IO gives EINVAL. Some do so only at the first
// read, so Open also tries a read.
func Open(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECT, 0)
	if err != nil {
		return nil, err
	}
	memory := make([]byte, 2*Block)
	skip := -uintptr(unsafe.Pointer(&memory[0])) % Block
	_, err = unix.Pread(int(file.Fd()), memory[skip:][:Block], 0)
	if errors.Is(err, unix.EINVAL) {
		return nil, errors.Join(&os.PathError{Op: "direct read", Path: path, Err: err}, file.Close())
	}
	return file, nil
}

// PathOf returns a path that leads to an open file for as long as it stays open. The file's own
// name will not do: a compaction removes it, and another store may take it.
func PathOf(file *os.File) string { return fmt.Sprint("/proc/self/fd/", file.Fd()) }
