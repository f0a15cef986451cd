//go:build !cuda

package cufile_test

import (
	"math"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/gdsembed/gdsembed/cufile"
	"github.com/gdsembed/gdsembed/internal/cufiletest"
)

func TestBadRequestsStartNothing(t *testing.T) {
	r := newRig(t, block, 2*block)
	b := r.newBatch(2)
	for what, spoil := range map[string]func(*cufile.Request){
		"no file":              func(q *cufile.Request) { q.File = nil },
		"no buffer":            func(q *cufile.Request) { q.Buffer = nil },
		"negative size":        func(q *cufile.Request) { q.Size = -1 },
		"huge size":            func(q *cufile.Request) { q.Size = math.MaxInt64 },
		"one byte too many":    func(q *cufile.Request) { q.BufferOffset++ },
		"negative offset":      func(q *cufile.Request) { q.BufferOffset = -1 },
		"huge offset":          func(q *cufile.Request) { q.BufferOffset = math.MaxInt64 },
		"negative file offset": func(q *cufile.Request) { q.FileOffset = -1 },
		"huge file offset":     func(q *cufile.Request) { q.FileOffset = math.MaxInt64 },
	} {
		reqs := r.reads(2, block)
		bad := &reqs[1]
		spoil(bad)
		wantError(t, what, errorOf(b.Submit(reqs)), cufile.StatusInvalidValue)
		wantError(t, what, errorOf(bad.File.ReadAt(bad.Buffer, bad.BufferOffset, bad.Size, bad.FileOffset)), cufile.StatusInvalidValue)
	}
	wantError(t, "an empty request", errorOf(b.Submit(r.reads(1, 0))), cufile.StatusInvalidValue)
	r.checkReads(b, r.reads(2, block))
}

func TestABatchRefusesWhatLibcufileWouldGetWrong(t *testing.T) {
	r := newRig(t, block, 17<<20)
	b, reqs := r.newBatch(1), []cufile.Request{{File: r.file, Buffer: r.buffer, Size: 16<<20 + 1}}
	wantError(t, "over 16 MiB", errorOf(b.Submit(reqs)), cufile.StatusInvalidValue)

	cufiletest.Install(t).Set(cufiletest.Faults{HostMemory: true})
	host, err := r.driver.WrapBuffer(r.memory.Ptr(), block)
	must(t, err)
	closeAtEnd(t, host)
	wantError(t, "host memory", errorOf(b.Submit([]cufile.Request{{File: r.file, Buffer: host, Size: block}})), cufile.StatusInvalidValue)

	reqs[0].Size = 16 << 20
	r.checkReads(b, reqs)
}

func TestABatchCarriesOneSubmission(t *testing.T) {
	r := newRig(t, 1<<20, 1<<20)
	b, reqs := r.newBatch(8), r.reads(20, block)
	for _, want := range []int{8, 0} {
		if n, err := b.Submit(reqs); n != want || err != nil || b.Pending() != 8 {
			t.Fatalf("Submit = %d, %v with %d pending; want %d", n, err, b.Pending(), want)
		}
	}
}

func TestAFailedOrShortReadSparesTheOthers(t *testing.T) {
	r := newRig(t, 1<<20, 1<<20)
	double := cufiletest.Install(t)
	double.Set(cufiletest.Faults{FailRead: 1, ShortRead: 2})
	reqs := r.reads(50, block)
	events, err := run(r.newBatch(50), reqs)
	must(t, err)
	wantError(t, "the failed read", events[0].Err, syscall.EIO)
	if want := (cufile.Event{Tag: 1, Bytes: block / 2}); events[1] != want {
		t.Errorf("the short read gave %+v", events[1])
	}
	r.checkEvents(reqs[2:], events)
	r.checkBytes(reqs[2:]...)

	double.Set(cufiletest.Faults{FailRead: 1})
	wantError(t, "ReadAt", errorOf(r.file.ReadAt(r.buffer, 0, block, 0)), syscall.EIO)
}

// Three rounds of 32 reads would use up the pool of 64 if a failure kept its credits.
func TestFailuresGiveEverythingBack(t *testing.T) {
	r := newRig(t, 1<<20, 32<<20)
	double := cufiletest.Install(t)
	cufile.WithoutCancelGrace(t)
	b, reqs := r.newBatch(32), r.reads(32, 1<<20)
	for range 3 {
		double.Set(cufiletest.Faults{FailSubmit: 1, FailPoll: 1, TryAgain: true})
		wantError(t, "Submit", errorOf(b.Submit(reqs)), cufile.Status(5040))
		r.submit(b, reqs)
		wantError(t, "Poll", errorOf(b.Poll(make([]cufile.Event, 1), 0)), syscall.EAGAIN)
		if b.Pending() != len(reqs) {
			t.Errorf("%d pending after a failed Poll", b.Pending())
		}
		must(t, b.Cancel())
	}
	r.checkReads(b, reqs)
}

func TestALostReadCanBeCancelledDuringPoll(t *testing.T) {
	r := newRig(t, block, block)
	cufiletest.Install(t).Set(cufiletest.Faults{LoseRead: 1})
	b, reqs, events := r.newBatch(1), r.reads(1, block), make([]cufile.Event, 1)
	r.submit(b, reqs)
	poll := func(wait time.Duration) {
		if n, err := b.Poll(events, wait); n != 0 || err != nil {
			t.Errorf("Poll for %v = %d, %v", wait, n, err)
		}
	}
	poll(0)
	poll(15 * time.Millisecond)
	var wg sync.WaitGroup
	wg.Go(func() { poll(time.Hour) })
	must(t, b.Cancel())
	wg.Wait()
	r.checkReads(b, reqs)
}

func TestSubmitAndPollDoNotAllocate(t *testing.T) {
	r := newRig(t, 1<<20, 1<<20)
	b, reqs, events := r.newBatch(64), r.reads(64, block), make([]cufile.Event, 64)
	allocs := testing.AllocsPerRun(10, func() {
		r.submit(b, reqs)
		for b.Pending() > 0 {
			must(t, errorOf(b.Poll(events, time.Second)))
		}
	})
	if allocs != 0 {
		t.Errorf("%v allocations", allocs)
	}
}
