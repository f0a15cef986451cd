package server

import (
	"net/http"

	"connectrpc.com/connect"
	"github.com/gdsembed/gdsembed/server/internal/failure"
)

// classHeader names an error's class, which is finer than its code. Every error of a call has it, so a
// client can tell the server's errors from a proxy's.
const classHeader = "Gdsembed-Error"

func connectError(err error) error {
	o := failure.OutcomeOf(err)
	wire := connect.NewError(o.Code, err)
	wire.Meta().Set(classHeader, string(o.Class))
	return wire
}

func replyError(w http.ResponseWriter, _ *http.Request, err error) {
	o := failure.OutcomeOf(err)
	w.Header().Set(classHeader, string(o.Class))
	switch o.Status {
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		w.Header().Set("Retry-After", "1")
	case http.StatusUnauthorized:
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	reply(w, o.Status, map[string]string{"error": err.Error()})
}
