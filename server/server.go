package server

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/gdsembed/gdsembed/server/internal/cluster"
	"github.com/gdsembed/gdsembed/server/pb"
)

// Server serves one store.
type Server struct {
	options Options
	log     *slog.Logger

	calls     pb.EngineHandler // the service, or in a cluster the router
	node      *cluster.Node    // nil outside a cluster
	store     *followedStore
	commits   *committer
	access    access
	admission *admission
	metrics   *metrics

	// draining ends when shutdown begins, and streams ends when the server takes no more requests.
	draining, streams         context.Context
	beginDraining, endStreams context.CancelFunc

	stopBackground context.CancelFunc
	background     sync.WaitGroup
}

// Open opens the store in dir, and starts to follow and maintain it.
func Open(dir string, options Options) (_ *Server, err error) {
	s := new(Server)
	s.calls = &service{s}
	s.draining, s.beginDraining = context.WithCancel(context.Background())
	s.streams, s.endStreams = context.WithCancel(context.Background())
	if s.options, err = options.withDefaults(); err != nil {
		return nil, err
	}
	if s.access, err = newAccess(s.options); err != nil {
		return nil, err
	}
	if s.store, err = follow(dir, s.options.Engine); err != nil {
		return nil, err
	}
	s.log, s.admission, s.commits = s.options.Engine.Logger, newAdmission(s.options), newCommitter(s.store, s.options)
	s.metrics = newMetrics(s)
	ctx, stop := context.WithCancel(context.Background())
	s.stopBackground = stop
	s.store.probe(ctx)
	s.background.Go(func() { every(ctx, refreshEvery, s.store.keepUp) })
	s.background.Go(func() { every(ctx, refreshEvery, s.store.probe) })
	s.background.Go(func() { s.commits.run(ctx) })
	if !options.ReadOnly && !options.ManualCompaction {
		policy := &compactionPolicy{server: s}
		s.background.Go(func() { every(ctx, refreshEvery, policy.compactIfDue) })
	}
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

// Close stops the background work and closes the store. Call it after Serve has returned.
func (s *Server) Close() error {
	if s.node != nil {
		s.node.Close()
	}
	s.stopBackground()
	s.background.Wait()
	return s.store.close()
}
