package server

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/server/internal/cluster"
	"github.com/gdsembed/gdsembed/server/pb"
)

const (
	headerTimeout  = 5 * time.Second
	idleTimeout    = 2 * time.Minute
	maxHeaderBytes = 32 << 10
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
	draining  atomic.Bool

	stopBackground context.CancelFunc
	background     sync.WaitGroup
}

// Open opens the store in dir, and starts to follow and maintain it.
func Open(dir string, options Options) (_ *Server, err error) {
	s := new(Server)
	s.calls = &service{s}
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

// Serve answers requests until ctx ends. It then fails the readiness check, lets the requests in progress
// finish for up to twice the Timeout, and closes the listener.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	if err := s.checkExposure(listener.Addr()); err != nil {
		return errors.Join(err, listener.Close())
	}
	web := &http.Server{
		Handler: s.routes(), Protocols: new(http.Protocols), ErrorLog: slog.NewLogLogger(s.log.Handler(), slog.LevelWarn),
		ReadHeaderTimeout: headerTimeout, ReadTimeout: s.options.Timeout, WriteTimeout: 3 * s.options.Timeout,
		IdleTimeout: idleTimeout, MaxHeaderBytes: maxHeaderBytes, HTTP2: &http.HTTP2Config{WriteByteTimeout: s.options.Timeout},
	}
	web.Protocols.SetHTTP1(true)
	web.Protocols.SetHTTP2(true)
	web.Protocols.SetUnencryptedHTTP2(true) // gRPC without TLS
	if s.options.TLS != nil {
		web.TLSConfig = s.options.TLS.Clone()
		web.TLSConfig.NextProtos = []string{"h2", "http/1.1"}
		listener = tls.NewListener(listener, web.TLSConfig.Clone())
	}
	s.log.Info("listening", "address", listener.Addr().String())
	failed := make(chan error, 1)
	go func() { failed <- web.Serve(listener) }()
	select {
	case err := <-failed:
		return errors.Join(err, web.Close())
	case <-ctx.Done():
	}
	s.log.Info("draining")
	s.draining.Store(true)
	if s.node != nil {
		s.node.Drain()
	}
	time.Sleep(s.options.DrainDelay)
	patience, cancel := context.WithTimeout(context.Background(), 2*s.options.Timeout)
	defer cancel()
	if web.Shutdown(patience) != nil {
		s.log.Warn("cut off the requests that were still running")
	}
	<-failed
	return web.Close()
}

func (s *Server) checkExposure(address net.Addr) error {
	tcp, isTCP := address.(*net.TCPAddr)
	switch {
	case !isTCP || tcp.IP.IsLoopback():
	case s.access.open() && !s.options.AllowAnonymous:
		return invalid.Errorf("other machines can reach %v, and there are no tokens: give some, or allow anonymous access", address)
	case !s.access.open() && s.options.TLS == nil:
		s.log.Warn("tokens travel in plain text, since TLS is off")
	}
	return nil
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
