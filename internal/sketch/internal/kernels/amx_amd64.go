package kernels

import (
	"runtime"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// smallScoresAMX costs a system call, so it should be given many rows at once.
func smallScoresAMX(out [][Lanes]uint8, panel []uint8, rows []int8, terms []Term, factors *[Lanes]float32) {
	const blockRows, blockWidth = 32, 64
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if len(out)%blockRows == 0 && len(panel)%(blockWidth*Lanes) == 0 && signalStackIsLarge() && linuxAllowsAMX() {
		smallScoresByMatrices(out, panel, rows, terms, factors)
	} else {
		smallScoresVNNI(out, panel, rows, terms, factors)
	}
}

// signalStack is Linux's stack_t.
type signalStack struct {
	memory *byte
	flags  int32
	size   uintptr
}

// signalStackIsLarge reports whether this thread's signal stack is as large as Go's own. Once a thread has used AMX,
// each signal puts 11 KiB there. A thread that calls from C, Rust or Python may then have no room for Go's handler.
func signalStackIsLarge() bool {
	var stack signalStack
	_, _, errno := unix.RawSyscall(unix.SYS_SIGALTSTACK, 0, uintptr(unsafe.Pointer(&stack)), 0)
	return errno == 0 && stack.size >= 32<<10
}

// linuxAllowsAMX asks Linux to save the matrix registers of this process's threads. The permission lasts, so it is
// asked for only when a search on the host needs it.
var linuxAllowsAMX = sync.OnceValue(func() bool {
	const requestPermission, matrixRegisters = 0x1023, 18 // ARCH_REQ_XCOMP_PERM and XFEATURE_XTILEDATA
	_, _, errno := unix.Syscall(unix.SYS_ARCH_PRCTL, requestPermission, matrixRegisters, 0)
	return errno == 0
})

//go:noescape
func smallScoresByMatrices(out [][Lanes]uint8, panel []uint8, rows []int8, terms []Term, factors *[Lanes]float32)
