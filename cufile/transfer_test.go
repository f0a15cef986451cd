package cufile_test

// These tests run against the double, and under the cuda tag against the real library.

import (
	"bytes"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/gdsembed/gdsembed/cufile"
)

func TestPlainReadAndWrite(t *testing.T) {
	r := newRig(t, 4<<20, 4<<20)
	t.Logf("libcufile %s, %v, %+v", r.driver.Version(), r.driver.DMA(), r.driver.Properties())
	for _, req := range []cufile.Request{
		{BufferOffset: block, FileOffset: 2 * block, Size: block},
		{BufferOffset: 3, FileOffset: 4001, Size: 999},
		{BufferOffset: block, FileOffset: block, Size: 3 << 20},
		{FileOffset: 4<<20 - block, Size: 2 * block},
		{FileOffset: 5 << 30, Size: block},
		{BufferOffset: block},
	} {
		n, err := r.file.ReadAt(r.buffer, req.BufferOffset, req.Size, req.FileOffset)
		if want := int64(len(r.expected(req))); n != want || err != nil {
			t.Fatalf("ReadAt of %+v = %d, %v; want %d", req, n, err, want)
		}
		r.checkBytes(req)
	}

	text := bytes.Repeat([]byte("abc"), block)
	must(t, r.memory.Upload(text))
	if n, err := r.file.WriteAt(r.buffer, block, 2*block, 5*block); n != 2*block || err != nil {
		t.Fatalf("WriteAt = %d, %v", n, err)
	}
	copy(r.data[5*block:], text[block:])
	r.checkFile()
}

func (r *rig) checkFile() {
	r.t.Helper()
	got, err := os.ReadFile(r.path)
	must(r.t, err)
	if !bytes.Equal(got, r.data) {
		r.t.Error("the file does not hold what was written")
	}
}

func TestBatchReads(t *testing.T) {
	r := newRig(t, 17<<20, 34<<20)
	b := r.newBatch(r.driver.Properties().MaxBatch)
	for _, c := range []struct {
		n    int
		size int64
	}{{1, block}, {128, block}, {129, block}, {257, 2 * block}, {200, 1000}, {150, 128 << 10}, {20, 1<<20 + block}, {2, 16 << 20}} {
		r.checkReads(b, r.reads(c.n, c.size))
	}
	unaligned := r.reads(200, block)
	for i := range unaligned {
		unaligned[i].FileOffset += 16
	}
	r.checkReads(b, unaligned)
}

func TestBatchWrites(t *testing.T) {
	r := newRig(t, 8*block, 2*block)
	text := bytes.Repeat([]byte("abc"), block)[:2*block]
	must(t, r.memory.Upload(text))
	reqs := r.reads(2, block)
	for i, at := range []int64{6 * block, block} {
		reqs[i].Write, reqs[i].FileOffset = true, at
		copy(r.data[at:], text[i*block:][:block])
	}
	events, err := run(r.newBatch(2), reqs)
	must(t, err)
	r.checkEvents(reqs, events)
	r.checkFile()
}

func TestBatchReadsAreShortAtTheEndOfTheFile(t *testing.T) {
	r := newRig(t, 2*block+100, 4*block)
	reqs := r.reads(4, block)
	for i, at := range []int64{block, 2 * block, 3 * block, 5 << 30} {
		reqs[i].FileOffset = at
	}
	r.checkReads(r.newBatch(4), reqs)
}

func TestUnregisteredBuffer(t *testing.T) {
	r := newRig(t, 1<<20, 1<<20)
	must(t, r.buffer.Close())
	var err error
	r.buffer, err = r.driver.WrapBuffer(r.memory.Ptr(), 1<<20)
	must(t, err)
	closeAtEnd(t, r.buffer)
	r.checkReads(r.newBatch(64), r.reads(256, block))
}

func TestShortWaitsAreNotErrors(t *testing.T) {
	r := newRig(t, 8<<20, 8<<20)
	b, reqs := r.newBatch(32), r.reads(32, 256<<10)
	for _, wait := range []time.Duration{-time.Second, 0, 5 * time.Microsecond} {
		r.submit(b, reqs)
		events := make([]cufile.Event, len(reqs))
		for got := 0; got < len(reqs); {
			n, err := b.Poll(events[got:], wait)
			must(t, err)
			got += n
		}
		r.checkBytes(reqs...)
	}
}

