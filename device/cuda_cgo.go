//go:build cuda

package device

// The few driver calls that gorgonia.org/cu lacks.

/*
#cgo CFLAGS: -I/usr/local/cuda/include -I/opt/cuda/include
#cgo LDFLAGS: -L/usr/local/cuda/lib64 -L/opt/cuda/lib64 -lcuda -Wl,--wrap=cuInit
#include <cuda.h>

// gorgonia.org/cu calls cuInit when the program is loaded, and ends the process if that fails. The linker
// sends its call here instead, and Open makes the real call. So a failure is an error like any other, and
// until then a program can still fork or set CUDA_VISIBLE_DEVICES.
CUresult __real_cuInit(unsigned int flags);
CUresult __wrap_cuInit(unsigned int flags) {
	(void)flags;
	return CUDA_SUCCESS;
}

static CUresult pin_host(void *host, size_t size, CUdeviceptr *ptr) {
	CUresult status = cuMemHostRegister(host, size, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
	if (status == CUDA_SUCCESS && (status = cuMemHostGetDevicePointer(ptr, host, 0)) != CUDA_SUCCESS) {
		cuMemHostUnregister(host);
	}
	return status;
}
*/
import "C"

import (
	"cmp"
	"fmt"
	"unsafe"

	"github.com/gdsembed/gdsembed/internal/invalid"
)

func initCUDA() error { return statusError(C.__real_cuInit(0)) }

func (*cudaDriver) pin(host []byte) (uintptr, error) {
	var ptr C.CUdeviceptr
	err := statusError(C.pin_host(unsafe.Pointer(&host[0]), C.size_t(len(host)), &ptr))
	return uintptr(ptr), err
}

func (*cudaDriver) unpin(host []byte) error {
	return statusError(C.cuMemHostUnregister(unsafe.Pointer(&host[0])))
}

// checkRange looks at the reserved range and not at the mapping, because allocators such as
// PyTorch's lay one tensor over several mappings.
func (g *cudaDriver) checkRange(ptr uintptr, size int64) error {
	var (
		start, length C.size_t
		ordinal       C.int
	)
	for attribute, value := range map[C.CUpointer_attribute]unsafe.Pointer{
		C.CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: unsafe.Pointer(&start),
		C.CU_POINTER_ATTRIBUTE_RANGE_SIZE:       unsafe.Pointer(&length),
		C.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:   unsafe.Pointer(&ordinal),
	} {
		if err := statusError(C.cuPointerGetAttribute(value, attribute, C.CUdeviceptr(ptr))); err != nil {
			return invalid.Errorf("%#x is not GPU memory: %w", ptr, err)
		}
	}
	if int(ordinal) != int(g.device) {
		return invalid.Errorf("%#x is on cuda:%d", ptr, ordinal)
	}
	if left := int64(uintptr(start+length) - ptr); size > left {
		return invalid.Errorf("%d bytes at %#x run past their allocation, which has %d left", size, ptr, left)
	}
	return nil
}

func statusError(status C.CUresult) error {
	switch status {
	case C.CUDA_SUCCESS:
		return nil
	case C.CUDA_ERROR_OUT_OF_MEMORY:
		return ErrOutOfMemory
	}
	var text *C.char
	C.cuGetErrorString(status, &text)
	return fmt.Errorf("%s (CUDA error %d)", cmp.Or(C.GoString(text), "unknown cause"), status)
}
