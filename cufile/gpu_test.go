//go:build cuda

package cufile_test

import (
	"syscall"
	"testing"

	"github.com/gdsembed/gdsembed/device"
)

const directFlag = syscall.O_DIRECT

type gpuMemory struct{ device.Buffer }

func (m gpuMemory) prefix(n int64) ([]byte, error) {
	b := make([]byte, n)
	return b, m.Download(b)
}

// newMemory allocates on the first GPU.
func newMemory(t *testing.T, size int64) memory {
	t.Helper()
	dev, err := device.Open("cuda:0")
	must(t, err)
	closeAtEnd(t, dev)
	buf, err := dev.Alloc(size)
	must(t, err)
	t.Cleanup(func() { must(t, buf.Free()) })
	return gpuMemory{buf}
}
