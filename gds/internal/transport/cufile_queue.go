package transport

import (
	"errors"
	"slices"
	"time"

	"github.com/gdsembed/gdsembed/cufile"
	"golang.org/x/sys/unix"
)

const (
	// A handle carries one submission at a time, and gives its bounce buffers back only when all of it has
	// ended. So a queue has several handles, each of half the largest size that libcufile allows. They are
	// slow to set up and to destroy, and are made as they are needed.
	cuFileHandles   = 8
	cuFileBatchSize = 64
)

// cuFilePause is how long a queue sleeps when libcufile cannot serve it yet: others hold all the
// bounce buffers, or it says to try again.
const cuFilePause = 50 * time.Microsecond

type cuFileQueue struct {
	*cuFile
	idle, busy []*cufile.Batch // busy is oldest first
	inFlight   int
	refused    []Completion // failed submissions, which the next Poll reports
	requests   []cufile.Request
	events     []cufile.Event
}

func (c *cuFile) newQueue(depth int) (Queue, error) {
	if !c.buffers[0].OnGPU() {
		return newBlockingQueue(depth, func(read Read) (int, error) {
			r := c.request(read)
			n, err := r.File.ReadAt(r.Buffer, r.BufferOffset, r.Size, r.FileOffset)
			return int(n), err
		}), nil
	}
	size := min(cuFileBatchSize, c.driver.Properties().MaxBatch)
	q := &cuFileQueue{cuFile: c, requests: make([]cufile.Request, size), events: make([]cufile.Event, size)}
	if err := q.addHandle(); err != nil {
		return nil, err
	}
	return q, nil
}

// addHandle makes a handle, unless libcufile says to try again later.
func (q *cuFileQueue) addHandle() error {
	batch, err := q.driver.NewBatch(len(q.requests))
	if err == nil {
		q.idle = append(q.idle, batch)
	}
	if errors.Is(err, unix.EAGAIN) {
		return nil
	}
	return err
}

func (q *cuFileQueue) Submit(reads []Read) (accepted int, err error) {
	for accepted < len(reads) && len(q.busy) < cuFileHandles {
		if len(q.idle) == 0 {
			if err := q.addHandle(); err != nil || len(q.idle) == 0 {
				return accepted, err
			}
		}
		requests := q.requests[:min(len(q.requests), len(reads)-accepted)]
		for i := range requests {
			requests[i] = q.request(reads[accepted+i])
		}
		batch := q.idle[len(q.idle)-1]
		n, err := batch.Submit(requests)
		if _, inLibrary := errors.AsType[*cufile.Error](err); inLibrary {
			// If nvidia-fs had started some of the reads, it leaves them running.
			for _, r := range requests {
				q.refused = append(q.refused, Completion{Tag: uint32(r.Tag), Err: err, MayStillLand: true})
			}
			return accepted + len(requests), nil
		}
		if n == 0 {
			return accepted, err
		}
		q.idle, q.busy = q.idle[:len(q.idle)-1], append(q.busy, batch)
		accepted += n
		q.inFlight += n
	}
	return accepted, nil
}

func (q *cuFileQueue) Poll(into []Completion, _ int, wait time.Duration) (_ []Completion, err error) {
	before := len(into)
	into = append(into, q.refused...)
	q.refused = q.refused[:0]
	for i := len(q.busy) - 1; i >= 0 && err == nil; i-- {
		into, err = q.collect(into, i, 0)
	}
	switch {
	case err != nil || len(into) > before || wait == 0:
		return into, err
	case len(q.busy) == 0:
		time.Sleep(cuFilePause)
		return into, nil
	}
	return q.collect(into, 0, wait)
}

func (q *cuFileQueue) collect(into []Completion, i int, wait time.Duration) ([]Completion, error) {
	batch := q.busy[i]
	n, err := batch.Poll(q.events, wait)
	if errors.Is(err, unix.EAGAIN) {
		time.Sleep(cuFilePause)
		return into, nil
	}
	for _, e := range q.events[:n] {
		into = append(into, Completion{Tag: uint32(e.Tag), Bytes: int32(e.Bytes), Err: e.Err})
	}
	q.inFlight -= n
	if batch.Pending() == 0 {
		q.idle, q.busy = append(q.idle, batch), slices.Delete(q.busy, i, i+1)
	}
	return into, err
}

func (q *cuFileQueue) Pending() int { return q.inFlight + len(q.refused) }

func (q *cuFileQueue) Close() {
	for _, batch := range slices.Concat(q.idle, q.busy) {
		_ = batch.Close() // a handle that stays open keeps its buffers registered, which Transport.Close reports
	}
}
