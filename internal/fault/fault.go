// Package fault is the seam where tests make device and IO calls fail.
// Outside tests no hook is set, and a check costs one atomic load.
package fault

import "sync/atomic"

var hook atomic.Pointer[func(op string) error]

// At returns the error that a test wants from the call named op, or nil.
func At(op string) error {
	if h := hook.Load(); h != nil {
		return (*h)(op)
	}
	return nil
}

// Inject makes h answer every At in the process until undo is called.
func Inject(h func(op string) error) (undo func()) {
	hook.Store(&h)
	return func() { hook.Store(nil) }
}
