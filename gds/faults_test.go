package gds

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/gds/internal/transport"
	"github.com/gdsembed/gdsembed/index"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/gdsembed/gdsembed/internal/fault"
	"golang.org/x/sys/unix"
)

var (
	errShort = errors.New("deliver half")
	errLost  = errors.New("deliver nothing")
)

// faultyQueue asks a hook about each call and each completion of a real queue.
type faultyQueue struct {
	transport.Queue
	faults fault.Hook
}

// withFaults returns the seams of an engine whose device, files and queues all ask the hook.
func withFaults(hook fault.Hook) seams {
	return seams{faults: hook, closeDevice: closeWithoutLeaks, wrapQueue: func(q transport.Queue, err error) (transport.Queue, error) {
		if err != nil {
			return nil, err
		}
		if err := hook.At("queue"); err != nil {
			q.Close()
			return nil, err
		}
		return faultyQueue{q, hook}, nil
	}}
}

var errLeak = errors.New("LEAK")

// closeWithoutLeaks looks before it closes, as closing frees whatever is left.
func closeWithoutLeaks(dev *device.Device) error {
	if left := dev.Allocated(); left != 0 {
		return errors.Join(fmt.Errorf("%w of %d bytes", errLeak, left), dev.Close())
	}
	return dev.Close()
}

func TestAPlantedLeakIsNoticed(t *testing.T) {
	eachDevice(t, func(t *testing.T, options Options) {
		e, err := open(newCorpus(t, usual, 10, 60).dir, ready(t, options), withFaults(nil))
		dt.Check(t, err)
		dt.Check(t, second(e.Read(t.Context(), []int64{1})))
		if err := e.Close(); !errors.Is(err, errLeak) {
			t.Errorf("with a batch that was never released: %v", err)
		}
	})
}

func (q faultyQueue) Submit(reads []transport.Read) (int, error) {
	if err := q.faults.At("submit"); err != nil {
		return 0, err
	}
	return q.Queue.Submit(reads)
}

func (q faultyQueue) Poll(into []transport.Completion, want int, wait time.Duration) ([]transport.Completion, error) {
	into, err := q.Queue.Poll(into, want, wait)
	for i := len(into) - 1; i >= 0; i-- {
		switch injected := q.faults.At("read"); {
		case errors.Is(injected, errShort):
			into[i].Bytes /= 2
		case errors.Is(injected, errLost):
			into = slices.Delete(into, i, i+1)
		case injected != nil:
			into[i] = transport.Completion{Tag: into[i].Tag, Err: injected}
		}
	}
	if len(into) > 0 && err == nil {
		err = q.faults.At("poll")
	}
	return into, err
}

// workload opens an engine and uses all of it. A step may fail once, for the fault, and must then
// work. It returns the errors that it met.
func workload(t *testing.T, c *corpus, options Options, hook fault.Hook) (met []error) {
	try := func(step func() error) {
		if err := step(); errors.Is(err, errWrong) || errors.Is(err, errLeak) {
			t.Fatal(err)
		} else if err != nil {
			met = append(met, err)
			dt.Check(t, step())
		}
	}
	var e *Engine
	try(func() (err error) { e, err = open(c.dir, options, withFaults(hook)); return err })
	ctx, q, ids := t.Context(), randomQuery(seeded(1), c.shape, 2), []int64{1, 30, 60, 31}
	try(func() error { return c.checked(ids)(e.ReadPadded(ctx, ids)) })
	try(func() error { return c.rerank(t, e, q, []int64{1, 90}) })
	if !c.codec.Lossy() {
		try(func() error { return second(e.Cache().PrefillValues([]index.Document{c.docs[2]}, PrefillOptions{})) })
	}
	doc := c.expect(randomDoc(seeded(2), c.shape, 30, 9))
	try(func() error { return e.Put(ctx, []index.Document{doc}) })
	try(func() error { return c.checked([]int64{2, 30})(e.Read(ctx, []int64{2, 30})) })
	dt.Check(t, e.Close())
	return met
}

func second(_ any, err error) error { return err }

func TestAFaultAtEveryCallInTurn(t *testing.T) {
	onReads := func(op string) bool { return op == "read" }
	elsewhere := func(op string) bool { return op != "read" }
	eachEncoding(t, func(t *testing.T, encoding index.Encoding, options Options) {
		if testing.Short() && encoding != index.EncodingFP16 && encoding != index.EncodingInt8 {
			t.Skip("the short run takes one lossy encoding")
		}
		options.CacheBytes, options.ArenaBytes, options.Workers, options.Queues = 1<<20, 1<<20, 1, 1
		options = ready(t, options)
		dt.Open(t, options.Device) // keeps a GPU's context alive between engines
		c := newEncodedCorpus(t, encoding, usual, 100, 60)
		c.mustRead(t, c.open(t, options), span(0, 100))
		descriptors := openDescriptors(t)
		for _, kind := range []struct {
			at           func(op string) bool
			inject, want error // want is nil for a fault that must go unnoticed
		}{
			{elsewhere, device.ErrOutOfMemory, device.ErrOutOfMemory},
			{onReads, unix.EIO, unix.EIO}, {onReads, unix.ENOSPC, unix.ENOSPC}, {onReads, unix.EINTR, nil},
			{onReads, unix.EAGAIN, nil}, {onReads, errShort, nil}, {onReads, errLost, ErrTimeout},
		} {
			if options.ReadTimeout = 0; errors.Is(kind.want, ErrTimeout) {
				options.ReadTimeout = 300 * time.Millisecond
			}
			noticed := 0
			for turn := int64(1); ; turn++ {
				var calls atomic.Int64
				met := workload(t, c, options, func(op string) error {
					if kind.at(op) && calls.Add(1) == turn {
						return fmt.Errorf("injected into %s: %w", op, kind.inject)
					}
					return nil
				})
				if noticed += len(met); len(met) > 1 || len(met) == 1 && !errors.Is(met[0], kind.want) {
					t.Fatalf("%v at call %d gave %v", kind.inject, turn, met)
				}
				if calls.Load() < turn {
					break
				}
			}
			if noticed == 0 && kind.want != nil {
				t.Errorf("%v was never reported", kind.inject)
			}
		}
		if now := openDescriptors(t); now > descriptors {
			t.Errorf("%d descriptors became %d", descriptors, now)
		}
	})
}

func TestReadsThatNeverGetAnywhereAreAnError(t *testing.T) {
	c := newCorpus(t, usual, 10, 60)
	for injected, want := range map[error]error{unix.EINTR: unix.EINTR, errShort: ErrCorrupt} {
		var failing atomic.Bool
		e, err := open(c.dir, ready(t, Options{}), withFaults(func(op string) error {
			if op == "read" && failing.Load() {
				return injected
			}
			return nil
		}))
		closeLater(t, e, err)
		if !e.Info().Direct {
			t.Skip("the temporary folder's filesystem has no direct IO")
		}
		failing.Store(true)
		_, err = e.Read(t.Context(), span(0, 10))
		if _, named := errors.AsType[*DocumentError](err); !named || !errors.Is(err, want) {
			t.Errorf("%v gave %v", injected, err)
		}
		failing.Store(false)
		c.mustRead(t, e, span(0, 10))
	}
}
