package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"connectrpc.com/connect"
	"github.com/gdsembed/gdsembed/index"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/gdsembed/gdsembed/internal/view"
	"github.com/gdsembed/gdsembed/server/pb"
)

// makeStore writes documents "d0", "d1" and so on. Each has the one token (its number, mark).
func makeStore(tb testing.TB, dir string, documents int, mark float32) {
	w, err := index.Create(dir, index.Shape{BOW: 2}, index.WriteOptions{Named: true})
	dt.Check(tb, err)
	for i := range documents {
		bow, err := index.Halves(nil, []float32{float32(i), mark})
		dt.Check(tb, errors.Join(err, w.Put(index.Document{Name: fmt.Sprint("d", i), BOW: bow})))
	}
	dt.Check(tb, w.Commit(tb.Context()))
}

// rig is a server on the loopback interface, with a store of ten documents unless it is given one.
type rig struct {
	*Server
	tb           testing.TB
	dir, address string
	web          *http.Client
	client       pb.EngineClient
	stop         func() // and wait for Serve to return
}

func newRig(tb testing.TB, options Options) *rig {
	dir := filepath.Join(tb.TempDir(), "store")
	makeStore(tb, dir, 10, 1)
	return serveStore(tb, dir, options)
}

func serveStore(tb testing.TB, dir string, options Options) *rig {
	s, err := Open(dir, options)
	dt.Check(tb, err)
	return serve(tb, s, dir)
}

func serve(tb testing.TB, s *Server, dir string) *rig {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	dt.Check(tb, err)
	r := &rig{Server: s, tb: tb, dir: dir, address: listener.Addr().String()}
	r.web = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 1024}}
	r.client = pb.NewEngineClient(r.web, r.url(""))
	ctx, cancel := context.WithCancel(context.Background())
	served := make(chan error)
	go func() { served <- s.Serve(ctx, listener) }()
	r.stop = sync.OnceFunc(func() {
		cancel()
		dt.Check(tb, <-served)
	})
	tb.Cleanup(func() {
		r.web.CloseIdleConnections()
		r.stop()
		dt.Check(tb, s.Close())
	})
	return r
}

// useHTTP2 makes the rig's later requests use HTTP/2, and its client gRPC.
func (r *rig) useHTTP2() {
	transport := &http.Transport{Protocols: new(http.Protocols)}
	transport.Protocols.SetUnencryptedHTTP2(true)
	r.web = &http.Client{Transport: transport}
	r.client = pb.NewEngineClient(r.web, r.url(""), connect.WithGRPC())
}

func (r *rig) url(path string) string { return "http://" + r.address + path }

// send makes a request such as "POST /search", with pairs of a header's name and value.
func (r *rig) send(route, body string, headers ...string) (status int, answer string) {
	method, path, _ := strings.Cut(route, " ")
	request, err := http.NewRequest(method, r.url(path), strings.NewReader(body))
	if err != nil {
		return 0, err.Error()
	}
	request.Header.Set("Content-Type", "application/json")
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	response, err := r.web.Do(request)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body) // a short answer fails the caller's check
	return response.StatusCode, string(text)
}

func (r *rig) expect(route, body string, status int, want string, headers ...string) {
	r.tb.Helper()
	if got, answer := r.send(route, body, headers...); got != status || !strings.Contains(answer, want) {
		r.tb.Errorf("%s %.80s: %d %.300s; want %d with %s", route, body, got, answer, status, want)
	}
}

// await repeats a request until it has an answer.
func (r *rig) await(route, body string, status int, want string) {
	r.tb.Helper()
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if got, answer := r.send(route, body); got == status && strings.Contains(answer, want) {
			return
		}
	}
	r.expect(route, body, status, want)
}

// holdCommits keeps the server from committing until the function that it returns is called.
func (r *rig) holdCommits() (release func()) {
	w, err := index.Begin(r.dir)
	dt.Check(r.tb, err)
	return func() { dt.Check(r.tb, w.Abort()) }
}

// tokens returns one query or document of the rig's width.
func tokens(values ...float32) *pb.Vectors {
	return &pb.Vectors{Bow: &pb.Matrix{Values: view.Bytes(values), Width: 2}}
}

func putBody(id string, value int) string {
	return fmt.Sprintf(`{"documents": [{"id": %q, "bow": [[%d, 1]]}]}`, id, value)
}

const topQuery = `{"bow": [[1, 0]], "top_k": 1}`
