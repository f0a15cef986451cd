package transport

import (
	"errors"
	"os"
	"unsafe"

	"github.com/gdsembed/gdsembed/cufile"
	"github.com/gdsembed/gdsembed/internal/fault"
	"golang.org/x/sys/unix"
)

// Block is the alignment that direct reads need, of offsets, sizes and addresses.
const Block = 4096

// File is a file that a transport's queues can read.
type File struct {
	Direct bool // reads bypass the page cache, and must be aligned to Block

	// A buffered read writes to the kernel's record of its descriptor, which threads would fight
	// over, so there is one for each queue.
	opened     []*os.File
	fds        []int
	registered *cufile.File
}

// OpenFile opens path for direct reads, unless the transport is buffered or the filesystem
// refuses them.
func (t *Transport) OpenFile(path string) (*File, error) {
	if err := fault.At("open"); err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	f := &File{Direct: !t.config.Buffered}
	var err error
	if f.Direct {
		err = f.add(OpenDirect(path))
		f.Direct = !errors.Is(err, unix.EINVAL)
	}
	for !f.Direct && len(f.fds) < t.Queues {
		if err = f.add(os.Open(path)); err != nil {
			break
		}
		_ = unix.Fadvise(f.fds[len(f.fds)-1], 0, 0, unix.FADV_RANDOM) // a hint: read-ahead would be wasted
	}
	if err == nil && t.driver != nil {
		f.registered, err = t.driver.RegisterFile(f.opened[0])
	}
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

func (f *File) add(file *os.File, err error) error {
	if err == nil {
		f.opened, f.fds = append(f.opened, file), append(f.fds, int(file.Fd()))
	}
	return err
}

func (f *File) descriptor(queue int) int { return f.fds[min(queue, len(f.fds)-1)] }

// OpenDirect opens path with O_DIRECT. A filesystem that refuses gives EINVAL, some at the open
// and some only at the first read.
func OpenDirect(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECT, 0)
	if err != nil {
		return nil, err
	}
	block := make([]byte, 2*Block)
	block = block[-uintptr(unsafe.Pointer(&block[0]))%Block:][:Block]
	if _, err := unix.Pread(int(file.Fd()), block, 0); errors.Is(err, unix.EINVAL) {
		return nil, errors.Join(&os.PathError{Op: "direct read", Path: path, Err: err}, file.Close())
	}
	return file, nil
}

// Close closes the file.
func (f *File) Close() error {
	var err error
	if f.registered != nil {
		err = f.registered.Close()
	}
	for _, file := range f.opened {
		err = errors.Join(err, file.Close())
	}
	return err
}
