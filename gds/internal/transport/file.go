package transport

import (
	"errors"
	"fmt"
	"os"

	"github.com/gdsembed/gdsembed/cufile"
	"github.com/gdsembed/gdsembed/internal/directio"
	"golang.org/x/sys/unix"
)

// File is a file that a transport's queues can read.
type File struct {
	Direct bool  // reads bypass the page cache, and must be aligned to directio.Block
	Size   int64 // when it was opened

	// A buffered read writes to the kernel's record of its descriptor, and threads that shared that record
	// would slow each other. So each queue has its own descriptor.
	opened     []*os.File
	fds        []int
	registered *cufile.File
}

// OpenFile opens a file again, for direct reads unless the transport is buffered or the filesystem
// refuses them.
func (t *Transport) OpenFile(original *os.File) (*File, error) {
	f := &File{Direct: !t.config.Buffered}
	err := t.config.Faults.At("open")
	if err == nil {
		err = f.open(original, t.Queues)
	}
	if err == nil && t.cuFile != nil {
		f.registered, err = t.cuFile.driver.RegisterFile(f.opened[0])
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", original.Name(), err), f.Close())
	}
	return f, nil
}

func (f *File) open(original *os.File, queues int) error {
	info, err := original.Stat()
	if err != nil {
		return err
	}
	f.Size = info.Size()
	path := directio.PathOf(original)
	if f.Direct {
		err := f.add(directio.Open(path))
		if !errors.Is(err, unix.EINVAL) {
			return err
		}
		f.Direct = false
	}
	for queue := range queues {
		if err := f.add(os.Open(path)); err != nil {
			return err
		}
		_ = unix.Fadvise(f.fds[queue], 0, 0, unix.FADV_RANDOM) // a hint: read-ahead would be wasted
	}
	return nil
}

func (f *File) add(file *os.File, err error) error {
	if err == nil {
		f.opened, f.fds = append(f.opened, file), append(f.fds, int(file.Fd()))
	}
	return err
}

func (f *File) descriptor(queue int) int { return f.fds[min(queue, len(f.fds)-1)] }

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
