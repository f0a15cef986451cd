// Package uring is a small io_uring that reads files into one block of memory.
package uring

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/gdsembed/gdsembed/internal/view"
	"golang.org/x/sys/unix"
)

const (
	submissions = 128
	// kernelWorkers caps the threads that the kernel starts for reads that it cannot queue at once.
	kernelWorkers = 8
)

// Ring serves one goroutine at a time. The kernel completes a read on the thread that submitted it,
// and cancels the read if that thread exits.
type Ring struct {
	fd             int
	rings, entries []byte
	memory         uintptr
	opcode         uint8

	sqHead, sqTail, cqHead, cqTail *atomic.Uint32
	// These reach the kernel at Enter. An atomic store for each read would wait for memory.
	queued, taken uint32
	sq            []submission
	cq            []completion

	// The kernel is given their addresses, so they must not be on a stack, which moves.
	timeout  unix.Timespec
	argument waitArgument
}

// New returns a ring for up to depth reads in flight into memory, which is outside the Go heap.
// It must be made, used and closed on one locked thread, which lets the kernel do less work.
func New(depth int, memory []byte) (*Ring, error) {
	r, err := open(depth, memory, setupSubmitAll|setupSingleIssuer|setupDeferTaskrun)
	if err != nil {
		return nil, err
	}
	// Registered memory is pinned once instead of for each read. It counts against the
	// locked-memory limit, and plain reads give the same bytes.
	whole := unix.Iovec{Base: unsafe.SliceData(memory)}
	whole.SetLen(len(memory))
	if len(memory) > 0 && r.register(registerBuffers, unsafe.Pointer(&whole), 1) {
		r.opcode = opReadFixed
	}
	return r, nil
}

// NewMovable is New for a ring that passes from thread to thread.
func NewMovable(depth int, memory []byte) (*Ring, error) {
	return open(depth, memory, setupSubmitAll|setupCoopTaskrun)
}

func open(depth int, memory []byte, flags uint32) (*Ring, error) {
	fd, p, err := setup(depth, flags)
	if errors.Is(err, unix.EINVAL) { // before Linux 6.1
		fd, p, err = setup(depth, 0)
	}
	if err != nil {
		return nil, fmt.Errorf("io_uring_setup: %w", err)
	}
	r := &Ring{fd: fd, memory: uintptr(unsafe.Pointer(unsafe.SliceData(memory))), opcode: opRead}
	if p.features&featureExtArg == 0 {
		return nil, errors.Join(fmt.Errorf("io_uring has no timed waits before Linux 5.11: %w", errors.ErrUnsupported), r.Close())
	}
	if err := r.mapRings(p); err != nil {
		return nil, errors.Join(fmt.Errorf("mapping an io_uring: %w", err), r.Close())
	}
	r.register(registerMaxWorkers, unsafe.Pointer(&[2]uint32{kernelWorkers, kernelWorkers}), 2)
	return r, nil
}

func setup(depth int, flags uint32) (int, *params, error) {
	p := &params{cqEntries: uint32(max(depth, submissions)), flags: flags | setupCQSize}
	fd, _, errno := unix.Syscall(unix.SYS_IO_URING_SETUP, submissions, uintptr(unsafe.Pointer(p)), 0)
	if errno != 0 {
		return 0, nil, errno
	}
	return int(fd), p, nil
}

func (r *Ring) mapRings(p *params) (err error) {
	const access, sharing = unix.PROT_READ | unix.PROT_WRITE, unix.MAP_SHARED | unix.MAP_POPULATE
	size := max(p.sq.array+4*p.sqEntries, p.cq.entries+uint32(unsafe.Sizeof(completion{}))*p.cqEntries)
	if r.rings, err = unix.Mmap(r.fd, offsetRings, int(size), access, sharing); err != nil {
		return err
	}
	if r.entries, err = unix.Mmap(r.fd, offsetEntries, int(p.sqEntries)*int(unsafe.Sizeof(submission{})), access, sharing); err != nil {
		return err
	}
	counter := func(offset uint32) *atomic.Uint32 { return (*atomic.Uint32)(unsafe.Pointer(&r.rings[offset])) }
	r.sqHead, r.sqTail, r.cqHead, r.cqTail = counter(p.sq.head), counter(p.sq.tail), counter(p.cq.head), counter(p.cq.tail)
	r.sq, r.cq = view.As[submission](r.entries), view.As[completion](r.rings[p.cq.entries:])[:p.cqEntries]
	order := view.As[uint32](r.rings[p.sq.array:])
	for i := range p.sqEntries {
		order[i] = i
	}
	return nil
}

func (r *Ring) register(what uintptr, argument unsafe.Pointer, count uintptr) bool {
	_, _, errno := unix.Syscall6(unix.SYS_IO_URING_REGISTER, uintptr(r.fd), what, uintptr(argument), count, 0, 0)
	return errno == 0
}

// Queue adds a read of size bytes at offset in fd, into the memory at at. It reports false when
// the ring is full. The read starts with the next Enter.
func (r *Ring) Queue(fd int, offset, at int64, size int32, tag uint32) bool {
	if r.queued-r.sqHead.Load() == submissions {
		return false
	}
	r.sq[r.queued%submissions] = submission{
		opcode: r.opcode, fd: int32(fd), offset: uint64(offset), address: uint64(r.memory) + uint64(at), size: uint32(size), tag: uint64(tag),
	}
	r.queued++
	return true
}

// Enter starts the queued reads, and waits until want completions are ready, but no longer than wait. It
// may return early with nothing done, as when a signal arrives.
func (r *Ring) Enter(want int, wait time.Duration) error {
	r.sqTail.Store(r.queued)
	r.cqHead.Store(r.taken)
	r.timeout = unix.NsecToTimespec(wait.Nanoseconds())
	r.argument.timeout = uint64(uintptr(unsafe.Pointer(&r.timeout)))
	_, _, errno := unix.Syscall6(unix.SYS_IO_URING_ENTER, uintptr(r.fd), uintptr(r.queued-r.sqHead.Load()), uintptr(want),
		enterGetEvents|enterExtArg, uintptr(unsafe.Pointer(&r.argument)), unsafe.Sizeof(r.argument))
	switch errno {
	case 0, unix.EINTR, unix.ETIME, unix.EAGAIN, unix.EBUSY:
		return nil
	}
	return fmt.Errorf("io_uring_enter: %w", errno)
}

// Next takes a ready completion. Its result is a byte count or a negated errno.
func (r *Ring) Next() (tag uint32, result int32, ok bool) {
	if r.taken == r.cqTail.Load() {
		return 0, 0, false
	}
	c := r.cq[r.taken&uint32(len(r.cq)-1)]
	r.taken++
	return uint32(c.tag), c.result, true
}

// Pending is the number of queued reads that Next has yet to report.
func (r *Ring) Pending() int { return int(r.queued - r.taken) }

// Close frees the ring without waiting. Pending reads may yet land.
func (r *Ring) Close() error {
	// Closing alone would unpin the memory only later. But on Linux 6.1 and 6.12, unregistering waits for
	// the reads in flight, and never returns if a read is stuck.
	if r.opcode == opReadFixed && r.Pending() == 0 {
		r.register(unregisterBuffers, nil, 0)
	}
	err := unix.Close(r.fd)
	for _, mapping := range [][]byte{r.rings, r.entries} {
		if mapping != nil {
			err = errors.Join(err, unix.Munmap(mapping))
		}
	}
	return err
}
