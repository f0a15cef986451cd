package server

import (
	"context"
	"log/slog"
	"net/http"
	"strconv"
	"time"

	"github.com/gdsembed/gdsembed/server/internal/failure"

	"github.com/gdsembed/gdsembed/gds"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

const metricPrefix = "gdsembed_"

type metrics struct {
	registry    *prometheus.Registry
	calls       *prometheus.HistogramVec
	compactions *prometheus.CounterVec
}

func newMetrics() *metrics {
	m := &metrics{registry: prometheus.NewRegistry()}
	declare := promauto.With(m.registry)
	m.calls = declare.NewHistogramVec(prometheus.HistogramOpts{
		Name: metricPrefix + "call_seconds", Help: "Time to answer, by call and HTTP status, for every protocol.", Buckets: prometheus.ExponentialBuckets(250e-6, 2, 14),
	}, []string{"call", "code"})
	m.compactions = declare.NewCounterVec(prometheus.CounterOpts{Name: metricPrefix + "compactions_total", Help: "Compactions that have ended."}, []string{"result"})
	m.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return m
}

// record counts and logs a request that has been answered.
func (s *Server) record(call string, cause error, took time.Duration) {
	status := failure.OutcomeOf(cause).Status
	s.metrics.calls.WithLabelValues(call, strconv.Itoa(status)).Observe(took.Seconds())
	level := slog.LevelDebug
	if status >= http.StatusInternalServerError {
		level = slog.LevelError
	}
	s.log.Log(context.Background(), level, "answered", "call", call, "status", status, "seconds", took.Seconds(), "cause", cause)
}

// collect reports the state at a scrape. The engine's counters start again when stores are swapped.
func (s *Server) collect(out chan<- prometheus.Metric) {
	e := s.store.use()
	store, stats := e.Info().Store, e.Stats()
	e.done()
	send := func(kind prometheus.ValueType, name, help string, value float64) {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc(metricPrefix+name, help, nil, nil), kind, value)
	}
	gauge := func(name, help string, value float64) { send(prometheus.GaugeValue, name, help, value) }
	counter := func(name, help string, value int64) {
		send(prometheus.CounterValue, name+"_total", help, float64(value))
	}

	gauge("generation", "The commit that is served.", float64(store.Generation))
	gauge("documents", "Live documents.", float64(store.Documents))
	gauge("segments", "Segments of the store.", float64(store.Segments))
	gauge("store_bytes", "The store's size on disk.", float64(store.DiskBytes))
	disk, full := s.store.disk(), 0.0
	if disk.Full {
		full = 1
	}
	gauge("disk_free_bytes", "The free space on the store's disk.", float64(disk.Free))
	gauge("disk_full", "1 while puts are refused because the disk is nearly full. Deletes still work.", full)
	gauge("search_recall", "The share of the exact top 10 that a default search found when the sketch was built, or 0 without a sketch.", store.Sketch.Recall)
	gauge("search_shortlist", "The documents that a default search reads, or 0 without a sketch.", float64(store.Sketch.Shortlist))
	gauge("sketch_drift", "How much farther new tokens lie from the centroids.", store.Sketch.Drift)
	gauge("sketch_outgrown", "Reaches 1 when the sketch is to be built again.", store.Sketch.Outgrown)
	gauge("cache_bytes", "The size of the records in the cache.", float64(stats.Cache.Bytes))
	gauge("cache_capacity_bytes", "The size of the cache.", float64(stats.Cache.Capacity))
	gauge("requests_in_flight", "Requests that are being served.", float64(s.admission.reads.taken.Load()+s.admission.writes.taken.Load()))
	gauge("request_memory_bytes", "The memory that is set aside for requests.", float64(s.admission.memoryHeld()))
	counter("disk_reads", "Reads sent to the disk.", stats.Reads)
	counter("disk_bytes", "Bytes read from the disk.", stats.Bytes)
	counter("cache_hits", "Documents that were in the cache.", stats.Cache.Hits)
	counter("cache_misses", "Documents that were not in the cache.", stats.Cache.Misses)
	counter("cache_evictions", "Documents evicted from the cache.", stats.Cache.Evictions)
	counter("errors", "The engine's calls that failed.", stats.Errors)
	counter("warnings", "Faults that did not stop a commit, failed retraining and poor recall.", stats.Warnings)
	counter("commits", "This server's commits, which concurrent writes share.", s.store.commits.count.Load())
	counter("refresh_failures", "Failed attempts to reach the latest commit.", s.store.refreshFailures.Load())
	counter("store_swaps", "Times that another store has taken the path.", s.store.swaps.Load())
	if s.node != nil {
		position, head := s.node.Progress()
		gauge("log_position", "How far this replica has applied its shard's log.", float64(position))
		gauge("log_lag", "Entries of the shard's log that this replica has not applied yet.", float64(head-position))
	}

	stages := prometheus.NewDesc(metricPrefix+"stage_seconds", "The engine's time for a request, by stage, since it opened.", []string{"stage"}, nil)
	for stage, l := range map[string]gds.Latency{"plan": stats.Plan, "queue": stats.Queue, "io": stats.IO, "device": stats.Device} {
		out <- prometheus.MustNewConstSummary(stages, uint64(stats.Requests), l.Total.Seconds(), map[float64]float64{0.5: l.P50.Seconds(), 0.99: l.P99.Seconds()}, stage)
	}
}
