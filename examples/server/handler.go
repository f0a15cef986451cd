package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/gdsembed/gdsembed/gds"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

const (
	maxBodyBytes  = 4 << 20
	maxCandidates = 10_000
	maxInFlight   = 64
)

type request struct {
	CLS        []float32   `json:"cls"`
	BOW        [][]float32 `json:"bow"`
	Candidates []docID     `json:"candidates"`
	TopK       int         `json:"top_k"`
	Depth      int         `json:"depth"`
	CLSWeight  *float32    `json:"cls_weight"`
}

// docID is a JSON string or number.
type docID string

func (d *docID) UnmarshalJSON(text []byte) error {
	if text[0] == '"' {
		return json.Unmarshal(text, (*string)(d))
	}
	return json.Unmarshal(text, (*json.Number)(d))
}

type hit struct {
	Doc   string  `json:"doc"`
	Score float32 `json:"score"`
}

func newHandler(engine *gds.Engine) http.Handler {
	registry := prometheus.NewRegistry()
	metrics := promauto.With(registry)
	for name, value := range map[string]func(gds.Stats) int64{
		"disk_reads":   func(s gds.Stats) int64 { return s.Reads },
		"disk_bytes":   func(s gds.Stats) int64 { return s.Bytes },
		"cache_hits":   func(s gds.Stats) int64 { return s.Cache.Hits },
		"cache_misses": func(s gds.Stats) int64 { return s.Cache.Misses },
		"errors":       func(s gds.Stats) int64 { return s.Errors },
	} {
		metrics.NewCounterFunc(prometheus.CounterOpts{Name: "gdsembed_" + name + "_total", Help: "From the engine's Stats."},
			func() float64 { return float64(value(engine.Stats())) })
	}
	latency := metrics.NewHistogramVec(prometheus.HistogramOpts{
		Name: "gdsembed_request_seconds", Help: "Time to answer POST /rerank.", Buckets: prometheus.ExponentialBuckets(250e-6, 2, 14),
	}, []string{"code"})

	inFlight := make(chan struct{}, maxInFlight)
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		reply(w, http.StatusOK, "documents", engine.Info().Store.Documents)
	})
	mux.Handle("POST /rerank", promhttp.InstrumentHandlerDuration(latency, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case inFlight <- struct{}{}:
			defer func() { <-inFlight }()
		default:
			reply(w, http.StatusServiceUnavailable, "error", "too many requests at once")
			return
		}
		ctx, cancel := context.WithTimeout(r.Context(), requestTimeout)
		defer cancel()
		if hits, err := rerank(ctx, engine, http.MaxBytesReader(w, r.Body, maxBodyBytes)); err != nil {
			reply(w, statusOf(err), "error", err.Error())
		} else {
			reply(w, http.StatusOK, "hits", hits)
		}
	})))
	return mux
}

func rerank(ctx context.Context, engine *gds.Engine, body io.Reader) ([]hit, error) {
	var req request
	decoder := json.NewDecoder(body)
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&req); err != nil {
		return nil, fmt.Errorf("%w: %w", gds.ErrInvalid, err)
	}
	if len(req.Candidates) > maxCandidates {
		return nil, fmt.Errorf("%w: %d candidates, and the limit is %d", gds.ErrInvalid, len(req.Candidates), maxCandidates)
	}
	names := make([]string, len(req.Candidates))
	for i, candidate := range req.Candidates {
		names[i] = string(candidate)
	}
	ids, err := engine.Resolve(names)
	if err != nil {
		return nil, err
	}
	nameOf := map[int64]string{}
	for i, id := range ids {
		if nameOf[id] = names[i]; id < 0 && names[i] != "-1" {
			return nil, fmt.Errorf("%w: %.100q", gds.ErrNotFound, names[i])
		}
	}
	ranked, err := engine.Rerank(ctx, gds.Query{CLS: req.CLS, BOW: req.BOW}, ids, gds.RerankOptions{TopK: req.TopK, Depth: req.Depth, CLSWeight: req.CLSWeight})
	hits := make([]hit, len(ranked))
	for i, h := range ranked {
		hits[i] = hit{nameOf[h.ID], h.Score}
	}
	return hits, err
}

func statusOf(err error) int {
	switch _, tooLarge := errors.AsType[*http.MaxBytesError](err); {
	case tooLarge:
		return http.StatusRequestEntityTooLarge
	case errors.Is(err, gds.ErrInvalid):
		return http.StatusBadRequest
	case errors.Is(err, gds.ErrNotFound):
		return http.StatusNotFound
	case errors.Is(err, context.DeadlineExceeded):
		return http.StatusGatewayTimeout
	}
	return http.StatusInternalServerError
}

func reply(w http.ResponseWriter, status int, key string, value any) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(map[string]any{key: value}) // fails only if the client has gone
}
