package server

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"connectrpc.com/connect"
	"connectrpc.com/grpchealth"
	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/server/internal/failure"
	"github.com/gdsembed/gdsembed/server/pb"
)

// health returns what the latest probe found.
func (s *Server) health() error {
	if s.root != nil {
		return *s.root.fault.Load()
	}
	return s.store.health()
}

// live fails only where a restart would help.
func (s *Server) live() error {
	if err := s.health(); errors.Is(err, device.ErrFailed) {
		return err
	}
	if s.node != nil {
		return s.node.Live()
	}
	return nil
}

// ready fails while requests should go elsewhere.
func (s *Server) ready() error {
	if s.draining.Err() != nil {
		return errors.New("shutting down")
	}
	if s.node != nil {
		return s.node.Ready()
	}
	return s.health()
}

// healthHandler needs no token and takes any Host. It gives the details only to a request that may read everything.
func (s *Server) healthHandler(probe func() error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		err, mayRead := probe(), s.access.checkUnlimited(r) == nil
		switch {
		case err != nil && mayRead:
			replyError(w, r, fmt.Errorf("%w: %w", failure.ErrUnavailable, err))
		case err != nil:
			replyError(w, r, failure.ErrUnavailable)
		case mayRead && s.store != nil:
			reply(w, http.StatusOK, map[string]int64{"documents": s.store.info().Store.Documents})
		default:
			reply(w, http.StatusOK, struct{}{})
		}
	}
}

// healthChecker answers gRPC's health checks: for readiness, or for the service "liveness".
type healthChecker struct{ server *Server }

func (h healthChecker) Check(_ context.Context, r *grpchealth.CheckRequest) (*grpchealth.CheckResponse, error) {
	probe := map[string]func() error{"": h.server.ready, pb.EngineName: h.server.ready, "liveness": h.server.live}[r.Service]
	switch {
	case probe == nil:
		return nil, connect.NewError(connect.CodeNotFound, fmt.Errorf("no service %.100q", r.Service))
	case probe() != nil:
		return &grpchealth.CheckResponse{Status: grpchealth.StatusNotServing}, nil
	}
	return &grpchealth.CheckResponse{Status: grpchealth.StatusServing}, nil
}

// Watch has the status checked again at a short interval, and at once when the server begins to drain.
// The library sends the status only if it has changed.
func (h healthChecker) Watch(_ context.Context, _ *grpchealth.CheckRequest, recheck func()) (stop func(), _ error) {
	ctx, stop := context.WithCancel(h.server.draining)
	go func() {
		every(ctx, 250*time.Millisecond, func(context.Context) { recheck() })
		recheck()
	}()
	return stop, nil
}
