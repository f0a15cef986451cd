package server

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"
	"connectrpc.com/grpcreflect"
	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/base"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/gdsembed/gdsembed/server/pb"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

func TestJSONRoutes(t *testing.T) {
	r := newRig(t, Options{})
	r.expect("POST /search", `{"bow": [[1, 0], [0, 2]], "top_k": 2}`, 200, `{"hits":[{"doc":"d9","score":11},{"doc":"d8","score":10}],"by_centroids":0,"by_residuals":0,"by_records":10}`)
	r.expect("POST /search", `{"bow": [[1, 0]], "only": ["d1", "d2", "x"], "exclude": ["d2"]}`, 200, `{"hits":[{"doc":"d1","score":1}],`)
	r.expect("POST /search", `{"bow": [[1, 0]], "only": []}`, 200, `{"hits":[],`)
	r.expect("POST /put", `{"documents": [{"id": 7, "bow": [[50, 0], [0, 0]]}, {"id": "<empty>", "bow": []}]}`, 200, `{"put":2}`)
	r.expect("POST /search", topQuery, 200, `{"doc":"7","score":50}`)
	r.expect("POST /rerank", `{"bow": [[1, 0]], "candidates": ["<empty>", "x", 7], "skip_missing": true}`, 200, `[{"doc":"7","score":50},{"doc":"\u003cempty\u003e","score":0}]`)
	r.expect("POST /search", "\ufeff"+`{"bow": [[1, 0]], "top_k": 1.0, "shortlist": 1e2, "exclude": [7.0]}`+"\r\n", 200, `[{"doc":"d9","score":9}]`)
	r.expect("POST /delete", `{"ids": [7, "x"], "skip_missing": true}`, 200, `{"present":[true,false]}`)
	r.expect("POST /put", `{"documents": [{"id": "d0", "bow": []}]}`, 200, "")
	r.expect("POST /put", `{"documents": []}`, 200, "")
	r.expect("POST /search", topQuery, 200, `"d9"`)
	r.expect("GET /info", "", 200, `"documents":11`)
	r.expect("POST "+pb.EngineGetProcedure, `{"ids": {"names": ["x"]}, "lengths_only": true, "skip_missing": true}`, 200, "[-1]")
	for _, want := range []string{
		`gdsembed_call_seconds_count{call="put",code="200"} 3`, `gdsembed_call_seconds_count{call="rerank",code="200"} 1`, "gdsembed_generation 4",
		"gdsembed_segments ", `gdsembed_stage_seconds_count{stage="io"}`, "gdsembed_monitor_queries_total 0", "gdsembed_refresh_failures_total 0",
	} {
		r.await("GET /metrics", "", 200, want)
	}
}

func TestHitsBeyondDepthAreMarked(t *testing.T) {
	r := newRig(t, Options{})
	r.expect("POST /rerank", `{"bow": [[1, 0]], "candidates": ["d1", "d2"], "depth": 1.0}`, 200, `"score":1,"scored":true},{"doc":"d2"`)
	r.expect("POST /rerank", `{"bow": [[1, 0]], "candidates": ["d1", "d2"], "depth": 1}`, 200, `"scored":false}]`)
}

func TestAFieldOfANewerClientIsRefused(t *testing.T) {
	request := &pb.SearchRequest{Queries: tokens(1, 0)}
	request.Queries.ProtoReflect().SetUnknown(protowire.AppendVarint(protowire.AppendTag(nil, 99, protowire.VarintType), 1))
	_, err := newRig(t, Options{}).client.Search(t.Context(), request)
	if refusal, ok := errors.AsType[*connect.Error](err); !ok || refusal.Meta().Get(classHeader) != "invalid" || !strings.Contains(err.Error(), "field 99 of Vectors") {
		t.Error(err)
	}
}

