package cufile

/*
#cgo LDFLAGS: -ldl -lpthread
#include <stdlib.h>
#include "shim.h"
*/
import "C"

import (
	"cmp"
	"fmt"
	"time"
	"unsafe"
)

type cLibrary struct{ api C.cf_api }

// load binds the first of paths that is a usable libcufile, and the CUDA driver.
func load(paths []string) (library, error) {
	var (
		lib   cLibrary
		why   [1024]C.char
		first string
	)
	for _, path := range paths {
		cpath := C.CString(path)
		failed := C.cf_load_cufile(&lib.api, cpath, &why[0], C.size_t(len(why))) != 0
		C.free(unsafe.Pointer(cpath))
		if failed {
			first = cmp.Or(first, C.GoString(&why[0]))
			continue
		}
		if C.cf_load_cuda(&lib.api, &why[0], C.size_t(len(why))) != 0 {
			return nil, fmt.Errorf("%s; install the NVIDIA driver", C.GoString(&why[0]))
		}
		return &lib, nil
	}
	return nil, fmt.Errorf("%s; install libcufile or set %s to its path", first, envLibrary)
}

func (l *cLibrary) version() int { return int(C.cf_version(&l.api)) }

func (l *cLibrary) setPools(pools []pool) {
	var kib, counts [maxPools]C.size_t
	for i, p := range pools {
		kib[i], counts[i] = C.size_t(p.size>>10), C.size_t(p.count)
	}
	C.cf_set_pools(&l.api, &kib[0], &counts[0], C.int(len(pools)))
}

func (l *cLibrary) pools() []pool {
	var (
		kib, counts [maxPools]C.size_t
		pools       []pool
	)
	for i := range C.cf_get_pools(&l.api, &kib[0], &counts[0], maxPools) {
		pools = append(pools, pool{size: int64(kib[i]) << 10, count: int(counts[i])})
	}
	return pools
}

func (l *cLibrary) session(gpu int) (session, error) {
	s := &cSession{C.cf_session{api: l.api}}
	if r := C.cf_start(&s.c, C.int(gpu)); r.status.code != 0 {
		return nil, check(fmt.Sprintf("starting GPU %d", gpu), r)
	}
	return s, nil
}

type cSession struct{ c C.cf_session }

func check(op string, r C.cf_result) error {
	if r.status.code == 0 {
		return nil
	}
	err := &Error{Op: op, Code: Status(max(r.status.code, -r.status.code))}
	if err.Code == StatusCUDA { // the field is undefined otherwise
		err.CUDA = int(r.status.cuda)
	}
	return err
}

func (s *cSession) openDriver() error {
	return check("cuFileDriverOpen", C.cf_open_driver(&s.c))
}

func (s *cSession) properties() (driverProps, error) {
	var props driverProps
	err := check("cuFileDriverGetProperties", C.cf_properties(&s.c, unsafe.Pointer(&props)))
	return props, err
}

func (s *cSession) peerToPeerFlags(kind storage) *uint32 {
	if s.c.api.cuFileDriverGetP2PFlags == nil {
		return nil
	}
	return new(uint32(C.cf_p2p_flags(&s.c, C.int(kind)).value))
}

func (s *cSession) registerFile(d descriptor) (uintptr, error) {
	r := C.cf_register_file(&s.c, unsafe.Pointer(&d))
	return uintptr(r.value), check("cuFileHandleRegister", r)
}

func (s *cSession) deregisterFile(file uintptr) error {
	return check("cuFileHandleDeregister", C.cf_deregister_file(&s.c, C.uintptr_t(file)))
}

func (s *cSession) onGPU(address uintptr) bool {
	return C.cf_on_gpu(&s.c, C.uintptr_t(address)).value != 0
}

func (s *cSession) registerBuffer(base uintptr, size int64) error {
	return check("cuFileBufRegister", C.cf_register_buffer(&s.c, C.uintptr_t(base), C.size_t(size)))
}

func (s *cSession) deregisterBuffer(base uintptr) error {
	return check("cuFileBufDeregister", C.cf_deregister_buffer(&s.c, C.uintptr_t(base)))
}

func (s *cSession) transfer(p ioParams) (int64, error) {
	r := C.cf_transfer(&s.c, C.int(p.opcode), C.uintptr_t(p.file), C.uintptr_t(p.base),
		C.size_t(p.size), C.off_t(p.fileOffset), C.off_t(p.bufferOffset))
	op := "cuFileRead"
	if p.opcode == opcodeWrite {
		op = "cuFileWrite"
	}
	if r.value < 0 {
		return 0, transferError(op, -int64(r.value))
	}
	return int64(r.value), check(op, r)
}

func (s *cSession) setUpBatch(capacity int) (uintptr, error) {
	r := C.cf_set_up_batch(&s.c, C.uint(capacity))
	return uintptr(r.value), check("cuFileBatchIOSetUp", r)
}

func (s *cSession) submit(batch uintptr, params []ioParams) error {
	return check("cuFileBatchIOSubmit", C.cf_submit(&s.c, C.uintptr_t(batch), unsafe.Pointer(&params[0]), C.uint(len(params))))
}

func (s *cSession) reap(batch uintptr, events []ioEvent, wait time.Duration) (int, error) {
	r := C.cf_reap(&s.c, C.uintptr_t(batch), unsafe.Pointer(&events[0]), C.uint(len(events)), C.int64_t(wait))
	return min(int(r.value), len(events)), check("cuFileBatchIOGetStatus", r)
}

func (s *cSession) cancel(batch uintptr) error {
	return check("cuFileBatchIOCancel", C.cf_cancel(&s.c, C.uintptr_t(batch)))
}

func (s *cSession) destroyBatch(batch uintptr) error {
	return check("cuFileBatchIODestroy", C.cf_destroy_batch(&s.c, C.uintptr_t(batch)))
}
