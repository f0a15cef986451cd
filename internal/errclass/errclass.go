// Package errclass gives each kind of error a name that clients in other languages can act on.
package errclass

import (
	"context"
	"errors"
	"syscall"

	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/internal/base"
)

// Class is the kind of an error.
type Class string

// The classes.
const (
	Invalid     Class = "invalid"
	NotFound    Class = "not_found"
	NotCached   Class = "not_cached"
	Corrupt     Class = "corrupt"
	Closed      Class = "closed"
	Timeout     Class = "timeout"
	Cancelled   Class = "cancelled"
	Locked      Class = "locked"
	Exists      Class = "exists"
	NotStore    Class = "not_store"
	Replaced    Class = "replaced"
	WrongModel  Class = "wrong_model"
	Version     Class = "version"
	NoGPU       Class = "no_gpu"
	OutOfMemory Class = "out_of_memory"
	Device      Class = "device"
	System      Class = "system"
	Other       Class = "other"
)

// causes has the more particular first, since an error may wrap several.
var causes = []struct {
	err   error
	class Class
}{
	{base.ErrWrongModel, WrongModel}, {base.ErrReplaced, Replaced}, {base.ErrCorrupt, Corrupt},
	{base.ErrNotFound, NotFound}, {base.ErrNotCached, NotCached}, {base.ErrLocked, Locked},
	{base.ErrExists, Exists}, {base.ErrNotStore, NotStore}, {base.ErrVersion, Version},
	{base.ErrEngineClosed, Closed}, {base.ErrClosed, Closed}, {device.ErrClosed, Closed},
	{base.ErrTimeout, Timeout}, {context.DeadlineExceeded, Timeout}, {context.Canceled, Cancelled},
	{device.ErrNoGPU, NoGPU}, {device.ErrOutOfMemory, OutOfMemory}, {base.ErrInvalid, Invalid},
	{device.ErrFailed, Device},
}

// Of returns an error's class, and the operating system's number for it if it has one.
func Of(err error) (Class, syscall.Errno) {
	errno, fromSystem := errors.AsType[syscall.Errno](err)
	for _, cause := range causes {
		if errors.Is(err, cause.err) {
			return cause.class, errno
		}
	}
	if fromSystem {
		return System, errno
	}
	return Other, 0
}
