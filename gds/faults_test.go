package gds

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/index"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/gdsembed/gdsembed/internal/fault"
	"github.com/gdsembed/gdsembed/internal/transport"
	"golang.org/x/sys/unix"
)

var (
	errShort = errors.New("deliver half")
	errLost  = errors.New("deliver nothing")
)

// faultyQueue asks the fault seam about each call and each completion of a real queue.
type faultyQueue struct{ transport.Queue }

func newFaultyQueue(t *transport.Transport, number int) (transport.Queue, error) {
	if err := fault.At("queue"); err != nil {
		return nil, err
	}
	q, err := t.NewQueue(number)
	return faultyQueue{q}, err
}

func (q faultyQueue) Submit(reads []transport.Read) (int, error) {
	if err := fault.At("submit"); err != nil {
		return 0, err
	}
	return q.Queue.Submit(reads)
}

func (q faultyQueue) Poll(into []transport.Completion, want int, wait time.Duration) ([]transport.Completion, error) {
	into, err := q.Queue.Poll(into, want, wait)
	for i := len(into) - 1; i >= 0; i-- {
		switch injected := fault.At("read"); {
		case errors.Is(injected, errShort):
			into[i].Bytes /= 2
		case errors.Is(injected, errLost):
			into = slices.Delete(into, i, i+1)
		case injected != nil:
			into[i] = transport.Completion{Tag: into[i].Tag, Err: injected}
		}
	}
	if len(into) > 0 && err == nil {
		err = fault.At("poll")
	}
	return into, err
}

// workload opens an engine and uses all of it. A step may fail once, for the fault, and must then
// work. It returns the errors that it met.
func workload(t *testing.T, c *corpus, options Options) (met []error) {
	try := func(step func() error) {
		if err := step(); errors.Is(err, errWrong) {
			t.Fatal(err)
		} else if err != nil {
			met = append(met, err)
			dt.Check(t, step())
		}
	}
	var e *Engine
	try(func() (err error) { e, err = open(c.dir, options, newFaultyQueue); return err })
	ctx, q, ids := t.Context(), randomQuery(seeded(1), c.shape, 2), []int64{1, 30, 60, 31}
	try(func() error { return c.checked(ids)(e.ReadPadded(ctx, ids)) })
	try(func() error { return c.rerank(t, e, q, []int64{1, 90}) })
	try(func() error { return second(e.Cache().PrefillValues([]index.Document{c.docs[2]}, PrefillOptions{})) })
	try(func() error { return e.Put(ctx, []index.Document{c.docs[30]}) })
	try(func() error { return c.checked([]int64{2, 30})(e.Read(ctx, []int64{2, 30})) })
	dt.Check(t, e.Close())
	if left := e.dev.Allocated(); left != 0 {
		t.Fatalf("%d bytes were not freed", left)
	}
	return met
}

func second(_ any, err error) error { return err }

func TestAFaultAtEveryCallInTurn(t *testing.T) {
	onReads := func(op string) bool { return op == "read" }
	elsewhere := func(op string) bool { return op != "read" }
	eachSetup(t, func(t *testing.T, options Options) {
		options.CacheBytes, options.ArenaBytes, options.Workers, options.Queues = 1<<20, 1<<20, 1, 1
		options = ready(t, options)
		dt.Open(t, options.Device) // keeps a GPU's context alive between engines
		c := newCorpus(t, usual, 100, 60)
		c.mustRead(t, c.open(t, options), span(0, 100))
		descriptors := openDescriptors(t)
		for _, kind := range []struct {
			at           func(op string) bool
			inject, want error // want is nil for a fault that must go unnoticed
		}{
			{elsewhere, device.ErrOutOfMemory, device.ErrOutOfMemory},
			{onReads, unix.EIO, unix.EIO}, {onReads, unix.ENOSPC, unix.ENOSPC}, {onReads, unix.EINTR, nil},
			{onReads, errShort, ErrCorrupt}, {onReads, errLost, ErrTimeout},
		} {
			if options.ReadTimeout = 0; errors.Is(kind.want, ErrTimeout) {
				options.ReadTimeout = 300 * time.Millisecond
			}
			noticed := 0
			for turn := int64(1); ; turn++ {
				var calls atomic.Int64
				undo := fault.Inject(func(op string) error {
					if kind.at(op) && calls.Add(1) == turn {
						return fmt.Errorf("injected into %s: %w", op, kind.inject)
					}
					return nil
				})
				met := workload(t, c, options)
				undo()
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

func TestEndlessInterruptionsAreAnError(t *testing.T) {
	c := newCorpus(t, usual, 10, 60)
	e, err := open(c.dir, ready(t, Options{}), newFaultyQueue)
	closeLater(t, e, err)
	undo := fault.Inject(func(op string) error { return map[string]error{"read": unix.EINTR}[op] })
	_, err = e.Read(t.Context(), []int64{3})
	undo()
	wantDocumentError(t, err, 3, unix.EINTR)
	c.mustRead(t, e, []int64{3})
}
