package cufile

import "time"

// library is libcufile and the CUDA driver as loaded. It and session are the raw
// calls, with no checks, and all that needs cgo.
type library interface {
	// session starts CUDA and retains the GPU's primary context for good: the
	// driver keeps bounce buffers that would die with it.
	session(gpu int) (session, error)
	// version is 1000 × major + 10 × minor, or 0 if the library does not tell.
	version() int
	// setPools asks for pools before the driver opens. Old libraries and open
	// drivers ignore it.
	setPools([]pool)
	// pools returns the pools in force, or nil if the library does not tell.
	pools() []pool
}

// session makes each call in one GPU's primary context.
type session interface {
	openDriver() error
	properties() (driverProps, error)
	// peerToPeerFlags returns nil if the library does not tell.
	peerToPeerFlags(storage) *uint32

	registerFile(descriptor) (uintptr, error)
	deregisterFile(file uintptr) error
	onGPU(address uintptr) bool
	registerBuffer(base uintptr, size int64) error
	deregisterBuffer(base uintptr) error
	transfer(ioParams) (int64, error)

	setUpBatch(capacity int) (uintptr, error)
	// submit needs params outside the Go heap, until the last of them completes.
	submit(batch uintptr, params []ioParams) error
	reap(batch uintptr, events []ioEvent, wait time.Duration) (int, error)
	cancel(batch uintptr) error
	destroyBatch(batch uintptr) error
}
