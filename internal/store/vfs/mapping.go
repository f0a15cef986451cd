package vfs

import (
	"fmt"
	"os"
	"runtime/debug"
	"unsafe"

	"github.com/gdsembed/gdsembed/internal/invalid"
	"golang.org/x/sys/unix"
)

// OpenRegular opens a file for reading. It does not wait on a pipe.
func OpenRegular(path string) (*os.File, os.FileInfo, error) {
	return Regular(os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0))
}

// Regular takes the results of opening a file, and describes it unless it is a folder or a device.
func Regular(file *os.File, err error) (*os.File, os.FileInfo, error) {
	if err != nil {
		return nil, nil, err
	}
	info, err := file.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = invalid.Errorf("%s is not a regular file", file.Name())
	}
	if err != nil {
		file.Close()
		return nil, nil, err
	}
	return file, info, nil
}

// Mapping is a file in memory. It may be touched only under Guard.
type Mapping []byte

// Map maps the first size bytes of a file.
func Map(file *os.File, size int64, protection int) (Mapping, error) {
	data, err := unix.Mmap(int(file.Fd()), 0, int(size), protection, unix.MAP_SHARED)
	if err != nil {
		return nil, &os.PathError{Op: "mmap", Path: file.Name(), Err: err}
	}
	return data, nil
}

// Holds reports whether an address lies in the mapping.
func (m Mapping) Holds(address uintptr) bool {
	return address-uintptr(unsafe.Pointer(unsafe.SliceData(m))) < uintptr(len(m))
}

// Close unmaps the file. A nil mapping needs no closing.
func (m Mapping) Close() error {
	if m == nil {
		return nil
	}
	return unix.Munmap(m)
}

// FaultError reports a mapped page that the kernel could not supply.
type FaultError struct{ Address uintptr }

func (e *FaultError) Error() string {
	return fmt.Sprintf("a mapped file was cut short, or its disk is full or failing (fault at %#x)", e.Address)
}

// Guard runs f and turns a memory fault, which would end the process, into a faultError.
func Guard(f func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case interface{ Addr() uintptr }:
			err = &FaultError{cause.Addr()}
		default:
			panic(cause)
		}
	}()
	return f()
}
