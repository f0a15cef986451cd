package cufiletest

/*
#cgo LDFLAGS: -ldl
#include <dlfcn.h>
#include <stdlib.h>
#include "c/control.h"

static void set_faults(void *lib, double_faults f) { ((void (*)(double_faults))dlsym(lib, "double_set"))(f); }
static double_counts get_counts(void *lib) { return ((double_counts (*)(void))dlsym(lib, "double_get"))(); }
static void restart_counts(void *lib) { ((void (*)(void))dlsym(lib, "double_restart"))(); }
*/
import "C"

import (
	"errors"
	"runtime"
	"unsafe"
)

const haveCgo = true

type library struct{ handle unsafe.Pointer }

func (l *library) load(path string) error {
	runtime.LockOSThread() // for dlerror
	defer runtime.UnlockOSThread()
	cpath := C.CString(path)
	defer C.free(unsafe.Pointer(cpath))
	if l.handle = C.dlopen(cpath, C.RTLD_NOW); l.handle == nil {
		return errors.New(C.GoString(C.dlerror()))
	}
	return nil
}

func (l *library) set(f Faults) {
	flag := map[bool]C.int{true: 1}
	C.set_faults(l.handle, C.double_faults{
		refuse_files: flag[f.RefuseFiles], refuse_buffers: flag[f.RefuseBuffers], nvidia_fs: flag[f.NvidiaFS],
		host_memory: flag[f.HostMemory], try_again: flag[f.TryAgain],
		fail_submit: C.int(f.FailSubmit), fail_poll: C.int(f.FailPoll),
		fail_read: C.int(f.FailRead), short_read: C.int(f.ShortRead), lose_read: C.int(f.LoseRead),
	})
}

func (l *library) counts() Counts {
	c := C.get_counts(l.handle)
	return Counts{
		Opens: int(c.opens), Files: int(c.files), Buffers: int(c.buffers), Batches: int(c.batches),
		InFlight: int(c.in_flight), PeakInFlight: int(c.peak_in_flight), Overdrafts: int(c.overdrafts), Violations: int(c.violations),
	}
}

func (l *library) restart() { C.restart_counts(l.handle) }
