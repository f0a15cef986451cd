// Package scratch holds a request's working lists. Long lists live outside the Go heap, because the
// runtime would clear a whole list before the request could look at its context again, and keep the memory
// long afterwards.
package scratch

import (
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"
	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/internal/view"
	"golang.org/x/sys/unix"
)

// HeapItems is the length of the longest list on the heap.
const HeapItems = 1 << 16

// Space owns the memory of long lists until Free.
type Space struct{ mappings [][]byte }

// Reserve empties a list and makes room in it for n items, which must hold no pointers.
func Reserve[T any](s *Space, list *[]T, n int) error {
	switch {
	case n <= cap(*list):
		*list = (*list)[:0]
	case n <= HeapItems:
		*list = make([]T, 0, n)
	default:
		size := n * view.Size[T]()
		memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
		if err != nil {
			return fmt.Errorf("%w: %s of working memory: %w", device.ErrOutOfMemory, humanize.IBytes(uint64(size)), err)
		}
		s.mappings = append(s.mappings, memory)
		*list = view.As[T](memory)[:0]
	}
	return nil
}

// Free gives the long lists' memory back, and reports whether there were any. It does so in the
// background, and a part at a time, because the kernel holds up the process's page faults while it frees a
// part.
func (s *Space) Free() (hadLists bool) {
	const part = 4 << 20
	mappings := s.mappings
	if len(mappings) == 0 {
		return false
	}
	s.mappings = nil
	go func() {
		for _, memory := range mappings {
			for pages := range slices.Chunk(memory, part) {
				_ = unix.Madvise(pages, unix.MADV_DONTNEED) // if it fails, unmapping does the work
			}
			_ = unix.Munmap(memory) // fails only for a wrong argument
		}
	}()
	return true
}
