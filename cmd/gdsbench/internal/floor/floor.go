// Package floor measures what a disk can do with no engine in the way: random direct reads, all
// in flight at once, into memory that nobody looks at.
package floor

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"time"

	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/directio"
	"github.com/gdsembed/gdsembed/internal/uring"
	"golang.org/x/sys/unix"
)

const (
	depth       = 1024
	submitEvery = 32
	memoryBytes = 64 << 20
	stall       = 30 * time.Second
)

// Measure returns the median time of a round, in which all reads from path are in flight at once. Reads are whole
// blocks, in a mix of two sizes whose mean is meanBytes.
func Measure(ctx context.Context, path string, reads int, meanBytes float64, rounds int) (time.Duration, error) {
	file, err := directio.Open(path)
	if err != nil {
		return 0, fmt.Errorf("the floor needs direct IO: %w", err)
	}
	defer file.Close()
	stat, err := file.Stat()
	if err != nil {
		return 0, err
	}
	d := disk{fd: int(file.Fd()), blocks: max(meanBytes/directio.Block, 1)}
	d.slot = (int64(d.blocks) + 1) * directio.Block
	if d.starts = (stat.Size() - d.slot) / directio.Block; d.starts < 1 {
		return 0, fmt.Errorf("%s is too small to measure the disk with", path)
	}
	memory, err := unix.Mmap(-1, 0, memoryBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_ANONYMOUS|unix.MAP_POPULATE)
	if err != nil {
		return 0, err
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if d.ring, err = uring.New(depth, memory); err != nil {
		return 0, errors.Join(fmt.Errorf("the floor needs io_uring: %w", err), unix.Munmap(memory))
	}
	times := make([]time.Duration, rounds)
	for i := 0; i < rounds && err == nil; i++ {
		start := time.Now()
		err = errors.Join(d.round(reads), ctx.Err())
		times[i] = time.Since(start)
	}
	slices.Sort(times)
	// The kernel holds on to the pages of a direct read, so unmapping is safe even after a stall.
	return times[rounds/2], errors.Join(err, d.ring.Close(), unix.Munmap(memory))
}

type disk struct {
	ring         *uring.Ring
	fd           int
	blocks       float64 // in a mean read
	slot, starts int64
}

func (d *disk) round(reads int) error {
	slots, progress := memoryBytes/d.slot, time.Now()
	for sent, done := 0, 0; done < reads; {
		queued := 0
		for ; queued < submitEvery && sent < reads && sent-done < depth; queued, sent = queued+1, sent+1 {
			size := int32(d.blocks+rand.Float64()) * directio.Block
			if !d.ring.Queue(d.fd, rand.Int64N(d.starts)*directio.Block, int64(sent)%slots*d.slot, size, uint32(size)) {
				break
			}
		}
		if err := d.ring.Enter(1-min(queued, 1), time.Second); err != nil {
			return err
		}
		for size, got, ok := d.ring.Next(); ok; size, got, ok = d.ring.Next() {
			if got != int32(size) {
				return fmt.Errorf("a read of %d bytes returned %d", size, got)
			}
			done, progress = done+1, time.Now()
		}
		if time.Since(progress) > stall {
			return fmt.Errorf("the disk gave nothing for %v", stall)
		}
	}
	return nil
}

// LargestFile returns the data file that says most about a store's disk, or "" if it has none.
func LargestFile(store *index.Store) string {
	var largest index.Segment
	for _, segment := range store.Segments() {
		if segment.Bytes > largest.Bytes {
			largest = segment
		}
	}
	return largest.Path
}
