package server

import (
	"context"
	"log/slog"
	"time"

	"github.com/gdsembed/gdsembed/server/internal/cluster"
	"golang.org/x/sync/semaphore"
)

// Server serves one store, or the collections under a folder.
type Server struct {
	options Options
	log     *slog.Logger
	started time.Time

	// A server has either store or root. A request finds its own store with storeOf.
	store *servedStore
	root  *root
	// node and router are nil outside a cluster.
	node   *cluster.Node
	router *cluster.Router

	access    *access
	admission *admission
	metrics   *metrics

	// draining ends when shutdown begins, and streams ends when the server takes no more requests.
	draining, streams         context.Context
	beginDraining, endStreams context.CancelFunc

	background tasks
	upkeepTurn *semaphore.Weighted
}

func newServer(options Options, hasCollections bool) (_ *Server, err error) {
	s := &Server{started: time.Now(), background: newTasks(), upkeepTurn: semaphore.NewWeighted(1)}
	s.draining, s.beginDraining = context.WithCancel(context.Background())
	s.streams, s.endStreams = context.WithCancel(context.Background())
	if s.options, err = options.withDefaults(); err != nil {
		return nil, err
	}
	s.log, s.admission, s.metrics = s.options.Engine.Logger, newAdmission(s.options), newMetrics()
	s.access, err = newAccess(s.options, hasCollections)
	return s, err
}

// Open opens the store in dir, and starts to follow and maintain it.
func Open(dir string, options Options) (*Server, error) {
	s, err := newServer(options, false)
	if err != nil {
		return nil, err
	}
	if s.store, err = s.openStore(dir, s.options.Engine, new(receipts)); err != nil {
		return nil, err
	}
	s.store.probe(s.background.ctx)
	s.background.repeat(s.store.watchPath)
	s.background.repeat(s.store.probe)
	policy := new(compactionPolicy)
	s.background.repeat(func(ctx context.Context) { s.compactIfDue(ctx, s.store, policy) })
	return s, nil
}

func every(ctx context.Context, period time.Duration, do func(context.Context)) {
	for ticks := time.Tick(period); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
			do(ctx)
		}
	}
}

// Close stops the background work and closes the stores. Call it after Serve has returned.
func (s *Server) Close() error {
	if s.node != nil {
		s.node.Close()
	}
	s.background.stop()
	if s.root != nil {
		return s.root.close()
	}
	return s.store.close()
}
