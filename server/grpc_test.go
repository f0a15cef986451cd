package server

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"
	"connectrpc.com/grpcreflect"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/gdsembed/gdsembed/server/pb"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

func TestGzipWithTheLimitOnWhatItHolds(t *testing.T) {
	r := newRig(t, Options{Timeout: time.Minute})
	r.useHTTP2()
	for name, protocol := range map[string]connect.ClientOption{
		"gRPC": connect.WithGRPC(), "gRPC-Web": connect.WithGRPCWeb(), "Connect": connect.WithClientOptions(),
		"gRPC, too small to compress": connect.WithClientOptions(connect.WithGRPC(), connect.WithCompressMinBytes(1000)),
	} {
		client := pb.NewEngineClient(r.web, r.url(""), protocol, connect.WithSendGzip())
		if hits, err := client.Search(t.Context(), &pb.SearchRequest{Queries: tokens(1, 0), TopK: 1}); err != nil || hits.Ids.Names[0] != "d9" {
			t.Errorf("%s: %v, %v", name, hits, err)
		}
	}
	client := pb.NewEngineClient(r.web, r.url(""), connect.WithGRPC(), connect.WithSendGzip())
	_, err := client.Put(t.Context(), &pb.PutRequest{Documents: tokens(make([]float32, maxMessageBytes/4)...)})
	if connect.CodeOf(err) != connect.CodeInvalidArgument || !strings.Contains(err.Error(), "40 MiB") {
		t.Errorf("a message that grows past the limit: %v", err)
	}

	var body bytes.Buffer
	compressor := gzip.NewWriter(&body)
	_, err = io.WriteString(compressor, topQuery)
	dt.Check(t, errors.Join(err, compressor.Close()))
	r.expect("POST /search", body.String(), 200, "d9", "Content-Encoding", "gzip")
	r.expect("POST /search", body.String()[:body.Len()-1], 400, "body", "Content-Encoding", "gzip")
	r.await("GET /metrics", "", 200, "gdsembed_request_memory_bytes 0\n")
}

func TestStreamsOutlastTheTimeoutAndEndAtShutdown(t *testing.T) {
	t.Parallel()
	const timeout = 500 * time.Millisecond
	r := newRig(t, Options{Timeout: timeout})
	r.useHTTP2()
	reflection := grpcreflect.NewClient(r.web, r.url(""), connect.WithGRPC(), connect.WithSendGzip()).NewStream(t.Context())
	_, err := reflection.ListServices()
	dt.Check(t, err)
	// A health response is encoded like an Int32Value.
	const serving, notServing = 1, 2
	watcher := connect.NewClient[emptypb.Empty, wrapperspb.Int32Value](r.web, r.url("/grpc.health.v1.Health/Watch"), connect.WithGRPC())
	watch, err := watcher.CallServerStream(t.Context(), connect.NewRequest(new(emptypb.Empty)))
	dt.Check(t, err)
	defer watch.Close()
	if !watch.Receive() || watch.Msg().Value != serving {
		t.Fatal(watch.Msg(), watch.Err())
	}

	time.Sleep(4 * timeout)
	_, err = reflection.FileContainingSymbol(pb.EngineName)
	dt.Check(t, err)
	r.stop()
	if !watch.Receive() || watch.Msg().Value != notServing || watch.Receive() || watch.Err() != nil {
		t.Error(watch.Msg(), watch.Err())
	}
	if _, err := reflection.ListServices(); err == nil {
		t.Error("the reflection stream is still open")
	}
}
