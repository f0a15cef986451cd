package bench

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/gdsembed/gdsembed/cmd/gdsbench/internal/report"
	"github.com/gdsembed/gdsembed/gds"
)

// Result is one measurement. Times are in milliseconds.
type Result struct {
	Path string `json:"path"`
	gds.Info
	CompatibilityMode bool  `json:"cufile_compatibility_mode"`
	Checksums         bool  `json:"checksums"`
	CacheBytes        int64 `json:"cache_bytes"`

	Op          string `json:"op"`
	Draw        string `json:"draw"` // or "replayed"; for a search, its queries: "given" or "documents"
	K           int    `json:"k"`
	Queries     int    `json:"queries"`
	Concurrency int    `json:"concurrency"`
	Compacting  bool   `json:"compacting"`

	// Recall is the share of the exact Top that a search, or a re-rank with a shortlist, found.
	Recall *float64 `json:"recall,omitempty"`
	Top    int      `json:"top,omitempty"`
	// AskedRecall is the recall that the queries asked for, unless they had a fixed shortlist.
	AskedRecall float64 `json:"asked_recall,omitempty"`

	P50                float64 `json:"p50_ms"`
	P90                float64 `json:"p90_ms"`
	P99                float64 `json:"p99_ms"`
	Max                float64 `json:"max_ms"`
	QueriesPerSecond   float64 `json:"queries_per_s"`
	DocumentsPerSecond float64 `json:"docs_per_s"`
	BytesPerSecond     float64 `json:"bytes_per_s"`
	Documents          float64 `json:"docs_per_query"`
	Reads              float64 `json:"reads_per_query"`
	Bytes              float64 `json:"bytes_per_query"`
	CPU                float64 `json:"cpu_ms_per_query"`
	Stages             Stages  `json:"stages_ms"`
	CacheHitRate       float64 `json:"cache_hit_rate"`
	Open               float64 `json:"open_ms"`
	HeapBytes          int64   `json:"heap_bytes"` // live after the run
	CheckedDocuments   int     `json:"checked_docs"`

	FirstStage *FirstStage `json:"simulated_first_stage,omitempty"`
	Floor      *Floor      `json:"floor,omitempty"`
}

// Stages are the mean parts of a query's time.
type Stages struct {
	Plan   float64 `json:"plan"`
	Queue  float64 `json:"queue"`
	IO     float64 `json:"io"`
	Device float64 `json:"device"`
}

// FirstStage describes a simulated first stage, and how well prefetching hid the disk behind it.
type FirstStage struct {
	Duration   float64 `json:"duration_ms"`
	PrefetchAt float64 `json:"prefetch_at"`
	Overlap    float64 `json:"overlap"`
	HitRate    float64 `json:"hit_rate"`
}

// Floor is the disk alone, doing one read for each document.
type Floor struct {
	ReadBytes          float64 `json:"read_bytes"`
	P50                float64 `json:"p50_ms"`
	DocumentsPerSecond float64 `json:"docs_per_s"`
}

func newResult(dir string, info gds.Info, options gds.Options, w Workload) *Result {
	r := &Result{
		Path: dir, Info: info, CompatibilityMode: info.IO == "cufile" && !info.DMA, Checksums: !options.SkipChecksums, CacheBytes: options.CacheBytes,
		Op: w.Op, Draw: w.Draw, K: w.K, Queries: w.Queries, Concurrency: w.Concurrency, Compacting: w.Compact,
	}
	if len(w.Candidates) > 0 {
		r.Draw = "replayed"
	}
	if w.Op == Search {
		r.Draw = map[bool]string{true: "given", false: "documents"}[len(w.Given) > 0]
	}
	if w.hasRecall() {
		r.Top = w.TopK
	}
	if w.hasRecall() && w.Shortlist <= 0 && !w.Exact {
		r.AskedRecall = w.WantedRecall()
	}
	if w.Op == Prefetch {
		r.FirstStage = &FirstStage{Duration: milliseconds(w.FirstStage), PrefetchAt: w.PrefetchAt, Overlap: w.Overlap}
	}
	return r
}

