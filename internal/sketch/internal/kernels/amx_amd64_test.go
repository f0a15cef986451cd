package kernels

import (
	"runtime"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

func swapSignalStack(t *testing.T, next signalStack) (previous signalStack) {
	_, _, errno := unix.RawSyscall(unix.SYS_SIGALTSTACK, uintptr(unsafe.Pointer(&next)), uintptr(unsafe.Pointer(&previous)), 0)
	if errno != 0 {
		t.Fatal(errno)
	}
	return previous
}

// spareStack is of the size that Python's faulthandler often has.
var spareStack [16 << 10]byte

func TestAMXIsOnlyForThreadsWithALargeSignalStack(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if !signalStackIsLarge() {
		t.Error("Go's own signal stack is too small")
	}
	own := swapSignalStack(t, signalStack{memory: &spareStack[0], size: uintptr(len(spareStack))})
	large := signalStackIsLarge()
	swapSignalStack(t, own)
	if large {
		t.Errorf("a signal stack of %d bytes counts as large", len(spareStack))
	}
}