// Enough is cancelled to empty a pool, were its buffers not given back.
func cancelThenReuse(t *testing.T) {
	r := newRig(t, 8<<20, 16<<20)
	b := r.newBatch(32)
	for range 4 {
		r.submit(b, r.reads(32, 256<<10))
		must(t, b.Cancel())
		if n, err := b.Poll(make([]cufile.Event, 1), time.Millisecond); n != 0 || err != nil || b.Pending() != 0 {
			t.Fatalf("after Cancel, Poll = %d, %v with %d pending", n, err, b.Pending())
		}
		r.checkReads(b, r.reads(64, 256<<10)[32:])
	}
}

func TestCancelThenReuse(t *testing.T) { cancelThenReuse(t) }

func TestCancelInFlightThenReuse(t *testing.T) {
	if inFreshProcess(t) {
		cufile.WithoutCancelGrace(t)
		cancelThenReuse(t)
	}
}

// manyCallers has 16 goroutines make 4,096 reads of 32 KiB each, and one more make plain reads.
func manyCallers(t *testing.T) {
	const callers, rounds, perRound, size = 16, 32, 128, 32 << 10
	r := newRig(t, 16<<20, (callers*perRound+1)*size)
	batches := make([]*cufile.Batch, callers)
	for i := range batches {
		batches[i] = r.newBatch(perRound)
	}
	for range rounds {
		reqs := r.reads(callers*perRound+1, size)
		var wg sync.WaitGroup
		for i, b := range batches {
			wg.Go(func() {
				own := reqs[i*perRound:][:perRound]
				events, err := run(b, own)
				if err != nil {
					t.Error(err)
				}
				r.checkEvents(own, events)
			})
		}
		wg.Go(func() {
			last := reqs[len(reqs)-1]
			if _, err := r.file.ReadAt(r.buffer, last.BufferOffset, size, last.FileOffset); err != nil {
				t.Error(err)
			}
		})
		wg.Wait()
		r.checkBytes(reqs...)
	}
}

func TestManyCallers(t *testing.T) { manyCallers(t) }

func TestManyCallersWithDefaultPools(t *testing.T) {
	if inFreshProcess(t, "GDSEMBED_CUFILE_POOLS=default") {
		manyCallers(t)
	}
}

// fillPools submits through many batches, polling none, until each size is refused.
// The real library would hang here if the credits promised too much.
func fillPools(t *testing.T) {
	r := newRig(t, 4<<20, 128<<20)
	for _, size := range []int64{block, 2 * block, 64 << 10, 64<<10 + block, 1 << 20, 2<<20 + block} {
		reqs := r.reads(int(min(2048, 128<<20/size)), size)
		var batches []*cufile.Batch
		accepted := 0
		for n := -1; n != 0; accepted += n {
			b := r.newBatch(128)
			batches = append(batches, b)
			var err error
			n, err = b.Submit(reqs[accepted:])
			must(t, err)
		}
		t.Logf("%d reads of %d bytes in flight", accepted, size)
		if limit := r.driver.Properties().MaxInFlight; accepted == 0 || size == block && accepted != min(limit, len(reqs)) {
			t.Errorf("accepted %d reads of %d bytes with MaxInFlight %d", accepted, size, limit)
		}
		// A plain read must not wait for batches that only this goroutine would poll.
		_, err := r.file.ReadAt(r.buffer, 0, size, reqs[0].FileOffset)
		must(t, err)
		events := map[uint64]cufile.Event{}
		for _, b := range batches {
			must(t, drain(b, events))
			must(t, b.Close())
		}
		r.checkEvents(reqs[:accepted], events)
		r.checkBytes(reqs[:accepted]...)
	}
}

func TestFullPools(t *testing.T) { fillPools(t) }

func TestFullDefaultPools(t *testing.T) {
	if inFreshProcess(t, "GDSEMBED_CUFILE_POOLS=default") {
		fillPools(t)
	}
}

func TestOpenLeavesNoTrace(t *testing.T) {
	if !inFreshProcess(t) {
		return
	}
	newMemory(t, block)
	_, err := cufile.Open(cufile.Options{}) // never closed: the process must still exit cleanly
	must(t, err)
	if left, err := os.ReadDir("."); len(left) != 0 || err != nil {
		t.Errorf("the working directory holds %v (%v)", left, err)
	}
	input := make([]byte, 5)
	if _, err := os.Stdin.Read(input); string(input) != "input" {
		t.Errorf("standard input gave %q, %v", input, err)
	}
}
