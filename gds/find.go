package gds

import "github.com/gdsembed/gdsembed/index"

// find makes ids the call's documents. The cache agrees with the snapshot, so only its misses
// need the store's tables: a hit's location has just its tokens. An id that the store lacks gets a
// negative segment.
func (c *call) find(ids []int64) error {
	if err := c.setIDs(ids); err != nil {
		return err
	}
	if c.lookUp() == 0 {
		return c.snap.store.Locate(c.ids, c.locations)
	}
	c.missed = c.missed[:0]
	for doc, slot := range c.slots {
		if c.locations[doc] = (index.Location{Tokens: slot.Tokens}); !slot.Held() {
			c.missed = append(c.missed, c.ids[doc])
		}
	}
	c.missedAt = resize(c.missedAt, len(c.missed))
	if err := c.snap.store.Locate(c.missed, c.missedAt); err != nil {
		return err
	}
	for doc, rest := 0, c.missedAt; len(rest) > 0; doc++ {
		if !c.slots[doc].Held() {
			c.locations[doc], rest = rest[0], rest[1:]
		}
	}
	return nil
}

// findAll is find for calls in which an unknown id is an error.
func (c *call) findAll(ids []int64) error {
	if err := c.find(ids); err != nil {
		return err
	}
	for doc, at := range c.locations {
		if at.Segment < 0 {
			return &DocumentError{ID: ids[doc], Err: ErrNotFound}
		}
	}
	return nil
}

// locate is find without the cache, for a call that must know more before it can say which
// documents it wants. lookUp follows.
func (c *call) locate(ids []int64) error {
	if err := c.setIDs(ids); err != nil {
		return err
	}
	return c.snap.store.Locate(c.ids, c.locations)
}

func (c *call) setIDs(ids []int64) error {
	if len(ids) > MaxIDs {
		return invalid("%d ids in one call, and the limit is %d", len(ids), MaxIDs)
	}
	c.ids, c.locations, c.slots = append(c.ids[:0], ids...), resize(c.locations, len(ids)), resize(c.slots, len(ids))
	clear(c.slots)
	return nil
}

// lookUp takes holds on the documents that are cached.
func (c *call) lookUp() (hits int) {
	if c.slab == nil {
		return 0
	}
	if hits = c.slab.books.Lookup(c.ids, c.slots, !c.quiet); !c.quiet {
		c.cost.cacheHits, c.cost.cacheMisses = hits, len(c.ids)-hits
	}
	return hits
}

// requireCached fails unless the cache holds every document.
func (c *call) requireCached() error {
	for doc, slot := range c.slots {
		if !slot.Held() {
			return c.snap.documentError(c.ids[doc], ErrNotCached)
		}
	}
	return nil
}

// moveDocument and keepDocuments drop documents from the call, which must not be held.
func (c *call) moveDocument(to, from int) {
	c.ids[to], c.locations[to], c.slots[to] = c.ids[from], c.locations[from], c.slots[from]
}

func (c *call) keepDocuments(n int) {
	c.ids, c.locations, c.slots = c.ids[:n], c.locations[:n], c.slots[:n]
}
