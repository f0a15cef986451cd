// Package transport moves bytes from files into a staging arena: through cuFile, io_uring or
// pread. It knows nothing of documents.
package transport

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/gdsembed/gdsembed/cufile"
	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/internal/workers"
	"golang.org/x/sys/unix"
)

// The transports, by the names that users give them.
const (
	Auto   = "auto"
	CuFile = "cufile"
	Uring  = "uring"
	Pread  = "pread"
)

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
}

// Queue keeps reads in flight. It is made, used and closed on one locked thread.
// After an error it can only be closed.
type Queue interface {
	// Submit starts as many of the first reads as there is room for, and never waits for room.
	Submit(reads []Read) (accepted int, err error)
	// Poll appends the completions that are ready, in any order. It waits up to wait for want of
	// them, and may return with fewer or none.
	Poll(into []Completion, want int, wait time.Duration) ([]Completion, error)
	// Close reports whether every read has ended. If not, the rest may still land at any time.
	Close() (drained bool)
}

// drainTime is how long Close gives reads in flight to end.
const drainTime = time.Second

// Config says what to open.
type Config struct {
	Name       string // a transport, or Auto
	Device     *device.Device
	ArenaBytes int64
	Buffered   bool
	Queues     int    // 0 for as many as suit the transport
	Depth      int    // the most reads that the caller keeps in flight on one queue
	Sample     string // a file like those that will be read, or ""
}

// Transport is the chosen way of reading, and its arena.
type Transport struct {
	Name   string
	Reason string // why this one
	DMA    bool   // whether reads go straight to GPU memory
	Queues int
	Arena  device.Buffer

	config Config
	driver *cufile.Driver
	buffer *cufile.Buffer
}

// Open returns the named transport or the cause of its failure. For Auto it returns the fastest
// that works.
func Open(c Config) (*Transport, error) {
	if c.Name == "" || c.Name == Auto {
		return openBest(c, c.Device.IsGPU())
	}
	t, err := open(c, c.Name, false)
	if err != nil {
		return nil, fmt.Errorf("transport %s: %w", c.Name, err)
	}
	t.Reason = "asked for"
	if t.Name == CuFile && !t.DMA {
		t.Reason += "; it runs in compatibility mode, through host memory"
	}
	return t, nil
}

// openBest tries the transports from the fastest down, and records why it passes one over.
func openBest(c Config, gpu bool) (*Transport, error) {
	var whyNot error
	switch mayDMA, why := cufile.MayDMA(); {
	case !gpu:
		whyNot = errors.New("the device is the host")
	case c.Buffered:
		whyNot = errors.New("buffered reads allow no DMA")
	case !mayDMA:
		whyNot = errors.New(why)
	default:
		var t *Transport
		if t, whyNot = open(c, CuFile, true); whyNot == nil {
			t.Reason = "it does DMA: " + t.driver.DMA().String()
			return t, nil
		}
	}
	reason := fmt.Sprint("not cufile: ", whyNot)
	t, err := open(c, Uring, false)
	if err != nil {
		reason += fmt.Sprint("; not uring: ", err)
		if t, err = open(c, Pread, false); err != nil {
			return nil, err
		}
	}
	t.Reason = reason
	return t, nil
}

func open(c Config, name string, needDMA bool) (*Transport, error) {
	t := &Transport{Name: name, Queues: cmp.Or(c.Queues, suitableQueues(name, c.Buffered)), config: c}
	var err error
	switch name {
	case CuFile:
		err = t.openCuFile(needDMA)
	case Uring:
		if err = probeUring(); err == nil {
			t.Arena, err = c.Device.AllocPinned(c.ArenaBytes)
		}
	case Pread:
		t.Arena, err = c.Device.AllocPinned(c.ArenaBytes)
	default:
		err = errors.New("unknown: use auto, cufile, uring or pread")
	}
	if err != nil {
		return nil, errors.Join(err, t.Close())
	}
	return t, nil
}

// suitableQueues gives page-cache reads the most threads, since submitting one is copying it.
// One thread keeps a disk busy, and more only add wake-ups.
func suitableQueues(name string, buffered bool) int {
	switch {
	case name == Uring && buffered:
		return min(max(workers.Available()*3/4, 1), 16)
	case name == Pread:
		return 2
	}
	return 1
}

// NewQueue returns a queue for the calling thread. Its number is below Queues.
func (t *Transport) NewQueue(number int) (Queue, error) {
	switch t.Name {
	case CuFile:
		return t.newCuFileQueue()
	case Uring:
		return newUringQueue(number, t.config.Depth, t.Arena.Bytes())
	}
	arena := t.Arena.Bytes()
	return newBlockingQueue(t.config.Depth, func(r Read) (int, error) {
		return unix.Pread(r.File.descriptor(number), arena[r.At:][:r.Size], r.Offset)
	}), nil
}

// Close frees the arena. Close the queues and files first, and do not call it at all if a queue
// did not drain.
func (t *Transport) Close() error {
	if t.buffer != nil {
		if err := t.buffer.Close(); err != nil {
			return err
		}
	}
	err := t.Arena.Free()
	if t.driver != nil {
		err = errors.Join(err, t.driver.Close())
	}
	return err
}

// drain polls q until inFlight says that it is empty, or drainTime passes.
func drain(q Queue, inFlight *int) bool {
	var scratch []Completion
	for deadline := time.Now().Add(drainTime); *inFlight > 0 && time.Now().Before(deadline); {
		var err error
		if scratch, err = q.Poll(scratch[:0], 1, drainTime/10); err != nil {
			break
		}
	}
	return *inFlight == 0
}
