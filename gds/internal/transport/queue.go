package transport

import "time"

// Read asks for Size bytes at Offset in File, to land at At in the arena.
type Read struct {
	File   *File
	Offset int64
	At     int64
	Size   int32
	Tag    uint32
}

// Completion ends a Read. With no error, Bytes may still be fewer than were asked for.
type Completion struct {
	Tag   uint32
	Bytes int32
	Err   error
	// MayStillLand says that the read failed in a way that may have left it running, and that nobody
	// can tell when it ends.
	MayStillLand bool
}

// Queue keeps reads in flight, for one goroutine at a time. After an error it takes no more reads,
// but it can still be polled to learn when the pending ones end.
type Queue interface {
	// Submit starts as many of the first reads as there is room for, and never waits for room. The reads
	// that it accepted are pending even after an error.
	Submit(reads []Read) (accepted int, err error)
	// Poll appends the completions that are ready, in any order. It waits until there are want
	// completions, but no longer than wait, and may return with fewer or none.
	Poll(into []Completion, want int, wait time.Duration) ([]Completion, error)
	// Pending is the number of accepted reads that Poll has yet to report.
	Pending() int
	// Close frees the queue without waiting. Pending reads may still land at any time.
	Close()
}
