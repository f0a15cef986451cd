package server

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"connectrpc.com/connect"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/gdsembed/gdsembed/server/pb"
	"google.golang.org/protobuf/proto"
)

func TestConcurrentWritesShareACommitAndFailAlone(t *testing.T) {
	r := newRig(t, Options{Timeout: time.Minute})
	release := r.holdCommits()
	var clients sync.WaitGroup
	for i := range 40 {
		clients.Go(func() { r.expect("POST /put", putBody(fmt.Sprint("new", i), i), 200, "") })
	}
	deleted := make(chan int, 3)
	for range 3 {
		clients.Go(func() { r.expect("POST /put", putBody("same", 1), 200, "") })
		clients.Go(func() { r.expect("POST /delete", `{"ids": ["d1", "x"]}`, 404, `\"x\"`) })
		clients.Go(func() {
			status, _ := r.send("POST /delete", `{"ids": ["d2"]}`)
			deleted <- status
		})
	}
	r.await("GET /metrics", "", 200, "gdsembed_requests_in_flight 49")
	release()
	clients.Wait()
	if sum := <-deleted + <-deleted + <-deleted; sum != 200+404+404 || r.store.commits.count.Load() > 10 {
		t.Errorf("the statuses of deleting one document thrice add up to %d, and there were %d commits", sum, r.store.commits.count.Load())
	}
	r.expect("GET /info", "", 200, `"documents":50`)
	r.expect("POST /rerank", `{"bow": [[1, 0]], "candidates": ["d1", "new39"]}`, 200, `[{"doc":"new39","score":39},{"doc":"d1","score":1}]`)
}

func TestExcessIsRefusedAndReadsGoOn(t *testing.T) {
	r := newRig(t, Options{MaxRequests: 1, Timeout: time.Minute})
	release := r.holdCommits()
	var clients sync.WaitGroup
	for i := range writesEach {
		clients.Go(func() { r.expect("POST /put", putBody(fmt.Sprint("new", i), 1), 200, "") })
	}
	r.await("GET /metrics", "", 200, fmt.Sprint("gdsembed_requests_in_flight ", writesEach))
	r.expect("POST /put", putBody("excess", 1)+strings.Repeat(" ", 8<<20), 429, "busy")
	if _, err := r.client.Delete(t.Context(), new(pb.DeleteRequest)); connect.CodeOf(err) != connect.CodeResourceExhausted {
		t.Errorf("a call: %v", err)
	}
	r.expect("POST /search", topQuery, 200, "d9")
	release()
	clients.Wait()
	r.await("GET /metrics", "", 200, "gdsembed_request_memory_bytes 0\n")
}

// stall sends the start of a request that claims a body of 4 MiB.
func (r *rig) stall(sent int) net.Conn {
	connection, err := net.Dial("tcp", r.address)
	dt.Check(r.tb, err)
	r.tb.Cleanup(func() { connection.Close() })
	_, err = fmt.Fprintf(connection, "POST /search HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s", 4<<20, strings.Repeat(" ", sent))
	dt.Check(r.tb, err)
	return connection
}

func TestSlowClientsHoldNothingThatOthersNeed(t *testing.T) {
	r := newRig(t, Options{MaxRequests: 1, MemoryBytes: 8 << 20, Timeout: time.Minute})
	for range 50 {
		r.stall(10)
	}
	r.stall(3 << 20)
	large := topQuery + strings.Repeat(" ", 1<<20)
	r.expect("POST /search", large, 200, "d9")
	for range 8 { // more than all the memory
		r.stall(1 << 20)
		r.expect("POST /search", topQuery, 200, "d9")
	}
	r.await("POST /search", large, 200, "d9")
}

