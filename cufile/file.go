package cufile

import (
	"cmp"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// File is a file registered for transfers.
type File struct {
	guard  guard
	driver *Driver
	name   string
	fd     int
	handle uintptr
}

// RegisterFile prepares f, which should be opened with O_DIRECT, for transfers.
// The File has a descriptor of its own, so f may be closed at any time.
// Without udev, and on tmpfs, it fails with [StatusFileNotRegistered].
func (d *Driver) RegisterFile(f *os.File) (*File, error) {
	return adopt(d, func() (*File, error) {
		if f == nil {
			return nil, invalid("the file is nil")
		}
		fd, err := duplicate(f.Fd())
		if err != nil {
			return nil, fmt.Errorf("register %s: %w", f.Name(), err)
		}
		handle, err := d.session.registerFile(descriptor{kind: handleTypeFD, fd: int32(fd)})
		if err != nil {
			_ = unix.Close(fd)
			return nil, fmt.Errorf("register %s: %w", f.Name(), err)
		}
		return &File{guard: guard{open: true}, driver: d, name: f.Name(), fd: fd, handle: handle}, nil
	})
}

// ReadAt reads size bytes at fileOffset into buf at bufOffset, and returns how many
// arrived. Fewer than size, with no error, means that the file ended.
func (f *File) ReadAt(buf *Buffer, bufOffset, size, fileOffset int64) (int64, error) {
	return transfer(&Request{File: f, Buffer: buf, BufferOffset: bufOffset, FileOffset: fileOffset, Size: size})
}

// WriteAt writes size bytes from buf at bufOffset to fileOffset, and returns how
// many were written. It does not sync the file.
func (f *File) WriteAt(buf *Buffer, bufOffset, size, fileOffset int64) (int64, error) {
	return transfer(&Request{File: f, Buffer: buf, BufferOffset: bufOffset, FileOffset: fileOffset, Size: size, Write: true})
}

func transfer(r *Request) (int64, error) {
	if err := r.begin(); err != nil {
		return 0, err
	}
	defer r.end()
	if r.Size == 0 {
		return 0, nil
	}
	d := r.Buffer.driver // the memory decides which GPU's context is needed
	var held tally
	d.credits.await(r.Size, &held)
	defer d.credits.give(&held)
	n, err := d.session.transfer(r.params())
	if err != nil {
		return 0, r.failed(err)
	}
	return n, nil
}

// Close deregisters the file. It returns [ErrInUse] while a transfer uses it.
// Closing twice is harmless.
func (f *File) Close() error {
	return f.guard.close(func() error {
		defer f.driver.guard.leave()
		return cmp.Or(f.driver.session.deregisterFile(f.handle), unix.Close(f.fd))
	})
}
