// Package failure gives errors their codes and statuses.
package failure

import (
	"errors"
	"net/http"

	"connectrpc.com/connect"
	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/errclass"
)

// The service's own causes.
var (
	ErrBusy            = errors.New("the server is busy")
	ErrUnavailable     = errors.New("unavailable")
	ErrTooLarge        = errors.New("the request is too large")
	ErrSlow            = errors.New("the client was too slow to send the request")
	ErrUnauthenticated = errors.New("no valid token")
	ErrNoCollection    = errors.New("no such collection")
	ErrForbidden       = errors.New("not allowed")
)

// Outcome is how an error looks on the wire.
type Outcome struct {
	Class  errclass.Class
	Code   connect.Code
	Status int // of the JSON routes, and in the metrics
}

var ownOutcomes = []struct {
	err error
	Outcome
}{
	{ErrBusy, Outcome{"busy", connect.CodeResourceExhausted, http.StatusTooManyRequests}},
	{ErrUnavailable, Outcome{"busy", connect.CodeUnavailable, http.StatusServiceUnavailable}},
	{ErrTooLarge, Outcome{errclass.Invalid, connect.CodeInvalidArgument, http.StatusRequestEntityTooLarge}},
	{ErrSlow, Outcome{errclass.Timeout, connect.CodeDeadlineExceeded, http.StatusRequestTimeout}},
	{base.ErrDiskFull, Outcome{"disk_full", connect.CodeResourceExhausted, http.StatusInsufficientStorage}},
	{ErrNoCollection, Outcome{errclass.NotStore, connect.CodeNotFound, http.StatusNotFound}},
	{base.ErrExists, Outcome{errclass.Exists, connect.CodeAlreadyExists, http.StatusConflict}},
	{ErrUnauthenticated, Outcome{"access", connect.CodeUnauthenticated, http.StatusUnauthorized}},
	{ErrForbidden, Outcome{"access", connect.CodePermissionDenied, http.StatusForbidden}},
}

// clientGone is nginx's status for a client that did not wait for its answer.
const clientGone = 499

// Relayed is an error from another node.
type Relayed struct {
	Outcome
	Message string
}

func (r *Relayed) Error() string { return r.Message }

// OutcomeOf returns how an error, or nil, looks on the wire.
func OutcomeOf(err error) Outcome {
	if err == nil {
		return Outcome{Status: http.StatusOK}
	}
	if relayed, ok := errors.AsType[*Relayed](err); ok {
		return relayed.Outcome
	}
	for _, own := range ownOutcomes {
		if errors.Is(err, own.err) {
			return own.Outcome
		}
	}
	switch class, _ := errclass.Of(err); class {
	case errclass.Invalid, errclass.WrongModel:
		return Outcome{class, connect.CodeInvalidArgument, http.StatusBadRequest}
	case errclass.NotFound:
		return Outcome{class, connect.CodeNotFound, http.StatusNotFound}
	case errclass.Timeout:
		return Outcome{class, connect.CodeDeadlineExceeded, http.StatusGatewayTimeout}
	case errclass.Cancelled:
		return Outcome{class, connect.CodeCanceled, clientGone}
	case errclass.Locked, errclass.Replaced, errclass.NotStore, errclass.Closed, errclass.OutOfMemory:
		return Outcome{class, connect.CodeUnavailable, http.StatusServiceUnavailable}
	case errclass.Corrupt:
		return Outcome{class, connect.CodeDataLoss, http.StatusInternalServerError}
	default:
		return Outcome{class, connect.CodeInternal, http.StatusInternalServerError}
	}
}

// Final reports whether an error is the request's own fault, so that another replica would give it too.
func Final(err error) bool {
	code := OutcomeOf(err).Code
	return code == connect.CodeInvalidArgument || code == connect.CodeNotFound
}