func TestSlowReadersHoldNothingThatOthersNeed(t *testing.T) {
	t.Parallel()
	for _, http2 := range []bool{false, true} {
		r := newRig(t, Options{MemoryBytes: 8 << 20, Timeout: time.Minute})
		if http2 {
			r.useHTTP2()
		}
		id := &pb.Ids{Names: []string{"long"}}
		_, err := r.client.Put(t.Context(), &pb.PutRequest{Ids: id, Documents: tokens(make([]float32, 2048)...)})
		dt.Check(t, err)
		get := &pb.GetRequest{Ids: &pb.Ids{Names: slices.Repeat(id.Names, 3000)}} // 12 MB, more than a socket buffers
		body, err := proto.Marshal(get)
		dt.Check(t, err)
		readSlowly := func() io.Reader {
			// A new connection has small buffers. After a fast download they could hold the whole answer.
			fresh := &http.Client{Transport: r.web.Transport.(*http.Transport).Clone()}
			t.Cleanup(fresh.CloseIdleConnections)
			response, err := fresh.Post(r.url(pb.EngineGetProcedure), "application/proto", bytes.NewReader(body))
			dt.Check(t, err)
			t.Cleanup(func() { response.Body.Close() })
			if response.StatusCode != http.StatusOK {
				t.Fatal(response.Status)
			}
			return response.Body
		}
		first := readSlowly()
		_, err = r.client.Get(t.Context(), get)
		dt.Check(t, err)

		for r.admission.transfers.held() > r.admission.transfers.limit/2 { // until that Get's handler has returned
			time.Sleep(time.Millisecond)
		}
		second := readSlowly() // now there is no room for another large transfer
		r.expect("POST /search", topQuery, 200, "d9")
		time.Sleep(slowAfter)
		_, err = r.client.Get(t.Context(), get)
		dt.Check(t, err)
		_, firstErr := io.Copy(io.Discard, first)
		_, secondErr := io.Copy(io.Discard, second)
		if firstErr == nil || secondErr != nil {
			t.Errorf("only the slowest reader should be cut off: %v, %v", firstErr, secondErr)
		}
		r.await("GET /metrics", "", 200, "gdsembed_request_memory_bytes 0\n")
	}
}

func TestASlowClientIsCutOff(t *testing.T) {
	r := newRig(t, Options{Timeout: 100 * time.Millisecond})
	response, err := http.ReadResponse(bufio.NewReader(r.stall(10)), nil)
	dt.Check(t, err)
	defer response.Body.Close()
	if response.StatusCode != http.StatusRequestTimeout {
		t.Error(response.Status)
	}
}

func TestTheLargestRequestFitsAnyBudget(t *testing.T) {
	r := newRig(t, Options{MemoryBytes: 1 << 20})
	r.expect("POST /search", topQuery+strings.Repeat(" ", 3<<20), 200, "d9")
}

func TestDeadlinesEndTheWork(t *testing.T) {
	r := newRig(t, Options{Timeout: time.Minute})
	release := r.holdCommits()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err := r.client.Delete(ctx, &pb.DeleteRequest{Ids: &pb.Ids{Names: []string{"d9"}}})
	if connect.CodeOf(err) != connect.CodeDeadlineExceeded {
		t.Error(err)
	}
	r.await("GET /metrics", "", 200, "gdsembed_requests_in_flight 0")
	release()
	r.expect("POST /put", putBody("later", 1), 200, "")
	r.expect("POST /search", topQuery, 200, "d9")

	ended, end := context.WithTimeout(t.Context(), 0)
	defer end()
	answer := httptest.NewRecorder()
	r.routes().ServeHTTP(answer, httptest.NewRequestWithContext(ended, http.MethodPost, r.url("/search"), strings.NewReader(topQuery)))
	if answer.Code != http.StatusGatewayTimeout {
		t.Errorf("a search after its deadline: %d %s", answer.Code, answer.Body)
	}
}

func TestDrainingFinishesRequests(t *testing.T) {
	t.Parallel()
	r := newRig(t, Options{DrainDelay: 2 * time.Second, Timeout: time.Minute})
	release := r.holdCommits()
	var work sync.WaitGroup
	work.Go(func() { r.expect("POST /put", putBody("last", 1), 200, "") })
	r.await("GET /metrics", "", 200, "gdsembed_requests_in_flight 1")
	work.Go(r.stop)
	r.await("GET /readyz", "", 503, "shutting down")
	if response, err := r.web.Get(r.url("/livez")); err == nil { // on a slow machine, the delay may be over
		if response.Body.Close(); !response.Close {
			t.Error("a draining server keeps a connection open")
		}
	}
	r.await("GET /livez", "", 0, "refused")
	release()
	work.Wait()
}