func TestABadRequestNamesItsFieldAndChangesNothing(t *testing.T) {
	r := newRig(t, Options{})
	good := `{"id": "new", "bow": [[1, 1]]}, `
	for _, c := range []struct {
		route, body string
		status      int
		want        string
	}{
		{"/search", ``, 400, "body"},
		{"/search", `{}`, 400, "bow"},
		{"/search", `{"cls": [1]}`, 400, "only token vectors"},
		{"/search", `{"bow": [[1, 0]]} {}`, 400, "more text"},
		{"/delete", `{"ids": ["d1"]}]{"ids": ["d2"]}`, 400, "more text"},
		{"/delete", `{"ids": ["d1"]}}`, 400, "more text"},
		{"/put", "{\"documents\": [{\"id\": \"caf\xe9\", \"bow\": []}]}", 400, "UTF-8"},
		{"/search", `{"bow": [[1, 0]], "top_k": 2.5}`, 400, "top_k"},
		{"/search", `{"bow": [[1, 0]], "exclude": [null]}`, 400, "exclude"},
		{"/search", `{"bow": [[1, 0]], "exclude": [7.5]}`, 400, "exclude"},
		{"/search", `{"bow": [[1, 0]], "exclude": [1.2345678901234568e18]}`, 400, "exclude"},
		{"/search", `{"bow": [1, 0]}`, 400, "bow"},
		{"/search", `{"bow": [[1, null]]}`, 400, "bow"},
		{"/search", `{"bow": [[1, 1e9]]}`, 400, "bow"},
		{"/search", `{"bow": [[1, 1e99]]}`, 400, "bow"},
		{"/search", `{"bow": [[1, 0, 0]]}`, 400, "bow has width 3"},
		{"/search", `{"bow": [[1, 0], [1], [1, 0, 0]]}`, 400, "bow"},
		{"/search", `{"bow": [` + strings.Repeat("[1,0],", 1024) + `[1,0]]}`, 400, "bow"},
		{"/search", `{"bow": [[1, 0]], "top_k": -1}`, 400, "top_k"},
		{"/search", `{"bow": [[1, 0]], "top_k": 9223372036854775807}`, 400, "top_k"},
		{"/search", `{"bow": [[1, 0]], "top_k": "3"}`, 400, "top_k"},
		{"/search", `{"bow": [[1, 0]], "where": {"a": 1}, "where": {}}`, 400, "duplicate"},
		{"/search", `{"bow": [[1, 0]], "where": {"a": 1}, "Where": {}}`, 400, "where twice"},
		{"/search", `{"bow": [[1, 0]], "shortlist": 1000000}`, 400, "shortlist"},
		{"/search", `{"bow": [[1, 0]], "cls_weight": 2}`, 400, "cls_weight"},
		{"/search", `{"bow": [[1, 0]], "only": [true]}`, 400, "only"},
		{"/search", `{"bow": [[1, 0]], "filter": []}`, 400, "filter"},
		{"/search", `{"bow": [` + strings.Repeat("[],", maxItems) + `[]]}`, 413, "limit"},
		{"/rerank", `{"bow": [[1, 0]], "candidates": ["d1", "x"]}`, 404, "candidates"},
		{"/rerank", `{"bow": [[1, 0]], "candidates": ["d1"], "depth": -1}`, 400, "depth"},
		{"/rerank", `{"bow": [[1, 0]], "candidates": ["d1"], "shortlist": 5}`, 400, "top_k"},
		{"/put", `{}`, 400, "documents"},
		{"/put", `{"documents": [` + good + `{"bow": [[1, 1]]}]}`, 400, "documents[1]: invalid input: id"},
		{"/put", `{"documents": [` + good + `{"id": "a"}]}`, 400, "documents[1]"},
		{"/put", `{"documents": [` + good + `{"id": "a", "bow": [[1]]}]}`, 400, "documents[1]"},
		{"/put", `{"documents": [` + good + `{"id": "a", "bow": [[1, 1e6]]}]}`, 400, "bow"},
		{"/put", `{"documents": [` + good + `{"id": "a\n", "bow": []}]}`, 400, "id"},
		{"/put", `{"documents": [` + good + `{"id": "new", "bow": []}]}`, 400, "twice"},
		{"/put", `{"documents": [{"id": "a", "cls": [1], "bow": [[1, 1]]}]}`, 400, "cls"},
		{"/put", strings.Repeat(" ", maxJSONPutBytes+1), 413, "16 MiB"},
		{"/delete", `{}`, 400, "ids"},
		{"/delete", `{"ids": ["d1", "x"]}`, 404, "ids"},
		{pb.EngineSearchProcedure, `{"queries": {"bow": {"values": "AAAA", "width": 2}}}`, 400, "bow has 3 bytes"},
		{pb.EngineSearchProcedure, `{"queries": {"bow": {"width": -2}}}`, 400, "bow"},
		{pb.EngineSearchProcedure, `{"queries": {"bow": {"width": 2}, "lengths": [1]}}`, 400, "length"},
		{pb.EngineSearchProcedure, `{"filter": {}}`, 400, "filter"},
		{pb.EngineGetProcedure, `{"ids": {"numbers": [1], "names": ["d1"]}}`, 400, "ids"},
		{pb.EngineSnapshotProcedure, `{}`, 403, "no folder"},
		{pb.EngineSnapshotProcedure, `{"path": "/tmp/x"}`, 400, "path"},
	} {
		r.expect("POST "+c.route, c.body, c.status, c.want)
	}
	r.expect("GET /info", "", 200, `"generation":1,`)
}

