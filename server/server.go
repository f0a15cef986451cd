package server

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/gdsembed/gdsembed/server/internal/cluster"
)

// Server serves one store.
type Server struct {
	options Options
	log     *slog.Logger

	// collection is what the front ends call: the router in a cluster, and otherwise local.
	collection limited
	local      localCollection
	// node and router are nil outside a cluster.
	node   *cluster.Node
	router *cluster.Router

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
	s.local = localCollection{s.store, s.commits}
	s.collection, s.metrics = limited{Collection: s.local}, newMetrics(s)
	ctx, stop := context.WithCancel(context.Background())
	s.stopBackground = stop
	s.store.probe(ctx)
	s.background.Go(func() { every(ctx, watchEvery, s.store.watchPath) })
	s.background.Go(func() { every(ctx, watchEvery, s.store.probe) })
	s.background.Go(func() { s.commits.run(ctx) })
	if !options.ReadOnly && !options.ManualCompaction {
		policy := &compactionPolicy{server: s}
		s.background.Go(func() { every(ctx, watchEvery, policy.compactIfDue) })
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
