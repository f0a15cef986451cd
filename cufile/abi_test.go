package cufile

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"unsafe"
)

func headerFolder(t *testing.T) string {
	home := os.Getenv("CUDA_HOME")
	for _, dir := range []string{"include", "targets/x86_64-linux/include", "targets/sbsa-linux/include"} {
		if _, err := os.Stat(filepath.Join(home, dir, "cufile.h")); home != "" && err == nil {
			return filepath.Join(home, dir)
		}
	}
	t.Skip("CUDA_HOME does not name a toolkit with cufile.h")
	return ""
}

func TestABIMatchesTheHeader(t *testing.T) {
	include := headerFolder(t)
	if _, err := exec.LookPath("cc"); err != nil {
		t.Skipf("comparing with cufile.h needs a C compiler: %v", err)
	}
	if _, err := os.Stat("shim.h"); err != nil {
		t.Skipf("comparing with cufile.h needs the package's source: %v", err)
	}
	var src strings.Builder
	src.WriteString("#include <cufile.h>\n#include \"shim.h\"\n")
	assert := func(format string, args ...any) {
		fmt.Fprintf(&src, "_Static_assert(%s, %[1]q);\n", fmt.Sprintf(format, args...))
	}
	field := func(ctype, name string, offset, size uintptr) {
		assert("offsetof(%s, %s) == %d && sizeof(((%[1]s *)0)->%[2]s) == %[4]d", ctype, name, offset, size)
	}

	assert("sizeof(CUfileError_t) == sizeof(cf_status) && offsetof(CUfileError_t, cu_err) == offsetof(cf_status, cuda)")

	var d descriptor
	assert("sizeof(CUfileDescr_t) == %d", unsafe.Sizeof(d))
	field("CUfileDescr_t", "type", unsafe.Offsetof(d.kind), unsafe.Sizeof(d.kind))
	field("CUfileDescr_t", "handle.fd", unsafe.Offsetof(d.fd), unsafe.Sizeof(d.fd))

	var p ioParams
	assert("sizeof(CUfileIOParams_t) == %d", unsafe.Sizeof(p))
	field("CUfileIOParams_t", "mode", unsafe.Offsetof(p.mode), unsafe.Sizeof(p.mode))
	field("CUfileIOParams_t", "u.batch.devPtr_base", unsafe.Offsetof(p.base), unsafe.Sizeof(p.base))
	field("CUfileIOParams_t", "u.batch.file_offset", unsafe.Offsetof(p.fileOffset), unsafe.Sizeof(p.fileOffset))
	field("CUfileIOParams_t", "u.batch.devPtr_offset", unsafe.Offsetof(p.bufferOffset), unsafe.Sizeof(p.bufferOffset))
	field("CUfileIOParams_t", "u.batch.size", unsafe.Offsetof(p.size), unsafe.Sizeof(p.size))
	field("CUfileIOParams_t", "fh", unsafe.Offsetof(p.file), unsafe.Sizeof(p.file))
	field("CUfileIOParams_t", "opcode", unsafe.Offsetof(p.opcode), unsafe.Sizeof(p.opcode))
	field("CUfileIOParams_t", "cookie", unsafe.Offsetof(p.cookie), unsafe.Sizeof(p.cookie))

	var e ioEvent
	assert("sizeof(CUfileIOEvents_t) == %d", unsafe.Sizeof(e))
	field("CUfileIOEvents_t", "cookie", unsafe.Offsetof(e.cookie), unsafe.Sizeof(e.cookie))
	field("CUfileIOEvents_t", "status", unsafe.Offsetof(e.status), unsafe.Sizeof(e.status))
	field("CUfileIOEvents_t", "ret", unsafe.Offsetof(e.result), unsafe.Sizeof(e.result))

	var v driverProps
	assert("sizeof(CUfileDrvProps_t) <= %d", unsafe.Sizeof(v))
	field("CUfileDrvProps_t", "nvfs.major_version", unsafe.Offsetof(v.major), unsafe.Sizeof(v.major))
	field("CUfileDrvProps_t", "nvfs.minor_version", unsafe.Offsetof(v.minor), unsafe.Sizeof(v.minor))
	field("CUfileDrvProps_t", "nvfs.dstatusflags", unsafe.Offsetof(v.statusFlags), unsafe.Sizeof(v.statusFlags))
	field("CUfileDrvProps_t", "per_buffer_cache_size", unsafe.Offsetof(v.bounceKiB), unsafe.Sizeof(v.bounceKiB))
	field("CUfileDrvProps_t", "max_batch_io_size", unsafe.Offsetof(v.maxBatch), unsafe.Sizeof(v.maxBatch))

	for name, value := range constants {
		assert("%s == %d", name, value)
	}
	// Headers gained these with CUDA 12.8 and 13.0.
	src.WriteString("#if CUDA_VERSION >= 12080\n")
	assert("CU_FILE_NVME_P2P_SUPPORTED == %d", oldPeerToPeerBit)
	src.WriteString("#endif\n#if CUDA_VERSION >= 13000\n")
	assert("CU_FILE_IO_ERROR == %d", StatusIO)
	assert("CU_FILE_INTERNAL_BATCH_SETUP_ERROR == %d && CU_FILE_NOMEM_ERROR == %d", firstTryAgain, lastTryAgain)
	src.WriteString("#endif\n#ifdef CU_FILE_P2P_FLAG_NVFS\n")
	assert("CU_FILE_P2P_FLAG_PCI_P2PDMA == %d && CU_FILE_P2P_FLAG_NVFS == %d && CU_FILE_P2P_FLAG_C2C == %d", flagPeerToPeer, flagNvidiaFS, flagChipToChip)
	src.WriteString("#endif\n")

	cc := exec.Command("cc", "-fsyntax-only", "-I", include, "-I", ".", "-x", "c", "-")
	cc.Stdin = strings.NewReader(src.String())
	if out, err := cc.CombinedOutput(); err != nil {
		t.Errorf("%v:\n%s", err, out)
	}
}

