package kernels

import (
	"sync"

	"golang.org/x/sys/unix"
)

// mayUseAMX asks Linux to save the matrix registers of this process's threads. Linux refuses if a signal stack is
// too small for them. The permission lasts, so it is asked for only when a search on the host needs it.
var mayUseAMX = sync.OnceValue(func() bool {
	const requestPermission, matrixRegisters = 0x1023, 18 // ARCH_REQ_XCOMP_PERM and XFEATURE_XTILEDATA
	_, _, errno := unix.Syscall(unix.SYS_ARCH_PRCTL, requestPermission, matrixRegisters, 0)
	return errno == 0
})

func smallScoresAMX(out [][Lanes]uint8, panel []uint8, rows []int8, terms []Term, factors *[Lanes]float32) {
	const blockRows, blockWidth = 32, 64
	if len(out)%blockRows == 0 && len(panel)%(blockWidth*Lanes) == 0 && mayUseAMX() {
		smallScoresByMatrices(out, panel, rows, terms, factors)
	} else {
		smallScoresVNNI(out, panel, rows, terms, factors)
	}
}

//go:noescape
func smallScoresByMatrices(out [][Lanes]uint8, panel []uint8, rows []int8, terms []Term, factors *[Lanes]float32)
