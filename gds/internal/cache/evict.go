package cache

import "runtime"

// Eviction is S3-FIFO. A new record enters a small queue, and leaves the cache from there unless
// it is used again, so a scan displaces only that queue. Ids that left it recently are remembered
// as ghosts, and return straight to the main queue, where each use buys one more lap.
const (
	small = 0
	main  = 1

	smallShare = 10 // the small queue's target is the capacity divided by this
	maxUses    = 3
	// To find a gap, a miss may evict up to evictionLimit times its own size. The limit stops one long
	// document from emptying a cache of short documents.
	evictionLimit = 64
	// maxPinnedSkips ends a search in a cache that is mostly pinned, where it would be long and find little.
	maxPinnedSkips = 4096
)

// search remembers the pinned records that one call's evictions have skipped, so that its next eviction
// does not look at them again.
type search struct {
	passed [2]int64 // bytes of pinned records in each queue
	skips  int
}

// evict drops one record that nobody pins, and returns its size, or 0 if it finds none. A long
// search lets go of the lock now and then.
func (d *directory) evict(s *search) int64 {
	passed := &s.passed
	for s.skips < maxPinnedSkips {
		d.steps++
		if d.steps%lockedSteps == 0 {
			d.entriesMu.Unlock()
			runtime.Gosched()
			d.entriesMu.Lock()
		}
		queue := uint8(main)
		if passed[small] < d.queued[small] && (d.queued[small] > d.capacity/smallShare || passed[main] >= d.queued[main]) {
			queue = small
		}
		if passed[queue] >= d.queued[queue] {
			return 0
		}
		n := d.entries[queue].younger // the head is younger than the youngest, and older than the oldest
		e := &d.entries[n]
		if e.uses == 0 && e.pins == 0 {
			if queue == small {
				d.addGhost(e.key())
			}
			d.evictions++
			d.drop(n)
			return int64(e.size)
		}
		d.dequeue(n)
		if e.uses == 0 {
			passed[queue] += int64(e.size)
			s.skips++
		} else {
			e.uses--
			queue, passed[main] = main, 0
		}
		d.enqueue(n, queue)
	}
	return 0
}

func (d *directory) enqueue(n int32, queue uint8) {
	e, head := &d.entries[n], &d.entries[queue]
	e.queue, e.older, e.younger = queue, head.older, int32(queue)
	d.entries[head.older].younger, head.older = n, n
	d.queued[queue] += int64(e.size)
}

func (d *directory) dequeue(n int32) {
	e := &d.entries[n]
	d.entries[e.older].younger, d.entries[e.younger].older = e.younger, e.older
	d.queued[e.queue] -= int64(e.size)
}

// addGhost remembers a key. There are about as many ghosts as records. They are kept in two sets, and the
// older set is forgotten all at once.
func (d *directory) addGhost(k key) {
	if len(d.ghosts[0]) > d.index.count/2 {
		d.ghosts[0], d.ghosts[1] = d.ghosts[1], d.ghosts[0]
		clear(d.ghosts[0])
	}
	d.ghosts[0][k] = struct{}{}
}

func (d *directory) forgetGhost(k key) bool {
	for _, half := range d.ghosts {
		if _, found := half[k]; found {
			delete(half, k)
			return true
		}
	}
	return false
}
