package gds

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/cache"
	"github.com/gdsembed/gdsembed/internal/radix"
	"github.com/gdsembed/gdsembed/internal/scheduler"
	"github.com/gdsembed/gdsembed/internal/score"
)

// pooledIDs is the largest call whose scratch memory is kept for the next.
const pooledIDs = 1 << 16

// call is one request for documents, on its way:
//
//	look in the cache ─┬▶ hits ──────────────────────────────────────────────────┬▶ split or score
//	                   └▶ misses ─▶ locate ─▶ sort ─▶ scheduler ─▶ verify, admit ─┘
type call struct {
	e          *Engine
	snap       *snapshot
	slab       *slab // nil without a cache
	admission  cache.Admission
	background bool
	quiet      bool // a look in the cache that does not count as a use
	cost       cost

	// What becomes of the documents: either, or neither for a prefill.
	matrices *Matrices
	queries  func() (*score.Queries, error) // prepares them the first time

	scratch
}

// scratch is a call's memory. The first four have an element for each document.
type scratch struct {
	ids       []int64
	locations []index.Location
	slots     []cache.Slot
	rows      []int64 // first rows in the BOW matrix
	ranking   ranking

	missed   []int64
	missedAt []index.Location
	sorter   radix.Sorter
	wants    []scheduler.Want
	hits     []scheduler.Record
}

var callPool = sync.Pool{New: func() any { return new(call) }}

// run makes a call. choose finds its documents, while the store and the cache cannot move on. use
// then has their snapshot, and holds on those that are cached.
func (e *Engine) run(ctx context.Context, choose, use func(*call) error) error {
	if err := e.enter(); err != nil {
		return err
	}
	defer e.calls.Done()
	c := callPool.Get().(*call)
	c.e, c.cost.begun = e, time.Now()
	defer c.end()
	err := context.Cause(ctx)
	if err == nil {
		err = c.plan(choose)
	}
	if err == nil {
		err = use(c)
	}
	e.account(c, err)
	return err
}

func (c *call) plan(choose func(*call) error) error {
	e := c.e
	e.view.RLock()
	defer e.view.RUnlock()
	c.snap, c.slab = e.current.retain(), e.slab.retain()
	return choose(c)
}

func (c *call) end() {
	if c.slab != nil {
		c.slab.books.Release(c.slots, false)
		c.slab.release()
	}
	c.snap.release()
	if max(cap(c.ids), cap(c.ranking.candidates)) <= pooledIDs && *c.e.options.PoolBytes > 0 {
		clear(c.wants)
		*c = call{scratch: c.scratch}
		c.ids, c.slots = c.ids[:0], c.slots[:0]
		callPool.Put(c)
	}
}

// fetch brings every document to the device, and splits or scores it. The disk is started first,
// and the queries' upload and the cache's share are done while it works.
func (c *call) fetch(ctx context.Context) error {
	if err := c.sortMisses(); err != nil {
		return err
	}
	c.cost.fetched, c.cost.planned = true, time.Now()
	if len(c.wants) == 0 {
		return c.useHits(ctx)
	}
	request := &scheduler.Request{Wants: c.wants, Background: c.background, Deliver: c.deliver, Idle: c.snap.retain().release}
	if c.e.dev.IsGPU() {
		request.Use = c.launch
	}
	c.e.scheduler.Start(request)
	if c.queries != nil {
		runtime.Gosched() // or the lane that was just woken waits behind the work below
	}
	if err := c.useHits(ctx); err != nil {
		c.e.scheduler.Fail(request, err)
		c.cost.Report, _ = c.e.scheduler.Wait(ctx, request)
		return err
	}
	var err error
	c.cost.Report, err = c.e.scheduler.Wait(ctx, request)
	if failure, ok := errors.AsType[*scheduler.Error](err); ok {
		return c.readError(failure.Doc, failure.Err)
	}
	return err
}

// sortMisses lists the hits, and the misses in file order. Duplicates end up side by side, where
// they share a read like any other neighbours.
func (c *call) sortMisses() error {
	const offsetBits = 48
	c.hits, c.wants = c.hits[:0], c.wants[:0]
	c.sorter.Reset(len(c.ids))
	for doc, at := range c.locations {
		if slot := c.slots[doc]; slot.Held() {
			c.hits = append(c.hits, scheduler.Record{At: slot.Offset, Doc: int32(doc)})
		} else {
			c.sorter.Add(uint64(at.Segment)<<offsetBits|uint64(at.Offset), doc)
		}
	}
	for _, item := range c.sorter.Sort() {
		at := c.locations[item.Index]
		want := scheduler.Want{File: c.snap.files[at.Segment].File, Offset: at.Offset, Size: c.size(item.Index), Doc: item.Index}
		if want.File == nil && want.Size > 0 {
			return c.readError(want.Doc, fmt.Errorf("%w: the file is missing", ErrCorrupt))
		}
		c.wants = append(c.wants, want)
	}
	return nil
}

// launch drives a GPU from the caller's goroutine, which would only be waiting.
func (c *call) launch(records []scheduler.Record) (err error) {
	c.e.workers.Do(func(w *workspace) { err = w.takeRead(c, records) })
	return err
}

// deliver spreads the host's work over the workers.
func (c *call) deliver(records []scheduler.Record, done func(error)) {
	c.e.workers.Go(func(w *workspace) { done(w.takeRead(c, records)) })
}

func (c *call) useHits(ctx context.Context) error {
	if c.queries != nil {
		if _, err := c.queries(); err != nil {
			return err
		}
	}
	if len(c.hits) == 0 || c.matrices == nil && c.queries == nil {
		return nil
	}
	c.slab.values.RLock()
	defer c.slab.values.RUnlock()
	if err := c.slab.settle(); err != nil {
		return err
	}
	return c.e.spread(ctx, len(c.hits), func(w *workspace, from, to int) error { return w.takeCached(c, c.hits[from:to]) })
}

func (c *call) size(doc int32) int32 {
	return int32(c.e.shape.RecordBytes(int(c.locations[doc].Tokens)))
}

func (c *call) wanted(doc int32) cache.Wanted {
	return cache.Wanted{ID: c.ids[doc], Size: c.size(doc), Tokens: c.locations[doc].Tokens}
}

func (c *call) readError(doc int32, cause error) error {
	if errors.Is(cause, io.ErrUnexpectedEOF) {
		cause = fmt.Errorf("%w: %w", ErrCorrupt, cause)
	}
	failure := c.snap.documentError(c.ids[doc], cause)
	failure.File = c.snap.segments[c.locations[doc].Segment].Path
	return failure
}

// resize returns n elements with undefined values, in s's memory if they fit.
func resize[T any](s []T, n int) []T { return slices.Grow(s[:0], n)[:n] }
