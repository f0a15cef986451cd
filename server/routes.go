package server

import (
	"context"
	"net/http"
	"path"
	"strings"

	"connectrpc.com/connect"
	"connectrpc.com/grpchealth"
	"connectrpc.com/grpcreflect"
	"github.com/gdsembed/gdsembed/server/pb"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"google.golang.org/protobuf/proto"
)

// route says how the requests for one path are admitted.
type route struct {
	call    string // its name in the metrics
	writes  bool
	long    bool // only the client's deadline applies
	maxBody int64
	refuse  func(http.ResponseWriter, *http.Request, error)
}

func (s *Server) routes() http.Handler {
	mux := http.NewServeMux()
	plain := func(pattern string, rt route, handler http.Handler) {
		rt.call, rt.refuse = path.Base(pattern), replyError
		mux.Handle(pattern, s.admit(rt, handler))
	}
	plain("POST /search", route{maxBody: maxJSONQueryBytes}, jsonHandler(searchJSON))
	plain("POST /rerank", route{maxBody: maxJSONQueryBytes}, jsonHandler(rerankJSON))
	plain("POST /put", route{maxBody: maxJSONPutBytes, writes: true}, jsonHandler(putJSON))
	plain("POST /delete", route{maxBody: maxJSONQueryBytes, writes: true}, jsonHandler(deleteJSON))
	plain("POST /update_metadata", route{maxBody: maxJSONPutBytes, writes: true}, jsonHandler(updateJSON))
	plain("POST /metadata", route{maxBody: maxJSONQueryBytes}, jsonHandler(metadataJSON))
	plain("POST /ids", route{maxBody: maxJSONQueryBytes}, jsonHandler(idsJSON))
	plain("POST /count", route{maxBody: maxJSONQueryBytes}, jsonHandler(countJSON))
	plain("GET /info", route{}, answering(infoJSON))

	// admit has decompressed the request. Answers are not compressed, since vectors hardly shrink.
	uncompressed := connect.WithCompression("gzip", nil, nil)
	_, engine := pb.NewEngineHandler(service{s}, uncompressed, codecs(), connect.WithInterceptors(connect.UnaryInterceptorFunc(finishCall)))
	errorWriter := connect.NewErrorWriter()
	refuseCall := func(w http.ResponseWriter, r *http.Request, err error) {
		_ = errorWriter.Write(w, r, connectError(err)) // fails only if the client has gone
	}
	for procedure, rt := range map[string]route{
		pb.EngineSearchProcedure: {}, pb.EngineRerankProcedure: {}, pb.EngineExplainProcedure: {},
		pb.EngineGetProcedure: {}, pb.EngineGetMetadataProcedure: {}, pb.EngineListProcedure: {}, pb.EngineInfoProcedure: {},
		pb.EnginePutProcedure: {writes: true}, pb.EngineDeleteProcedure: {writes: true}, pb.EngineUpdateMetadataProcedure: {writes: true},
		pb.EngineCompactProcedure: {writes: true, long: true}, pb.EngineSnapshotProcedure: {writes: true, long: true},
	} {
		rt.call, rt.maxBody, rt.refuse = strings.ToLower(path.Base(procedure)), maxMessageBytes, refuseCall
		mux.Handle("POST "+procedure, s.admit(rt, engine))
	}

	// The rest skip admission, so that they answer under overload.
	small := connect.WithReadMaxBytes(4 << 10)
	healthPath, health := grpchealth.NewHandler(healthChecker{s}, small)
	mux.Handle(healthPath, health)
	mux.Handle(healthPath+"Watch", s.streaming(health))
	mux.HandleFunc("GET /livez", s.healthHandler(s.live))
	mux.HandleFunc("GET /readyz", s.healthHandler(s.ready))
	mux.HandleFunc("GET /healthz", s.healthHandler(s.ready))
	state := prometheus.NewRegistry()
	state.MustRegister(prometheus.CollectorFunc(s.collect))
	mux.Handle("GET /metrics", s.access.forReaders(promhttp.HandlerFor(prometheus.Gatherers{s.metrics.registry, state}, promhttp.HandlerOpts{}), replyError))
	reflector := grpcreflect.NewStaticReflector(pb.EngineName, grpchealth.HealthV1ServiceName)
	reflect := func(pattern string, handler http.Handler) {
		mux.Handle(pattern, s.access.forReaders(s.streaming(handler), refuseCall))
	}
	reflect(grpcreflect.NewHandlerV1(reflector, small))
	reflect(grpcreflect.NewHandlerV1Alpha(reflector, small))
	return mux
}

// finishCall gives back a call's place and memory before its answer is sent, and gives its error a code.
func finishCall(call connect.UnaryFunc) connect.UnaryFunc {
	return func(ctx context.Context, request connect.AnyRequest) (connect.AnyResponse, error) {
		response, err := call(ctx, request)
		size := 0
		if err == nil {
			size = proto.Size(response.Any().(proto.Message))
		}
		if err := ticketOf(ctx).finish(size, err); err != nil {
			return nil, connectError(err)
		}
		return response, nil
	}
}
