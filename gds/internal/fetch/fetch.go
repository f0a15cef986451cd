// Package fetch brings documents to the device and gives them to a sink:
//
//	ids ─▶ cache ─┬▶ hits ──────────────────────────────────────────────────┬▶ sink
//	              └▶ misses ─▶ locate ─▶ sort ─▶ scheduler ─▶ verify, admit ─┘
//
// It works through a long list a window at a time, so that its memory, the time between looks at
// the context, and the records that it pins do not grow with the list.
package fetch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/gds/internal/cache"
	"github.com/gdsembed/gdsembed/gds/internal/radix"
	"github.com/gdsembed/gdsembed/gds/internal/scheduler"
	"github.com/gdsembed/gdsembed/gds/internal/snapshot"
	"github.com/gdsembed/gdsembed/gds/internal/workers"
	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/base"
)

// Window is the most documents that are planned at once.
const Window = 1 << 15

// Pipeline is what all of an engine's requests share.
type Pipeline struct {
	Device    *device.Device
	Pool      *device.Pool
	Arena     device.Buffer
	Scheduler *scheduler.Scheduler
	Workers   *workers.Pool[*Workspace]
	Verify    bool
}

// Request is one call's view of the store and the cache. It may select and fetch any number of times.
type Request struct {
	*Pipeline
	Ctx      context.Context
	Snapshot *snapshot.Snapshot
	Cache    cache.View
	Cost     Cost
}

// Cost is what a request's fetches have taken.
type Cost struct {
	scheduler.Report
	Plan                   time.Duration
	PlanningSince          time.Time // the request's start, and then the end of its last window
	Fetches                int
	Documents              int64
	CacheHits, CacheMisses int64
}

// Branch returns a request on the same snapshot for another goroutine. Pass it to Join when that goroutine
// has ended.
func (r *Request) Branch(ctx context.Context) *Request {
	return &Request{Pipeline: r.Pipeline, Ctx: ctx, Snapshot: r.Snapshot, Cache: r.Cache, Cost: Cost{PlanningSince: r.Cost.PlanningSince}}
}

// Join adds the costs of some branches. They ran side by side, so it takes the mean of their times.
func (r *Request) Join(branches []*Request) {
	for _, branch := range branches {
		c, count := branch.Cost, time.Duration(len(branches))
		c.Queue, c.IO = c.Queue/count, c.IO/count
		r.Cost.Add(c.Report)
		r.Cost.Plan += c.Plan / count
		r.Cost.Fetches += c.Fetches
		r.Cost.Documents += c.Documents
		r.Cost.CacheHits += c.CacheHits
		r.Cost.CacheMisses += c.CacheMisses
	}
	r.Cost.PlanningSince = time.Now()
}

// Options adjust a selection.
type Options struct {
	// Admission is how the cache takes the documents that are read.
	Admission cache.Admission
	// Quiet keeps a look in the cache from counting as a use.
	Quiet bool
	// Background gives way to every other request at the disk.
	Background bool
	// SkipMissing leaves out ids that the store lacks, instead of failing.
	SkipMissing bool
}

// Selection is a list of documents to fetch. A sink knows them by their positions in it.
type Selection struct {
	*Request
	options Options
	ids     []int64

	first int // the position at which the planned window starts, or -1
	window
}

// window is the plan for a part of the selection. locations and slots have an element for each document.
type window struct {
	locations []index.Location // for a cache hit, only Tokens is set
	slots     []cache.Slot

	missed   []int64
	missedAt []index.Location
	sorter   radix.Sorter
	wants    []scheduler.Want
	hits     []scheduler.Record
}

var selections = sync.Pool{New: func() any { return new(Selection) }}

// Select starts a selection, which keeps ids until its Close.
func (r *Request) Select(ids []int64, options Options) *Selection {
	s := selections.Get().(*Selection)
	s.Request, s.options, s.ids, s.first = r, options, ids, -1
	return s
}

// Close unpins the selection's documents.
func (s *Selection) Close() {
	s.Cache.Release(s.slots, false)
	clear(s.wants)
	s.slots = s.slots[:0]
	*s = Selection{window: s.window}
	selections.Put(s)
}

// Lengths returns the documents' token counts, in into's memory if they fit.
func (s *Selection) Lengths(into []int32) ([]int32, error) {
	// The first window's plan is kept for Fetch, so a short list is looked up only once.
	if err := s.plan(0); err != nil {
		return nil, err
	}
	if cap(into) < len(s.ids) || into == nil {
		into = make([]int32, 0, len(s.ids)) // unlike growing, this leaves fresh pages untouched
	}
	into = into[:0]
	for _, at := range s.locations {
		into = append(into, at.Tokens)
	}
	return s.AppendLengths(into, s.ids[len(into):])
}

// AppendLengths appends documents' token counts, from the store's tables.
func (r *Request) AppendLengths(lengths []int32, ids []int64) ([]int32, error) {
	err := r.Locate(ids, func(doc int, at index.Location) error {
		if at.Segment < 0 {
			return &base.DocumentError{ID: ids[doc], Err: index.ErrNotFound}
		}
		lengths = append(lengths, at.Tokens)
		return nil
	})
	return lengths, err
}

// Locate calls visit with each document's location, whose segment is negative if the store lacks it.
func (r *Request) Locate(ids []int64, visit func(doc int, at index.Location) error) error {
	var locations [512]index.Location
	for first := 0; first < len(ids); first += len(locations) {
		part := ids[first:min(first+len(locations), len(ids))]
		if err := cmp.Or(context.Cause(r.Ctx), r.Snapshot.Store.Locate(part, locations[:])); err != nil {
			return err
		}
		for i := range part {
			if err := visit(first+i, locations[i]); err != nil {
				return err
			}
		}
	}
	return nil
}

