package server

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/gdsembed/gdsembed/server/internal/failure"

	"connectrpc.com/connect"
	"connectrpc.com/grpchealth"
	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/server/pb"
)

// live fails only where a restart would help.
func (s *Server) live() error {
	if err := s.store.health(); errors.Is(err, device.ErrFailed) {
		return err
	}
	return nil
}

// ready fails while requests should go elsewhere.
func (s *Server) ready() error {
	if s.draining.Load() {
		return errors.New("shutting down")
	}
	if s.node != nil {
		return s.node.Ready()
	}
	return s.store.health()
}

// healthHandler needs no token. It gives the details only to a request that may read.
func (s *Server) healthHandler(probe func() error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		err, mayRead := probe(), s.access.check(r, false) == nil
		switch {
		case err != nil && mayRead:
			replyError(w, r, fmt.Errorf("%w: %w", failure.ErrUnavailable, err))
		case err != nil:
			replyError(w, r, failure.ErrUnavailable)
		case mayRead:
			e := s.store.use()
			documents := e.Info().Store.Documents
			e.done()
			reply(w, http.StatusOK, map[string]int64{"documents": documents})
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
