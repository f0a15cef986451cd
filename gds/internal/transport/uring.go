package transport

import (
	"errors"
	"fmt"
	"time"

	"github.com/gdsembed/gdsembed/internal/uring"
	"golang.org/x/sys/unix"
)

type uringQueue struct {
	ring   *uring.Ring
	number int
}

// tryUring finds out whether the kernel allows a ring, before the arena is allocated.
func (t *Transport) tryUring() error {
	q, err := t.NewMovableQueue(1)
	if errors.Is(err, unix.EPERM) {
		return fmt.Errorf("%w (a seccomp profile such as Docker's, or the kernel.io_uring_disabled setting, forbids it)", err)
	}
	if err == nil {
		q.Close()
	}
	return err
}

func (t *Transport) newUringQueue(newRing func(depth int, memory []byte) (*uring.Ring, error), number, depth int) (Queue, error) {
	if err := t.config.Faults.At("io_uring_setup"); err != nil {
		return nil, err
	}
	ring, err := newRing(depth, t.Arena.Bytes())
	if err != nil {
		return nil, err
	}
	return &uringQueue{ring: ring, number: number}, nil
}

func (q *uringQueue) Submit(reads []Read) (int, error) {
	accepted := 0
	for _, r := range reads {
		if !q.ring.Queue(r.File.descriptor(q.number), r.Offset, r.At, r.Size, r.Tag) {
			break
		}
		accepted++
	}
	return accepted, q.ring.Enter(0, 0)
}

func (q *uringQueue) Poll(into []Completion, want int, wait time.Duration) ([]Completion, error) {
	before := len(into)
	if into = q.reap(into); len(into) > before || wait == 0 {
		return into, nil
	}
	err := q.ring.Enter(want, wait)
	return q.reap(into), err
}

func (q *uringQueue) reap(into []Completion) []Completion {
	for {
		tag, result, ok := q.ring.Next()
		if !ok {
			return into
		}
		if result < 0 {
			into = append(into, Completion{Tag: tag, Err: unix.Errno(-result)})
		} else {
			into = append(into, Completion{Tag: tag, Bytes: result})
		}
	}
}

func (q *uringQueue) Pending() int { return q.ring.Pending() }

func (q *uringQueue) Close() { _ = q.ring.Close() } // it fails only for a wrong argument
