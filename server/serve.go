package server

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/gdsembed/gdsembed/internal/invalid"
)

const (
	headerTimeout  = 5 * time.Second
	idleTimeout    = 2 * time.Minute
	maxHeaderBytes = 32 << 10
	// lastCall is how long the server still accepts requests on open connections after the listener has closed.
	lastCall = 500 * time.Millisecond
)

// Serve answers requests until ctx ends. It then fails the readiness check, closes the listener after
// DrainDelay, and gives the requests in progress twice the Timeout to finish.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	if err := s.checkExposure(listener.Addr()); err != nil {
		return errors.Join(err, listener.Close())
	}
	var connections connectionCount
	web := &http.Server{
		Handler: s.closingWhileDraining(s.routes()), ConnState: connections.update,
		Protocols: new(http.Protocols), ErrorLog: slog.NewLogLogger(s.log.Handler(), slog.LevelWarn),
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
	s.beginDraining()
	if s.node != nil {
		s.node.Drain()
	}
	time.Sleep(s.options.DrainDelay)
	_ = listener.Close() // web.Serve returns, and the connections stay open
	<-failed
	// Shutdown drops a request that is on its way, and its client cannot tell whether it was carried out.
	// So first let the connections that are in use end by themselves, after their next answer.
	for end := time.Now().Add(lastCall); connections.Load() > 0 && time.Now().Before(end); {
		time.Sleep(5 * time.Millisecond)
	}
	s.endStreams()
	patience, cancel := context.WithTimeout(context.Background(), 2*s.options.Timeout)
	defer cancel()
	if web.Shutdown(patience) != nil {
		s.log.Warn("cut off the requests that were still running")
	}
	return web.Close()
}

// connectionCount is the number of open connections.
type connectionCount struct{ atomic.Int64 }

func (c *connectionCount) update(_ net.Conn, state http.ConnState) {
	switch state {
	case http.StateNew:
		c.Add(1)
	case http.StateClosed:
		c.Add(-1)
	}
}

// closingWhileDraining tells the clients of a draining server to use a new connection for their next request.
func (s *Server) closingWhileDraining(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if s.draining.Err() != nil {
			w.Header().Set("Connection", "close") // HTTP/2 sends GOAWAY for this
		}
		next.ServeHTTP(w, r)
	})
}

// streaming lifts the time limits from a stream, and ends the stream when the server shuts down.
func (s *Server) streaming(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		_, _ = control.SetReadDeadline(time.Time{}), control.SetWriteDeadline(time.Time{}) // fail only if the client has gone
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		defer context.AfterFunc(s.streams, func() {
			cancel()
			if r.ProtoMajor == 2 { // only HTTP/2 has streams that wait for the client's next message
				_ = r.Body.Close()
			}
		})()
		next.ServeHTTP(w, r.WithContext(ctx))
	})
}

func (s *Server) checkExposure(address net.Addr) error {
	tcp, isTCP := address.(*net.TCPAddr)
	switch {
	case !isTCP || tcp.IP.IsLoopback():
	case s.access.open() && !s.options.AllowAnonymous:
		return invalid.Errorf("other machines can reach %v, and there are no tokens: give tokens, or use --allow-anonymous", address)
	case !s.access.open() && s.options.TLS == nil:
		s.log.Warn("tokens travel in plain text, since TLS is off")
	}
	return nil
}
