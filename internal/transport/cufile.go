package transport

import (
	"errors"
	"os"
	"slices"
	"time"

	"github.com/gdsembed/gdsembed/cufile"
)

const (
	// A handle carries one submission at a time, and gives its bounce buffers back only when all
	// of it has ended. So a queue has several, of half the largest size. They are slow to set up
	// and to destroy, and are made as they are needed.
	cuFileHandles   = 8
	cuFileBatchSize = 64
)

// creditWait is how long an empty queue sleeps while others hold all of cuFile's bounce buffers.
const creditWait = 50 * time.Microsecond

func (t *Transport) openCuFile(needDMA bool) (err error) {
	c := t.config
	if t.driver, err = cufile.Open(cufile.Options{GPU: c.Device.Ordinal()}); err != nil {
		return err
	}
	t.DMA = t.driver.DMA() != cufile.DMANone && !c.Buffered
	if c.Sample != "" {
		sample, err := t.OpenFile(c.Sample)
		if err == nil {
			t.DMA = t.DMA && sample.Direct
			err = sample.Close()
		}
		if err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	if needDMA && !t.DMA {
		return errors.New("it would run in compatibility mode")
	}
	if c.Device.IsGPU() {
		t.Arena, err = c.Device.Alloc(c.ArenaBytes)
	} else {
		t.DMA = false
		t.Arena, err = c.Device.AllocPinned(c.ArenaBytes)
	}
	if err != nil {
		return err
	}
	if t.buffer, err = t.driver.RegisterBuffer(t.Arena.Ptr(), t.Arena.Size()); err != nil {
		// cuFile then passes each read through a buffer of its own.
		t.buffer, err = t.driver.WrapBuffer(t.Arena.Ptr(), t.Arena.Size())
	}
	return err
}

type cuFileQueue struct {
	driver     *cufile.Driver
	buffer     *cufile.Buffer
	idle, busy []*cufile.Batch // busy is oldest first
	inFlight   int
	requests   []cufile.Request
	events     []cufile.Event
}

func (t *Transport) newCuFileQueue() (Queue, error) {
	if !t.buffer.OnGPU() {
		return newBlockingQueue(t.config.Depth, func(r Read) (int, error) {
			n, err := r.File.registered.ReadAt(t.buffer, r.At, int64(r.Size), r.Offset)
			return int(n), err
		}), nil
	}
	size := min(cuFileBatchSize, t.driver.Properties().MaxBatch)
	q := &cuFileQueue{driver: t.driver, buffer: t.buffer, requests: make([]cufile.Request, size), events: make([]cufile.Event, size)}
	if err := q.addHandle(); err != nil {
		return nil, err
	}
	return q, nil
}

func (q *cuFileQueue) addHandle() error {
	batch, err := q.driver.NewBatch(len(q.requests))
	if err == nil {
		q.idle = append(q.idle, batch)
	}
	return err
}

func (q *cuFileQueue) Submit(reads []Read) (accepted int, err error) {
	for accepted < len(reads) && len(q.busy) < cuFileHandles {
		if len(q.idle) == 0 {
			if err := q.addHandle(); err != nil {
				return accepted, err
			}
		}
		requests := q.requests[:min(len(q.requests), len(reads)-accepted)]
		for i := range requests {
			r := reads[accepted+i]
			requests[i] = cufile.Request{
				File: r.File.registered, Buffer: q.buffer, BufferOffset: r.At, FileOffset: r.Offset, Size: int64(r.Size), Tag: uint64(r.Tag),
			}
		}
		batch := q.idle[len(q.idle)-1]
		n, err := batch.Submit(requests)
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
	for i := len(q.busy) - 1; i >= 0 && err == nil; i-- {
		into, err = q.collect(into, i, 0)
	}
	switch {
	case err != nil || len(into) > before || wait == 0:
		return into, err
	case len(q.busy) == 0:
		time.Sleep(creditWait)
		return into, nil
	}
	return q.collect(into, 0, wait)
}

func (q *cuFileQueue) collect(into []Completion, i int, wait time.Duration) ([]Completion, error) {
	batch := q.busy[i]
	n, err := batch.Poll(q.events, wait)
	for _, e := range q.events[:n] {
		into = append(into, Completion{Tag: uint32(e.Tag), Bytes: int32(e.Bytes), Err: e.Err})
	}
	q.inFlight -= n
	if batch.Pending() == 0 {
		q.idle, q.busy = append(q.idle, batch), slices.Delete(q.busy, i, i+1)
	}
	return into, err
}

func (q *cuFileQueue) Close() bool {
	drained := drain(q, &q.inFlight)
	for _, batch := range slices.Concat(q.idle, q.busy) {
		drained = batch.Close() == nil && drained
	}
	return drained
}
