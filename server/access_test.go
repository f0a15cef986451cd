package server

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/gdsembed/gdsembed/index"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/gdsembed/gdsembed/server/pb"
)

func TestTokens(t *testing.T) {
	r := newRig(t, Options{ReadTokens: []string{"reader"}, WriteTokens: []string{"writer"}})
	for _, c := range []struct {
		route, body                string
		stranger, reader, byWriter int
	}{
		{"POST /search", topQuery, 401, 200, 200},
		{"GET /info", "", 401, 200, 200},
		{"GET /metrics", "", 401, 200, 200},
		{"POST " + pb.EngineGetProcedure, "{}", 401, 200, 200},
		{"POST /put", putBody("a", 1), 401, 403, 200},
		{"POST /delete", `{"ids": ["a"]}`, 401, 403, 200},
		{"POST " + pb.EnginePutProcedure, "{}", 401, 403, 200},
		{"POST " + pb.EngineDeleteProcedure, "{}", 401, 403, 200},
		{"POST " + pb.EngineCompactProcedure, "{}", 401, 403, 200},
		{"GET /readyz", "", 200, 200, 200},
	} {
		for header, status := range map[string]int{"": c.stranger, "Bearer ": c.stranger, "Bearer write": c.stranger, "Basic writer": c.stranger, "bearer reader": c.reader} {
			r.expect(c.route, c.body, status, "", "Authorization", header)
		}
		r.expect(c.route, c.body, c.byWriter, "", "Authorization", "Bearer writer")
	}
	r.expect("GET /healthz", "", 200, "{}")
	newRig(t, Options{}).expect("POST /put", putBody("a", 1), 403, "another origin", "Sec-Fetch-Site", "cross-site")
}

// exposed is a listener on the loopback interface that claims to be on every interface.
type exposed struct{ net.Listener }

func (exposed) Addr() net.Addr { return &net.TCPAddr{IP: net.IPv4zero} }

func TestItRefusesToBeOpenToOtherMachines(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	dt.Check(t, err)
	if err := newRig(t, Options{}).Serve(t.Context(), exposed{listener}); !errors.Is(err, index.ErrInvalid) {
		t.Errorf("without tokens: %v", err)
	}
	for _, options := range []Options{{AllowAnonymous: true}, {ReadTokens: []string{"t"}}} {
		dt.Check(t, newRig(t, options).checkExposure(exposed{}.Addr()))
	}
}

func TestWithoutTokensItAnswersOnlyToItsOwnNames(t *testing.T) {
	r := newRig(t, Options{AllowedHosts: []string{"Search.Example:443", "fd00::7"}})
	for range 2 {
		for _, host := range []string{"localhost", "LOCALHOST.:80", "app.localhost", "127.0.0.2:1", "[::1]:8080", "search.example", "[fd00::7]"} {
			r.expect("GET /info", "", 200, "documents", "Host", host)
		}
		for _, host := range []string{"page.example:8080", "localhost.page.example", "127.0.0.1.page.example", "a.search.example", "192.0.2.1"} {
			for _, route := range []string{"GET /info", "GET /metrics", "POST /delete", "POST " + pb.EngineGetProcedure} {
				r.expect(route, "", 403, "--allow-host", "Host", host)
			}
			r.expect("GET /readyz", "", 200, "{}", "Host", host)
			r.expect("POST /grpc.health.v1.Health/Check", "{}", 200, "SERVING", "Host", host)
		}
		r.expect("POST /search", topQuery, 403, "another origin", "Origin", "http://page.example", "Content-Type", "text/plain")
		r.useHTTP2()
	}
	// Kubernetes and Prometheus use the pod's address.
	arrival := context.WithValue(t.Context(), http.LocalAddrContextKey, &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1)})
	dt.Check(t, r.access.checkUnlimited(httptest.NewRequestWithContext(arrival, http.MethodGet, "http://192.0.2.1:8080/metrics", nil)))
}

func TestAWriteTokenAloneGuardsReadsUnderAnyName(t *testing.T) {
	r := newRig(t, Options{WriteTokens: []string{"writer"}})
	r.expect("GET /info", "", 401, "", "Host", "page.example")
	r.expect("GET /info", "", 200, "", "Host", "page.example", "Authorization", "Bearer writer")
}

func TestEmptyAccessOptionsAreRefused(t *testing.T) {
	for _, options := range []Options{{WriteTokens: []string{}}, {ReadTokens: []string{""}}, {AllowedHosts: []string{""}}, {AllowedHosts: []string{"*"}}} {
		if _, err := newAccess(options, false); !errors.Is(err, index.ErrInvalid) {
			t.Errorf("%+v: %v", options, err)
		}
	}
}