// Fetch gives every document to the sink. In each window the disk is started first, and the sink's
// preparation and the cache's share are done while it works.
func (s *Selection) Fetch(sink Sink) error {
	s.Cost.Fetches++
	for first := 0; first < len(s.ids); first += Window {
		if err := s.plan(first); err != nil {
			return err
		}
		if err := s.sortMisses(); err != nil {
			return err
		}
		s.Cost.Plan += time.Since(s.Cost.PlanningSince)
		s.Cost.Documents += int64(len(s.hits) + len(s.wants))
		err := s.fetchWindow(sink)
		s.Cost.PlanningSince = time.Now()
		if err != nil {
			return err
		}
	}
	return nil
}

// plan pins the cached documents of the window that starts at first, and locates the others. The
// cache agrees with the snapshot, so its hits need no tables.
func (s *Selection) plan(first int) error {
	if s.first == first {
		return nil
	}
	if err := context.Cause(s.Ctx); err != nil {
		return err
	}
	s.Cache.Release(s.slots, false)
	ids := s.ids[first:min(first+Window, len(s.ids))]
	s.first, s.locations, s.slots = first, resize(s.locations, len(ids)), resize(s.slots, len(ids))
	hits := s.Pin(ids, s.slots, !s.options.Quiet)
	if err := s.locateMisses(ids, hits); err != nil || s.options.SkipMissing {
		return err
	}
	for doc, at := range s.locations {
		if at.Segment < 0 {
			return &base.DocumentError{ID: ids[doc], Err: index.ErrNotFound}
		}
	}
	return nil
}

// Pin is the cache's Lookup. If use is true, it also counts the hits and misses in the request's cost.
func (r *Request) Pin(ids []int64, slots []cache.Slot, use bool) (hits int) {
	hits = r.Cache.Lookup(ids, slots, use)
	if use && r.Cache.Enabled() {
		r.Cost.CacheHits += int64(hits)
		r.Cost.CacheMisses += int64(len(ids) - hits)
	}
	return hits
}

func (s *Selection) locateMisses(ids []int64, hits int) error {
	if hits == 0 {
		return s.Snapshot.Store.Locate(ids, s.locations)
	}
	s.missed = s.missed[:0]
	locations := s.locations
	for doc, slot := range s.slots {
		locations[doc] = index.Location{Tokens: slot.Tokens}
		if !slot.Pinned() {
			s.missed = append(s.missed, ids[doc])
		}
	}
	s.missedAt = resize(s.missedAt, len(s.missed))
	if err := s.Snapshot.Store.Locate(s.missed, s.missedAt); err != nil {
		return err
	}
	for doc, rest := 0, s.missedAt; len(rest) > 0; doc++ {
		if !s.slots[doc].Pinned() {
			s.locations[doc], rest = rest[0], rest[1:]
		}
	}
	return nil
}

// sortMisses lists the hits, and the misses in file order. Duplicates end up side by side, so they share a
// read as other neighbours do.
func (s *Selection) sortMisses() error {
	const offsetBits = 48
	hits := s.hits[:0]
	s.sorter.Reset(len(s.locations))
	for doc, slot := range s.slots {
		if slot.Pinned() {
			hits = append(hits, scheduler.Record{At: slot.Offset, Doc: int32(doc)})
		} else if at := &s.locations[doc]; at.Segment >= 0 {
			s.sorter.Add(uint64(at.Segment)<<offsetBits|uint64(at.Offset), doc)
		}
	}
	s.hits, s.wants = hits, s.wants[:0]
	for _, item := range s.sorter.Sort() {
		at := s.locations[item.Index]
		want := scheduler.Want{File: s.Snapshot.Files[at.Segment].File, Offset: at.Offset, Size: s.recordBytes(at.Tokens), Doc: item.Index}
		if want.File == nil && want.Size > 0 {
			return s.readError(want.Doc, fmt.Errorf("%w: the file is missing", index.ErrCorrupt))
		}
		s.wants = append(s.wants, want)
	}
	return nil
}

func (s *Selection) fetchWindow(sink Sink) error {
	useHits := func() error {
		if err := sink.Prepare(s.Request); err != nil {
			return err
		}
		return s.deliver(sink, s.hits, true)
	}
	if len(s.wants) == 0 {
		return useHits()
	}
	request := &scheduler.Request{
		Wants: s.wants, Background: s.options.Background,
		Use:  func(records []scheduler.Record) error { return s.deliver(sink, records, false) },
		Idle: s.Snapshot.Retain().Release, // reads in flight need their files, even if the request has ended
	}
	if len(s.hits) > 0 || !sink.Prepared() {
		request.Meanwhile = useHits
	}
	report, err := s.Scheduler.Read(s.Ctx, request)
	s.Cost.Add(report)
	if failure, ok := errors.AsType[*scheduler.Error](err); ok {
		return s.readError(failure.Doc, failure.Err)
	}
	return err
}

func (s *Selection) recordBytes(tokens int32) int32 {
	return int32(s.Snapshot.Codec.RecordBytes(int(tokens)))
}

// readError returns an error that names a document of the window, and its data file.
func (s *Selection) readError(doc int32, cause error) error {
	if errors.Is(cause, io.ErrUnexpectedEOF) {
		cause = fmt.Errorf("%w: %w", index.ErrCorrupt, cause)
	}
	return &base.DocumentError{ID: s.ids[s.first+int(doc)], File: s.Snapshot.Files[s.locations[doc].Segment].Path, Err: cause}
}

// resize returns n elements with undefined values, in s's memory if they fit.
func resize[T any](s []T, n int) []T { return slices.Grow(s[:0], n)[:n] }
