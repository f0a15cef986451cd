package device

// driver is CUDA, as far as the rest of the package needs it. Call its methods, and its streams' methods,
// between enter and leave. Only model, capability and close may be called at any time.
type driver interface {
	model() string
	capability() int
	enter() error
	leave()
	close() error

	alloc(size int64) (uintptr, error)
	free(ptr uintptr) error
	pin(host []byte) (uintptr, error)
	unpin(host []byte) error
	checkRange(ptr uintptr, size int64) error
	upload(dst uintptr, src []byte) error
	download(dst []byte, src uintptr) error
	wait() error

	load(ptx, name string) (function any, err error)
	newStream() (driverStream, error)
}

type driverStream interface {
	launch(function any, blocks, threads int, args []uint64) error
	copy(dst, src uintptr, size int64) error
	wait() error
	close() error
}