func TestGRPCWithHealthAndReflection(t *testing.T) {
	snapshots := filepath.Join(t.TempDir(), "snapshots")
	r := newRig(t, Options{SnapshotDir: snapshots})
	r.useHTTP2()
	client := r.client

	queries := tokens(1, 0, -1, 0)
	queries.Lengths = []int32{1, 1}
	hits, err := client.Search(t.Context(), &pb.SearchRequest{Queries: queries, TopK: 2})
	dt.Check(t, err)
	if want := (&pb.Hits{Ids: &pb.Ids{Names: []string{"d9", "d8", "d0", "d1"}}, Scores: []float32{9, 8, 0, -1}, Lengths: []int32{2, 2},
		ByCentroids: []int64{0, 0}, ByResiduals: []int64{0, 0}, ByRecords: []int64{10, 10}}); !proto.Equal(hits, want) {
		t.Errorf("got %v", hits)
	}
	_, err = client.Get(t.Context(), &pb.GetRequest{Ids: &pb.Ids{Names: []string{"x"}}})
	if failure, ok := errors.AsType[*connect.Error](err); !ok || failure.Code() != connect.CodeNotFound || failure.Meta().Get(classHeader) != "not_found" {
		t.Errorf("an unknown id: %v", err)
	}
	_, err = client.Get(t.Context(), &pb.GetRequest{Ids: &pb.Ids{Names: make([]string, 8*maxIDs)}})
	if connect.CodeOf(err) != connect.CodeInvalidArgument {
		t.Errorf("too many ids: %v", err)
	}
	snapshot, err := client.Snapshot(t.Context(), new(pb.SnapshotRequest))
	dt.Check(t, err)
	copied, err := index.Open(filepath.Join(snapshots, snapshot.Name))
	dt.Check(t, errors.Join(err, copied.Close()))

	r.expect("POST /grpc.health.v1.Health/Check", "{}", 200, "SERVING")
	stream := grpcreflect.NewClient(r.web, r.url(""), connect.WithGRPC()).NewStream(t.Context())
	services, err := stream.ListServices()
	_, fileErr := stream.FileContainingSymbol(pb.EngineName)
	_, closeErr := stream.Close()
	if err = errors.Join(err, fileErr, closeErr); err != nil || !slices.Contains(services, pb.EngineName) {
		t.Errorf("reflection gives %v, %v", services, err)
	}
}