func (r *Result) fill(requests []request, latencies []time.Duration, elapsed, cpu time.Duration, before, after gds.Stats) {
	slices.Sort(latencies)
	n := float64(len(latencies))
	percentile := func(p float64) float64 { return milliseconds(latencies[int(math.Ceil(p*n))-1]) }
	mean := func(before, after gds.Latency) float64 { return milliseconds(after.Total-before.Total) / n }
	documents := 0
	for _, q := range requests {
		documents += len(q.ids)
	}
	if r.Top > 0 {
		documents = int(after.Documents - before.Documents)
	}
	if r.Op == Search {
		r.K = documents / len(requests)
	}
	r.P50, r.P90, r.P99, r.Max = percentile(0.5), percentile(0.9), percentile(0.99), percentile(1)
	r.Documents, r.Reads, r.Bytes = float64(documents)/n, float64(after.Reads-before.Reads)/n, float64(after.Bytes-before.Bytes)/n
	r.QueriesPerSecond, r.CPU = n/elapsed.Seconds(), milliseconds(cpu)/n
	r.DocumentsPerSecond, r.BytesPerSecond = r.Documents*r.QueriesPerSecond, r.Bytes*r.QueriesPerSecond
	r.Stages = Stages{mean(before.Plan, after.Plan), mean(before.Queue, after.Queue), mean(before.IO, after.IO), mean(before.Device, after.Device)}
	r.CacheHitRate = gds.CacheStats{Hits: after.Cache.Hits - before.Cache.Hits, Misses: after.Cache.Misses - before.Cache.Misses}.HitRate()
	if r.FirstStage != nil {
		r.FirstStage.HitRate = gds.PrefetchReport{
			Candidates: after.Prefetch.Candidates - before.Prefetch.Candidates, Hits: after.Prefetch.Hits - before.Prefetch.Hits,
		}.HitRate()
	}
}

// Table is the result for people.
func (r *Result) Table() (t report.Table) {
	t.Add("store", "%s: %s documents, CLS %d, BOW %d", r.Path, humanize.Comma(r.Store.Documents), r.Store.Shape.CLS, r.Store.Shape.BOW)
	t.Add("device", "%s, %s%s", r.Device, r.Model, because(r.DeviceReason))
	t.Add("io", "%s, %s%s", r.IO, map[bool]string{true: "direct", false: "buffered"}[r.Direct], because(r.IOReason))
	drawn := r.Draw + " ids"
	if r.Op == Search {
		drawn = map[string]string{"given": "given queries", "documents": "stored documents as queries"}[r.Draw]
	}
	t.Add("workload", "%s, %s, k %d, %d queries, concurrency %d", r.Op, drawn, r.K, r.Queries, r.Concurrency)
	if r.Recall != nil {
		asked := map[bool]string{true: fmt.Sprintf(" (asked for %g)", r.AskedRecall)}[r.AskedRecall > 0]
		t.Add("search", "%s", report.Search(r.Search))
		t.Add("recall", "%.4f of the exact top %d%s, from %.1f records a query", *r.Recall, r.Top, asked, r.Documents)
	}
	label := "latency"
	if s := r.FirstStage; s != nil {
		label = "wait after it"
		t.Add("first stage", "simulated: %g ms, prefetch at %g%% with %g%% overlap; hit rate %.1f%%", s.Duration, 100*s.PrefetchAt, 100*s.Overlap, 100*s.HitRate)
	}
	t.Add(label, "p50 %.3f ms, p90 %.3f ms, p99 %.3f ms, max %.3f ms", r.P50, r.P90, r.P99, r.Max)
	t.Add("throughput", "%s documents/s, %s/s read", humanize.Comma(int64(r.DocumentsPerSecond)), report.Bytes(r.BytesPerSecond))
	t.Add("each query", "%.1f reads, %s, %.2f ms of CPU", r.Reads, report.Bytes(r.Bytes), r.CPU)
	t.Add("time went to", "plan %.3f ms, queue %.3f ms, io %.3f ms, device %.3f ms", r.Stages.Plan, r.Stages.Queue, r.Stages.IO, r.Stages.Device)
	if r.CacheBytes > 0 {
		t.Add("cache", "%s, hit rate %.1f%%", report.Bytes(r.CacheBytes), 100*r.CacheHitRate)
	}
	if f := r.Floor; f != nil {
		t.Add("floor", "%.3f ms for one read of %s a document; p50 is %.2f times that", f.P50, report.Bytes(f.ReadBytes), r.P50/f.P50)
	}
	t.Add("engine", "opened in %.1f ms, %s of Go heap", r.Open, report.Bytes(r.HeapBytes))
	t.Add("checked", "%s documents against plain reads; checksums %s", humanize.Comma(int64(r.CheckedDocuments)), map[bool]string{true: "on", false: "off"}[r.Checksums])
	return t
}

func because(reason string) string {
	if reason == "" {
		return ""
	}
	return fmt.Sprintf(" (%s)", reason)
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
