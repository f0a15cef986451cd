package store

import (
	"fmt"
	"os"
	"runtime/debug"
	"unsafe"

	"github.com/gdsembed/gdsembed/internal/invalid"
	"golang.org/x/sys/unix"
)

// openRegular opens a file for reading. It does not wait on a pipe.
func openRegular(path string) (*os.File, os.FileInfo, error) {
	return regular(os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0))
}

// regular takes the results of opening a file, and describes it unless it is a folder or a device.
func regular(file *os.File, err error) (*os.File, os.FileInfo, error) {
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

// mapping is a file in memory. It may be touched only under guard.
type mapping []byte

func mapFile(file *os.File, size int64, protection int) (mapping, error) {
	data, err := unix.Mmap(int(file.Fd()), 0, int(size), protection, unix.MAP_SHARED)
	if err != nil {
		return nil, &os.PathError{Op: "mmap", Path: file.Name(), Err: err}
	}
	return data, nil
}

func (m mapping) holds(address uintptr) bool {
	return address-uintptr(unsafe.Pointer(unsafe.SliceData(m))) < uintptr(len(m))
}

func (m mapping) close() error {
	if m == nil {
		return nil
	}
	return unix.Munmap(m)
}

// faultError reports a mapped page that the kernel could not supply.
type faultError struct{ address uintptr }

func (e *faultError) Error() string {
	return fmt.Sprintf("a mapped file was cut short, or its disk is full or failing (fault at %#x)", e.address)
}

// guard runs f and turns a memory fault, which would end the process, into a faultError.
func guard(f func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case interface{ Addr() uintptr }:
			err = &faultError{cause.Addr()}
		default:
			panic(cause)
		}
	}()
	return f()
}
