package server

import (
	"context"
	"log/slog"
	"net/http"
	"strconv"
	"time"

	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/server/internal/failure"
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
func (s *Server) record(call, collection string, cause error, took time.Duration) {
	status := failure.OutcomeOf(cause).Status
	s.metrics.calls.WithLabelValues(call, strconv.Itoa(status)).Observe(took.Seconds())
	level := slog.LevelDebug
	if status >= http.StatusInternalServerError {
		level = slog.LevelError
	}
	s.log.Log(context.Background(), level, "answered", "call", call, "collection", collection, "status", status, "seconds", took.Seconds(), "cause", cause)
}

// sample sends the metrics of one scrape.
type sample struct {
	out    chan<- prometheus.Metric
	labels prometheus.Labels
}

func (s sample) send(kind prometheus.ValueType, name, help string, value float64) {
	s.out <- prometheus.MustNewConstMetric(prometheus.NewDesc(metricPrefix+name, help, nil, s.labels), kind, value)
}

func (s sample) gauge(name, help string, value float64) {
	s.send(prometheus.GaugeValue, name, help, value)
}

func (s sample) counter(name, help string, value int64) {
	s.send(prometheus.CounterValue, name+"_total", help, float64(value))
}

// collect reports the state at a scrape.
func (s *Server) collect(out chan<- prometheus.Metric) {
	whole := sample{out: out}
	whole.gauge("requests_in_flight", "Requests that are being served.", float64(s.admission.reads.held()+s.admission.writes.held()))
	whole.gauge("request_memory_bytes", "The memory that is set aside for requests.", float64(s.admission.memoryHeld()))
	if s.node != nil {
		position, head := s.node.Progress()
		whole.gauge("log_position", "How far this replica has applied its shard's log.", float64(position))
		whole.gauge("log_lag", "Entries of the shard's log that this replica has not applied yet.", float64(head-position))
	}
	if s.root == nil {
		whole.disk(s.store.disk())
		whole.store(s.store)
		return
	}
	space, _ := index.DiskSpace(s.root.dir) // the probe reports a missing folder
	whole.disk(space)
	stores := s.root.openStores()
	whole.gauge("open_collections", "Collections that are open now.", float64(len(stores)))
	for name, store := range stores {
		sample{out, prometheus.Labels{"collection": name}}.store(store)
	}
}

func (s sample) disk(space index.Space) {
	full := 0.0
	if space.Full {
		full = 1
	}
	s.gauge("disk_free_bytes", "The free space on the store's disk.", float64(space.Free))
	s.gauge("disk_full", "1 while puts are refused because the disk is nearly full. Deletes still work.", full)
}

// store reports an open store. Its counters start again when it is swapped or opened again.
func (s sample) store(served *servedStore) {
	e := served.use()
	e.done() // an engine can be described after it has closed
	store, stats, gauge, counter := e.Info().Store, e.Stats(), s.gauge, s.counter
	gauge("generation", "The commit that is served.", float64(store.Generation))
	gauge("documents", "Live documents.", float64(store.Documents))
	gauge("segments", "Segments of the store.", float64(store.Segments))
	gauge("store_bytes", "The store's size on disk.", float64(store.DiskBytes))
	if store.Sketch.Queries > 0 {
		gauge("search_recall", "The share of the exact top 10 that the sketch's build found, with its given queries or with documents as queries.", store.Sketch.Recall)
		gauge("search_shortlist", "The mean number of records that those searches read.", float64(store.Sketch.Shortlist))
	}
	if stats.Recall.Queries > 0 {
		gauge("monitor_recall", "The share of their exact hits that a sample of this server's recent searches found.", stats.Recall.Recall)
	}
	counter("monitor_queries", "Searches that have been compared with an exact scan.", stats.Recall.Queries)
	gauge("monitor_caution", "Rises above 0 while searches fall short of their recall, and makes them read more.", stats.Recall.Caution)
	gauge("sketch_drift", "How much farther new tokens lie from the centroids.", store.Sketch.Drift)
	gauge("sketch_outgrown", "Reaches 1 when the sketch is to be built again.", store.Sketch.Outgrown)
	gauge("cache_bytes", "The size of the records in the cache.", float64(stats.Cache.Bytes))
	gauge("cache_capacity_bytes", "The size of the cache.", float64(stats.Cache.Capacity))
	counter("disk_reads", "Reads sent to the disk.", stats.Reads)
	counter("disk_bytes", "Bytes read from the disk.", stats.Bytes)
	counter("cache_hits", "Documents that were in the cache.", stats.Cache.Hits)
	counter("cache_misses", "Documents that were not in the cache.", stats.Cache.Misses)
	counter("cache_evictions", "Documents evicted from the cache.", stats.Cache.Evictions)
	counter("errors", "The engine's calls that failed.", stats.Errors)
	counter("warnings", "Faults that did not stop a commit, failed retraining and poor recall.", stats.Warnings)
	counter("commits", "This server's commits, which concurrent writes share.", served.commits.count.Load())
	counter("refresh_failures", "Failed attempts to reach the latest commit.", served.refreshFailures.Load())
	counter("store_swaps", "Times that another store has taken the path.", served.swaps.Load())

	stages := prometheus.NewDesc(metricPrefix+"stage_seconds", "The engine's time for a request, by stage, since it opened.", []string{"stage"}, s.labels)
	for stage, l := range map[string]gds.Latency{"plan": stats.Plan, "queue": stats.Queue, "io": stats.IO, "device": stats.Device} {
		s.out <- prometheus.MustNewConstSummary(stages, uint64(stats.Requests), l.Total.Seconds(), map[float64]float64{0.5: l.P50.Seconds(), 0.99: l.P99.Seconds()}, stage)
	}
}
