package transport

import (
	"sync"
	"time"
)

// blockingThreads is the number of reads that one queue has in the kernel at a time.
const blockingThreads = 16

// blockingQueue is a queue whose threads make a blocking call for each read: pread, or cuFileRead.
type blockingQueue struct {
	reads    chan Read
	done     chan Completion
	inFlight int
	timer    *time.Timer
	readers  sync.WaitGroup
}

func newBlockingQueue(depth int, read func(Read) (int, error)) *blockingQueue {
	q := &blockingQueue{reads: make(chan Read, depth), done: make(chan Completion, depth), timer: time.NewTimer(0)}
	for range blockingThreads {
		q.readers.Go(func() {
			for r := range q.reads {
				n, err := read(r)
				q.done <- Completion{Tag: r.Tag, Bytes: int32(max(n, 0)), Err: err}
			}
		})
	}
	return q
}

func (q *blockingQueue) Submit(reads []Read) (int, error) {
	reads = reads[:min(len(reads), cap(q.done)-q.inFlight)]
	for _, r := range reads {
		q.reads <- r
	}
	q.inFlight += len(reads)
	return len(reads), nil
}

func (q *blockingQueue) Poll(into []Completion, want int, wait time.Duration) ([]Completion, error) {
	if len(q.done) == 0 && wait > 0 {
		q.timer.Reset(wait)
		defer q.timer.Stop()
		for range want {
			select {
			case c := <-q.done:
				into = append(into, c)
				q.inFlight--
			case <-q.timer.C:
				return into, nil
			}
		}
	}
	for range len(q.done) {
		into = append(into, <-q.done)
		q.inFlight--
	}
	return into, nil
}

func (q *blockingQueue) Pending() int { return q.inFlight }

func (q *blockingQueue) Close() {
	close(q.reads)
	if q.inFlight == 0 { // otherwise a thread may be stuck in the kernel; it ends when its read does
		q.readers.Wait()
	}
}
