package cufile

import (
	"cmp"
	"slices"
	"sync"
)

const (
	maxPools  = 16
	blockSize = 4 << 10
	// pieceSize is the smallest piece into which libcufile cuts a large transfer.
	pieceSize = 1 << 20
)

// A pool is libcufile's bounce buffers of one size. A transfer draws on the
// smallest that fits it, and waits rather than take a larger one.
type pool struct {
	size  int64
	count int
}

// raisedPools favour small transfers, and at 612 MiB when all are in use they
// take less than libcufile's own 1,088 MiB.
var raisedPools = []pool{{4 << 10, 1024}, {64 << 10, 512}, {1 << 20, 64}, {16 << 20, 32}}

// A tally counts buffers in each pool.
type tally [maxPools]int

// credits mirrors the pools, so that libcufile is never asked for a buffer that
// it would have to wait for.
type credits struct {
	pools []pool // by rising size

	mu    sync.Mutex
	freed sync.Cond
	used  tally
}

func newCredits(pools []pool) *credits {
	c := &credits{pools: slices.Clone(pools)}
	c.freed.L = &c.mu
	for i, p := range pools {
		c.pools[i] = pool{max(p.size, blockSize), max(p.count, 1)}
	}
	slices.SortFunc(c.pools, func(a, b pool) int { return cmp.Compare(a.size, b.size) })
	return c
}

func (c *credits) poolFor(size int64) int {
	i := 0
	for i < len(c.pools)-1 && c.pools[i].size < size {
		i++
	}
	return i
}

// batchLimit keeps one buffer of pool i from batches. Theirs come back only when
// they are polled, so a plain transfer could otherwise wait for its own goroutine.
func (c *credits) batchLimit(i int) int { return max(c.pools[i].count-1, 1) }

// cost bounds the buffers that a request holds. libcufile does not say whether it
// widens a request to whole blocks or cuts it into pieces, so each pool is
// charged for the worst case.
func (c *credits) cost(r *Request) (cost tally) {
	widened := ceilDiv(r.FileOffset%blockSize+r.Size, blockSize) * blockSize
	for _, size := range [...]int64{r.Size, widened} {
		i := c.poolFor(size)
		cost[i] = max(cost[i], int(ceilDiv(size, c.pools[i].size)))
		if size > pieceSize {
			whole, last := c.poolFor(pieceSize), c.poolFor((size-1)%pieceSize+1)
			cost[whole] = max(cost[whole], int(ceilDiv(size, pieceSize)))
			cost[last] = max(cost[last], 1)
		}
	}
	return cost
}

func ceilDiv(a, b int64) int64 { return (a + b - 1) / b }

// take adds a request's buffers to held, if they are free. It fails on a request
// that would not fit even in idle pools.
func (c *credits) take(r *Request, held *tally) (bool, error) {
	cost := c.cost(r)
	c.mu.Lock()
	defer c.mu.Unlock()
	free := true
	for i := range c.pools {
		if cost[i] > c.batchLimit(i) {
			return false, invalid("a request of %d bytes is too large for the bounce pools; split it, or use ReadAt or WriteAt", r.Size)
		}
		free = free && (cost[i] == 0 || c.used[i]+cost[i] <= c.batchLimit(i))
	}
	if free {
		for i := range c.pools {
			c.used[i] += cost[i]
			held[i] += cost[i]
		}
	}
	return free, nil
}

// await takes one buffer for a plain transfer, waiting for it if need be.
func (c *credits) await(size int64, held *tally) {
	i := c.poolFor(size)
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.used[i] >= c.pools[i].count {
		c.freed.Wait()
	}
	c.used[i]++
	held[i]++
}

// give returns all that is held.
func (c *credits) give(held *tally) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := range c.pools {
		c.used[i] -= held[i]
	}
	*held = tally{}
	c.freed.Broadcast()
}