// FuzzRequests holds that no body gives a panic or a server error, or keeps any of the server's memory.
func FuzzRequests(f *testing.F) {
	routes := []string{"/search", "/rerank", "/put", "/delete", pb.EngineSearchProcedure, pb.EngineRerankProcedure,
		pb.EnginePutProcedure, pb.EngineDeleteProcedure, pb.EngineGetProcedure, pb.EngineExplainProcedure}
	query, ids := tokens(1, 0), &pb.Ids{Names: []string{"d1"}}
	seeds := [][]byte{[]byte(topQuery), []byte(`{"bow": [[1, 0]], "candidates": ["d1", 2]}`), []byte(putBody("a", 1)), []byte(`{"ids": ["a"]}`)}
	for _, message := range []proto.Message{
		&pb.SearchRequest{Queries: query, Only: ids, TopK: 3}, &pb.RerankRequest{Queries: query, Candidates: ids, Lengths: []int32{1}},
		&pb.PutRequest{Ids: ids, Documents: query}, &pb.DeleteRequest{Ids: &pb.Ids{Numbers: []int64{3}}}, &pb.GetRequest{Ids: ids}, &pb.ExplainRequest{Query: query, Id: ids},
	} {
		encoded, err := proto.Marshal(message)
		dt.Check(f, err)
		seeds = append(seeds, encoded)
	}
	for route, seed := range seeds {
		f.Add(uint8(route), seed)
	}
	r := newRig(f, Options{})
	handler := r.routes()
	f.Fuzz(func(t *testing.T, route uint8, body []byte) {
		request := httptest.NewRequest(http.MethodPost, r.url(routes[int(route)%len(routes)]), bytes.NewReader(body))
		request.Header.Set("Content-Type", "application/proto")
		if bytes.HasPrefix(body, []byte("{")) {
			request.Header.Set("Content-Type", "application/json")
		}
		answer := httptest.NewRecorder()
		handler.ServeHTTP(answer, request)
		isLate := answer.Code == http.StatusGatewayTimeout && bytes.Contains(answer.Body.Bytes(), []byte("the write's deadline passed"))
		if held := r.admission.memoryHeld(); answer.Code >= 500 && !isLate || held != 0 {
			t.Error(fmt.Sprint(answer.Code, " ", answer.Body), held)
		}
	})
}

func TestAWriteAfterItsDeadlineIsNotMade(t *testing.T) {
	r := newRig(t, Options{})
	r.expect("POST /delete", `{"ids": ["d9"], "idempotency_key": "a", "deadline": 1700000000}`, 504, "by the server's clock")
	r.expect("POST /put", `{"documents": [{"id": "late", "bow": [[99, 0]]}], "deadline": 1700000000.5}`, 504, "deadline")
	r.expect("POST /search", topQuery, 200, "d9")
	r.expect("POST /delete", `{"ids": ["d9"], "idempotency_key": "b", "deadline": 1e300}`, 200, "true")
}

func TestARepeatedWriteGetsTheFirstAnswerAndIsNotMadeAgain(t *testing.T) {
	r := newRig(t, Options{})
	put := `{"documents": [{"id": "new", "bow": [[%d, 0]]}], "idempotency_key": "a"}`
	for range 2 {
		r.expect("POST /put", fmt.Sprintf(put, 50), 200, "")
		r.expect("POST /delete", `{"ids": ["new"], "idempotency_key": "b"}`, 200, "[true]")
	}
	r.expect("POST /put", fmt.Sprintf(put, 50), 200, "")
	r.expect("POST /search", topQuery, 200, "d9")
	r.expect("POST /put", fmt.Sprintf(put, 60), 200, "") // other contents are another write
	r.expect("POST /search", topQuery, 200, `"score":60`)

	made, now := receipts{byID: map[string]*base.Receipt{}}, time.Now()
	made.add("old", new(base.Receipt), now)
	made.add("recent", new(base.Receipt), now.Add(time.Minute))
	if made.add("", nil, now.Add(3*time.Minute)); len(made.byID) != 1 || made.byID["recent"] == nil {
		t.Errorf("after three minutes it remembers %v", made.byID)
	}
}
