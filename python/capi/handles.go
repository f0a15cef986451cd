package main

// #include "private.h"
import "C"

import (
	"fmt"
	"io"
	"sync"
	"sync/atomic"

	"github.com/gdsembed/gdsembed/index"
)

// Handles are keys of a map, so that a stale or wrong handle is an error. A cgo.Handle would panic.
var (
	objects    sync.Map
	lastHandle atomic.Uint64
)

func register(object any) C.gds_handle {
	handle := C.gds_handle(lastHandle.Add(1))
	objects.Store(handle, object)
	return handle
}

func lookup[T any](handle C.gds_handle, kind string) (T, error) {
	object, _ := objects.Load(handle)
	found, ok := object.(T)
	if !ok {
		return found, fmt.Errorf("the %s is %w", kind, index.ErrClosed)
	}
	return found, nil
}

// closeHandle closes and forgets an object, unless that has been done.
func closeHandle(handle C.gds_handle) error {
	object, _ := objects.Load(handle)
	closer, ok := object.(io.Closer)
	if !ok || !objects.CompareAndDelete(handle, object) {
		return nil
	}
	return closer.Close()
}

//export gds_close
func gds_close(out *C.gds_call, handle C.gds_handle) C.gds_status {
	return start(out, func(*call) error { return closeHandle(handle) })
}
