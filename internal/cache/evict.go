package cache

const (
	small = 0
	main  = 1

	smallShare = 10 // the small queue's target is this fraction of the capacity
	maxUses    = 3
	// A miss may evict so many times its own size to find a gap, which stops one long document
	// from emptying a cache of short ones.
	evictionLimit = 64
)

// evict drops one record that nobody holds, and returns its size, or 0 if it finds none.
func (c *Cache) evict() int64 {
	var held [2]int64 // bytes passed over in each queue since anything else happened
	for {
		queue := uint8(main)
		if held[small] < c.queued[small] && (c.queued[small] > c.capacity/smallShare || held[main] >= c.queued[main]) {
			queue = small
		}
		if held[queue] >= c.queued[queue] {
			return 0
		}
		n := c.entries[queue].younger // the head is younger than the youngest, and older than the oldest
		e := &c.entries[n]
		if e.uses == 0 && e.holds == 0 {
			if queue == small {
				c.addGhost(e.id)
			}
			c.counts.Evictions++
			c.drop(n)
			return int64(e.size)
		}
		c.dequeue(n)
		if e.uses == 0 {
			held[queue] += int64(e.size)
		} else {
			e.uses--
			queue, held[main] = main, 0
		}
		c.enqueue(n, queue)
	}
}

func (c *Cache) enqueue(n int32, queue uint8) {
	e, head := &c.entries[n], &c.entries[queue]
	e.queue, e.older, e.younger = queue, head.older, int32(queue)
	c.entries[head.older].younger, head.older = n, n
	c.queued[queue] += int64(e.size)
}

func (c *Cache) dequeue(n int32) {
	e := &c.entries[n]
	c.entries[e.older].younger, c.entries[e.younger].older = e.younger, e.older
	c.queued[e.queue] -= int64(e.size)
}

// addGhost remembers an id. Ghosts are forgotten in two halves, and number about as many as records.
func (c *Cache) addGhost(id int64) {
	if len(c.ghosts[0]) > c.index.count/2 {
		c.ghosts[0], c.ghosts[1] = c.ghosts[1], c.ghosts[0]
		clear(c.ghosts[0])
	}
	c.ghosts[0][id] = struct{}{}
}

func (c *Cache) forgetGhost(id int64) bool {
	for _, half := range c.ghosts {
		if _, found := half[id]; found {
			delete(half, id)
			return true
		}
	}
	return false
}