var constants = map[string]Status{
	"CU_FILE_HANDLE_TYPE_OPAQUE_FD": handleTypeFD,
	"CUFILE_BATCH":                  modeBatch,
	"CUFILE_READ":                   opcodeRead,
	"CUFILE_WRITE":                  opcodeWrite,
	"CUFILE_WAITING":                eventWaiting,
	"CUFILE_PENDING":                eventPending,
	"CUFILE_INVALID":                eventInvalid,
	"CUFILE_COMPLETE":               eventComplete,
	"CUFILEOP_BASE_ERR":             statusBase,

	"CU_FILE_LUSTRE_SUPPORTED": Status(storageLustre),
	"CU_FILE_NFS_SUPPORTED":    Status(storageNFS),
	"CU_FILE_NVME_SUPPORTED":   Status(storageNVMe),
	"CU_FILE_NVMEOF_SUPPORTED": Status(storageNVMeOverFabrics),
	"CU_FILE_SCSI_SUPPORTED":   Status(storageSCSI),

	"CU_FILE_DRIVER_NOT_INITIALIZED":    StatusDriverNotInitialized,
	"CU_FILE_PLATFORM_NOT_SUPPORTED":    StatusPlatformUnsupported,
	"CU_FILE_IO_NOT_SUPPORTED":          StatusIOUnsupported,
	"CU_FILE_DEVICE_NOT_SUPPORTED":      StatusDeviceUnsupported,
	"CU_FILE_CUDA_DRIVER_ERROR":         StatusCUDA,
	"CU_FILE_CUDA_POINTER_INVALID":      StatusInvalidPointer,
	"CU_FILE_CUDA_POINTER_RANGE_ERROR":  StatusPointerRange,
	"CU_FILE_INVALID_MAPPING_SIZE":      StatusMappingSize,
	"CU_FILE_INVALID_FILE_TYPE":         StatusInvalidFileType,
	"CU_FILE_INVALID_FILE_OPEN_FLAG":    StatusInvalidOpenFlag,
	"CU_FILE_INVALID_VALUE":             StatusInvalidValue,
	"CU_FILE_MEMORY_ALREADY_REGISTERED": StatusBufferRegistered,
	"CU_FILE_PERMISSION_DENIED":         StatusPermissionDenied,
	"CU_FILE_DRIVER_ALREADY_OPEN":       statusDriverAlreadyOpen,
	"CU_FILE_HANDLE_NOT_REGISTERED":     StatusFileNotRegistered,
	"CU_FILE_INTERNAL_ERROR":            StatusInternal,
	"CU_FILE_NVFS_SETUP_ERROR":          StatusDriverSetup,
	"CU_FILE_BATCH_SUBMIT_FAILED":       StatusSubmitFailed,
	"CU_FILE_GPU_MEMORY_PINNING_FAILED": StatusPinningFailed,
}
