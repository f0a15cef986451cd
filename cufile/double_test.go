//go:build !cuda

package cufile_test

import (
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gdsembed/gdsembed/internal/cufiletest"
)

// The double has no use for O_DIRECT, which some temporary folders refuse.
const directFlag = 0

type hostMemory []byte

func (m hostMemory) Ptr() uintptr                   { return uintptr(unsafe.Pointer(&m[0])) }
func (m hostMemory) Upload(src []byte) error        { copy(m, src); return nil }
func (m hostMemory) prefix(n int64) ([]byte, error) { return m[:n], nil }

// newMemory installs the double, and requires that the test neither leaks nor overdraws it.
func newMemory(t *testing.T, size int64) memory {
	t.Helper()
	double := cufiletest.Install(t)
	m, err := unix.Mmap(-1, 0, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	must(t, err)
	t.Cleanup(func() {
		if c := double.Counts(); c.Files+c.Buffers+c.Batches+c.InFlight+c.Overdrafts != 0 {
			t.Errorf("at the end of the test: %+v", c)
		}
		must(t, unix.Munmap(m))
	})
	return hostMemory(m)
}
