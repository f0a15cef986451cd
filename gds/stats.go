package gds

import (
	"context"
	"errors"
	"math"
	"sync"
	"time"
)

// Stats counts what an engine has done since Open.
type Stats struct {
	Requests  int64 `json:"requests"`  // reads, searches, re-ranks and prefills that succeeded
	Documents int64 `json:"documents"` // documents that Requests took from the disk or the cache
	Errors    int64 `json:"errors"`    // calls that failed, other than by their context
	// Warnings are faults that did not stop a commit, such as a merge that met damage or lacked
	// space. Options.Logger has their causes.
	Warnings int64 `json:"warnings"`

	Reads       int64 `json:"reads"`        // sent to the disk, prefetches included
	Bytes       int64 `json:"bytes"`        // in those reads
	SharedReads int64 `json:"shared_reads"` // documents that came with a read already in flight
	PooledBytes int64 `json:"pooled_bytes"` // released result memory that is kept for reuse

	// Latency is the time of whole requests. The four stages below add up to it.
	Latency Latency `json:"latency"`
	Plan    Latency `json:"plan"`   // locating, looking in the cache and sorting
	Queue   Latency `json:"queue"`  // waiting for the first turn at the disk
	IO      Latency `json:"io"`     // from the first turn to the last read's arrival; the device works meanwhile
	Device  Latency `json:"device"` // verifying, splitting, scoring and ranking after the last read

	Cache    CacheStats     `json:"cache"`
	Prefetch PrefetchReport `json:"prefetch"`
	Recall   RecallStats    `json:"recall"`
}

// Latency summarises a time over all requests. The percentiles are accurate to 5%.
type Latency struct {
	Total time.Duration `json:"total_ns"`
	P50   time.Duration `json:"p50_ns"`
	P99   time.Duration `json:"p99_ns"`
}

// Stats returns the engine's counters. It works after Close too.
func (e *Engine) Stats() Stats {
	m := &e.meter
	m.countsMu.Lock()
	s := m.counts
	for i, stage := range []*Latency{&s.Latency, &s.Plan, &s.Queue, &s.IO, &s.Device} {
		*stage = m.stages[i].summary()
	}
	m.countsMu.Unlock()
	s.Recall, s.PooledBytes = e.monitor.stats(), e.runtime.pipeline.Pool.Idle()
	c := e.cache.Stats()
	s.Cache = CacheStats{
		Capacity: c.Capacity, Bytes: c.Bytes, Documents: c.Records, Hits: s.Cache.Hits, Misses: s.Cache.Misses,
		Evictions: c.Evictions, Generation: c.Generation, AutoBypass: c.AutoBypass, Bypassed: c.Bypassed,
	}
	return s
}

type meter struct {
	countsMu sync.Mutex
	counts   Stats
	stages   [5]histogram // the whole, and then its stages
}

func (e *Engine) account(r *call, err error) {
	failed := err != nil && !errors.Is(err, context.Canceled) && !errors.Is(err, context.DeadlineExceeded)
	if failed {
		e.options.Logger.Warn("request failed", "cause", err)
	}
	m, cost, whole := &e.meter, &r.Cost, time.Since(r.begun)
	m.countsMu.Lock()
	defer m.countsMu.Unlock()
	s := &m.counts
	s.Reads += cost.Reads
	s.Bytes += cost.Bytes
	s.SharedReads += cost.Shared
	s.Cache.Hits += cost.CacheHits
	s.Cache.Misses += cost.CacheMisses
	s.Prefetch.Candidates += r.prefetch.Candidates
	s.Prefetch.Hits += r.prefetch.Hits
	if failed {
		s.Errors++
	}
	if err != nil || cost.Fetches == 0 || r.background {
		return
	}
	s.Requests++
	s.Documents += cost.Documents
	for i, d := range [...]time.Duration{whole, cost.Plan, cost.Queue, cost.IO, whole - cost.Plan - cost.Queue - cost.IO} {
		m.stages[i].add(d)
	}
}

func (e *Engine) reportWarnings(warnings []error) {
	for _, warning := range warnings {
		e.options.Logger.Warn("a commit went on despite a fault", "warning", warning)
	}
	e.meter.countsMu.Lock()
	defer e.meter.countsMu.Unlock()
	e.meter.counts.Warnings += int64(len(warnings))
}

const bucketsPerDoubling = 8

type histogram struct {
	total   time.Duration
	count   int64
	buckets [64 * bucketsPerDoubling]int64
}

func (h *histogram) add(d time.Duration) {
	h.total += d
	h.count++
	h.buckets[int(math.Round(bucketsPerDoubling*math.Log2(float64(max(d, 0)+1))))]++
}

func (h *histogram) summary() Latency { return Latency{h.total, h.percentile(0.5), h.percentile(0.99)} }

func (h *histogram) percentile(p float64) time.Duration {
	left := int64(math.Ceil(p * float64(h.count)))
	for i, n := range h.buckets {
		if left -= n; left <= 0 {
			return time.Duration(math.Exp2(float64(i)/bucketsPerDoubling)) - 1
		}
	}
	return 0
}

func share(part, whole int64) float64 { return float64(part) / float64(max(whole, 1)) }
