package segment

import (
	"os"
	"sync"

	"github.com/gdsembed/gdsembed/internal/directio"
	"golang.org/x/sys/unix"
)

const (
	windowBytes = 4 << 20
	windows     = 4
)

// ReadAhead streams a file with direct IO, some windows ahead of its reader. That checks the disk
// itself and at its own speed, and leaves the page cache to others.
type ReadAhead struct {
	file    *os.File
	size    int64 // of the file, rounded up to whole blocks
	memory  []byte
	windows [windows]struct {
		number  int64 // counting from 1, so that the zero value is none
		data    []byte
		reading sync.WaitGroup
	}
}

// NewReadAhead streams the first size bytes of d. Where there is no direct IO it returns nil, which reads
// nothing. It runs under View, which keeps the file's descriptor from being closed and reused.
func NewReadAhead(d *File, size int64) *ReadAhead {
	if d.Handle == nil {
		return nil
	}
	file, err := directio.Open(directio.PathOf(d.Handle))
	if err != nil {
		return nil
	}
	memory, err := unix.Mmap(-1, 0, windows*windowBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		file.Close()
		return nil
	}
	return &ReadAhead{file: file, size: int64(RoundUp(int(size), directio.Block)), memory: memory}
}

// read reports whether it filled into. If not, a plain read finds out what is wrong.
func (r *ReadAhead) read(into []byte, offset int64) bool {
	for r != nil && len(into) > 0 {
		first := offset / windowBytes
		for n := first; n < first+windows; n++ {
			r.start(n)
		}
		w := &r.windows[first%windows]
		w.reading.Wait()
		copied := copy(into, w.data[min(int(offset%windowBytes), len(w.data)):])
		if copied == 0 {
			break
		}
		into, offset = into[copied:], offset+int64(copied)
	}
	return len(into) == 0
}

func (r *ReadAhead) start(n int64) {
	w := &r.windows[n%windows]
	if w.number == n+1 {
		return
	}
	w.reading.Wait()
	w.number, w.data = n+1, nil
	// A direct read makes the kernel allocate and pin all the room that it is given, even past the file's end.
	length := min(windowBytes, r.size-n*windowBytes)
	if length <= 0 {
		return
	}
	w.reading.Go(func() {
		room := r.memory[n%windows*windowBytes:][:length]
		got, _ := r.file.ReadAt(room, n*windowBytes) // a failure shows as missing bytes
		w.data = room[:got]
	})
}

// Close waits for the reads in flight, and frees the windows. r may be nil.
func (r *ReadAhead) Close() {
	if r == nil {
		return
	}
	for i := range r.windows {
		r.windows[i].reading.Wait()
	}
	r.file.Close()
	_ = unix.Munmap(r.memory) // fails only for a wrong argument
}
