// Package transport moves bytes from files into a staging arena: through cuFile, io_uring or
// pread. It knows nothing of documents.
package transport

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"

	"github.com/gdsembed/gdsembed/cufile"
	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/internal/cpus"
	"github.com/gdsembed/gdsembed/internal/directio"
	"github.com/gdsembed/gdsembed/internal/fault"
	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/internal/uring"
	"golang.org/x/sys/unix"
)

// The transports, by the names that users give them.
const (
	Auto   = "auto"
	CuFile = "cufile"
	Uring  = "uring"
	Pread  = "pread"
)

// Config says what to open.
type Config struct {
	Name       string // a transport, or Auto
	Device     *device.Device
	ArenaBytes int64
	Buffered   bool
	Queues     int      // 0 lets the transport choose
	Depth      int      // the most reads that the caller keeps in flight on one queue
	Sample     *os.File // a file on the storage that will be read, or nil

	// Tests set these. AssumeDMA stands in for storage that a test machine does not have.
	Faults    fault.Hook
	AssumeDMA cufile.DMA
}

// Transport is the chosen way of reading, and its arena.
type Transport struct {
	Name   string
	Reason string // why this transport was chosen
	DMA    bool   // whether reads go straight to GPU memory
	Queues int
	Arena  device.Buffer

	// Direct reads must start at multiples of Alignment in the arena, and have at most MaxRead bytes.
	Alignment, MaxRead int64

	config Config
	memory device.Buffer // the allocation that Arena lies in
	cuFile *cuFile       // nil for the other transports
	stuck  bool          // a probe's reads may still land in the arena
}

// CheckName fails unless Open knows the name.
func CheckName(name string) error {
	if !slices.Contains([]string{"", Auto, CuFile, Uring, Pread}, name) {
		return invalid.Errorf("the transport %q is unknown: use auto, cufile, uring or pread", name)
	}
	return nil
}

// Open returns the named transport or the cause of its failure. For Auto it returns the fastest
// that works.
func Open(c Config) (*Transport, error) {
	if c.Name == "" || c.Name == Auto {
		return openBest(c, c.Device.IsGPU())
	}
	t, err := open(c, c.Name)
	if err != nil {
		return nil, fmt.Errorf("transport %s: %w", c.Name, err)
	}
	t.Reason = "asked for"
	if t.Name == CuFile && !t.DMA {
		t.Reason += "; " + t.cuFile.whyNoDMA.Error()
	}
	return t, nil
}

// openBest takes cuFile where it does DMA and is no slower than the best other transport. It records why
// it rejects a transport.
func openBest(c Config, gpu bool) (*Transport, error) {
	direct, whyNot := openForDMA(c, gpu)
	other, err := openThroughHost(c)
	if err != nil {
		return nil, errors.Join(err, direct.Close())
	}
	if whyNot == nil {
		whyNot = compareSpeed(direct, other)
	}
	if whyNot == nil {
		direct.Reason = fmt.Sprintf("it does DMA through %v, and a probe found it no slower than %s", direct.cuFile.dma, other.Name)
		_ = other.Close() // it was only read through
		return direct, nil
	}
	if other.stuck {
		return nil, errors.Join(whyNot, os.ErrDeadlineExceeded, direct.Close())
	}
	other.Reason = fmt.Sprint("not cufile: ", errors.Join(whyNot, direct.Close()), other.Reason)
	return other, nil
}

// openForDMA returns cuFile if it does DMA, and otherwise why not.
func openForDMA(c Config, gpu bool) (*Transport, error) {
	switch mayDMA, why := cufile.MayDMA(); {
	case !gpu:
		return nil, errors.New("the device is the host, and DMA needs a GPU")
	case c.Buffered:
		return nil, errors.New("buffered reads allow no DMA")
	case !mayDMA:
		return nil, errors.New(why)
	}
	t, err := open(c, CuFile)
	if err == nil && !t.DMA {
		return nil, errors.Join(t.cuFile.whyNoDMA, t.Close())
	}
	return t, err
}

// openThroughHost returns io_uring, or else pread with the reason.
func openThroughHost(c Config) (*Transport, error) {
	t, whyNot := open(c, Uring)
	if whyNot == nil {
		return t, nil
	}
	t, err := open(c, Pread)
	if err == nil {
		t.Reason = fmt.Sprint("; not uring: ", whyNot)
	}
	return t, err
}

func open(c Config, name string) (*Transport, error) {
	t := &Transport{Name: name, Queues: cmp.Or(c.Queues, suitableQueues(name, c.Buffered)), Alignment: directio.Block, MaxRead: math.MaxInt32, config: c}
	var err error
	switch name {
	case CuFile:
		err = t.openCuFile()
	case Uring:
		err = t.tryUring()
		if err == nil {
			err = t.allocatePinned()
		}
	case Pread:
		err = t.allocatePinned()
	default:
		err = CheckName(name)
	}
	if err != nil {
		return nil, errors.Join(err, t.Close())
	}
	return t, nil
}

func (t *Transport) allocatePinned() (err error) {
	t.memory, err = t.config.Device.AllocPinned(t.config.ArenaBytes)
	t.Arena = t.memory
	return err
}

// suitableQueues gives page-cache reads the most threads, because the thread that submits such a read also
// copies its bytes. One thread keeps a disk busy, and more only add wake-ups.
func suitableQueues(name string, buffered bool) int {
	switch {
	case name == Uring && buffered:
		return min(max(cpus.Available()*3/4, 1), 16)
	case name == Pread:
		return 2
	}
	return 1
}

// DepthEach is how many reads one request may have in flight. A disk serves reads in order, so a small
// request waits behind a large request's reads. DepthEach is therefore just enough to keep the disk busy.
// cuFile needs more, because a handle takes no new reads until all its earlier reads have ended.
func (t *Transport) DepthEach() int {
	if t.Name == CuFile {
		return t.config.Depth * 5 / 8
	}
	return t.config.Depth * 3 / 8
}

// NewQueue returns a queue for the calling thread, which must be locked. Its number is below Queues.
func (t *Transport) NewQueue(number int) (Queue, error) {
	switch t.Name {
	case CuFile:
		return t.cuFile.newQueue(t.config.Depth)
	case Uring:
		return t.newUringQueue(uring.New, number, t.config.Depth)
	}
	arena := t.Arena.Bytes()
	return newBlockingQueue(t.config.Depth, func(r Read) (int, error) {
		return unix.Pread(r.File.descriptor(number), arena[r.At:][:r.Size], r.Offset)
	}), nil
}

// HasMovableQueues reports whether NewMovableQueue works. The other transports hand their reads to
// threads anyway, so a caller would gain nothing by driving a queue itself.
func (t *Transport) HasMovableQueues() bool { return t.Name == Uring }

// NewMovableQueue returns a queue for up to depth reads that may pass from thread to thread.
func (t *Transport) NewMovableQueue(depth int) (Queue, error) {
	return t.newUringQueue(uring.NewMovable, 0, depth)
}

// Close frees the arena. Close the queues and files first, and do not call it at all if reads may
// still land. A nil Transport has nothing to free.
func (t *Transport) Close() error {
	if t == nil || t.stuck {
		return nil
	}
	if err := t.cuFile.close(); err != nil {
		return err
	}
	return t.memory.Free()
}
