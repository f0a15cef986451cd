package server

import (
	"time"

	"github.com/gdsembed/gdsembed/gds"
)

// Collections close when they are idle, and when the open collections together exceed their budget of descriptors.

const (
	// idleAfter is how long an unused collection stays open. It must exceed wire.KeyWindow, because
	// an idle collection's receipts are forgotten too.
	idleAfter = 5 * time.Minute
	// mostDescriptors applies if the process's limit is higher. Each segment also maps several files, and Linux
	// allows only 65,530 mappings.
	mostDescriptors = 1 << 15
	// These estimate the descriptors that a commit in progress takes, and that a store will take once it is open.
	commitDescriptors, newStoreDescriptors = 16, 8
	// centroidShare is the share of the process's memory that the centroids of open collections may take.
	centroidShare = 0.2
	// closingPatience is how long a request waits for another collection to close, whose disk may be stuck.
	closingPatience = 50 * time.Millisecond
)

// descriptorsOf counts an engine's files: its manifest, and each data file for the store and for the transport.
func descriptorsOf(info gds.Info) int {
	if info.Direct {
		return 1 + 2*info.Store.Segments
	}
	return 1 + (1+info.Queues)*info.Store.Segments
}

// memoryAsDescriptors expresses the memory of an engine's centroids in descriptors, so that one budget bounds both.
func (r *root) memoryAsDescriptors(info gds.Info) int {
	bytes := info.Store.Sketch.Centroids * info.Store.Shape.BOW
	return min(int(float64(bytes)/r.centroidMemory*float64(r.mostDescriptors)), r.mostDescriptors/2)
}

// count sets the number of descriptors that a collection takes from the budget. It is called under mu.
func (r *root) count(c *collection, descriptors int) {
	r.descriptors, c.descriptors = r.descriptors+descriptors-c.descriptors, descriptors
}

func (r *root) isShortOf(descriptors int) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.descriptors+descriptors > r.mostDescriptors
}

// closeOldest closes the collection that has been unused for the longest. It returns false if all open collections are in use.
func (r *root) closeOldest() bool {
	r.mu.Lock()
	var oldest *collection
	for _, c := range r.known {
		if c.users == 0 && c.store != nil && (oldest == nil || c.lastUsed.Before(oldest.lastUsed)) {
			oldest = c
		}
	}
	if oldest == nil {
		r.mu.Unlock()
		return false
	}
	closed := r.beginClosing(oldest)
	r.mu.Unlock()
	select {
	case <-closed:
	case <-time.After(closingPatience):
	}
	return true
}

// closeIdle closes each collection that has been idle for unusedFor. If it is closed already, closeIdle forgets it.
func (r *root) closeIdle(unusedFor time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for name, c := range r.known {
		switch {
		case c.users > 0 || time.Since(c.lastUsed) < unusedFor:
		case c.store != nil:
			r.beginClosing(c)
		case c.attention != workIsLikely:
			delete(r.known, name)
		}
	}
}

// beginClosing closes a collection's store in the background. It is called under mu, for a collection without users.
func (r *root) beginClosing(c *collection) (closed chan struct{}) {
	closed = make(chan struct{})
	c.users++
	c.gate.TryAcquire(alone) // it is free, since it has no users
	r.count(c, 0)
	r.closing.Go(func() {
		r.closeStore(c)
		r.mu.Lock()
		defer r.mu.Unlock()
		c.gate.Release(alone)
		c.users--
		close(closed)
	})
	return closed
}

// closeStore is called with the collection's gate held alone.
func (r *root) closeStore(c *collection) {
	r.mu.Lock()
	store := c.store
	c.store = nil
	r.count(c, 0)
	r.mu.Unlock()
	if store == nil {
		return
	}
	if err := store.close(); err != nil {
		store.options.Logger.Warn("closing the collection", "cause", err)
	}
}
