package server

import (
	"context"
	"net/http"
	"net/url"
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

// smallMessage limits the bodies that carry no vectors or ids.
const smallMessage = 4 << 10

// route says how the requests for one path are admitted.
type route struct {
	call    string // its name in the metrics
	writes  bool
	long    bool // only the client's deadline applies
	manages bool // it creates, lists or deletes collections, and so needs no open store
	maxBody int64
	refuse  func(http.ResponseWriter, *http.Request, error)
}

func (s *Server) routes() http.Handler {
	mux := http.NewServeMux()
	// Each route of a store is also served under /collections/NAME.
	forStores := func(pattern string, rt route, handler http.Handler) {
		method, routePath, _ := strings.Cut(pattern, " ")
		mux.Handle(pattern, s.admit(rt, handler))
		mux.Handle(method+" /collections/{name}"+routePath, s.admit(rt, atPath(routePath, handler)))
	}
	plain := func(pattern string, rt route, handler http.Handler) {
		rt.call, rt.refuse = path.Base(pattern), replyError
		forStores(pattern, rt, handler)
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
	options := []connect.HandlerOption{uncompressed, codecs(), connect.WithInterceptors(connect.UnaryInterceptorFunc(finishCall))}
	_, engine := pb.NewEngineHandler(service{s}, options...)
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
		forStores("POST "+procedure, rt, engine)
	}

	m := manager{s.root}
	_, collections := pb.NewCollectionsHandler(m, options...)
	manage := func(call string, writes bool, pattern string, answer func(*http.Request) (any, error), procedure string) {
		rt := route{call: call, writes: writes, manages: true, maxBody: smallMessage, refuse: replyError}
		mux.Handle(pattern, s.admit(rt, withoutArguments(answer)))
		rt.refuse = refuseCall
		mux.Handle("POST "+procedure, s.admit(rt, collections))
	}
	manage("listcollections", false, "GET /collections", m.listJSON, pb.CollectionsListCollectionsProcedure)
	manage("createcollection", true, "PUT /collections/{name}", m.createJSON, pb.CollectionsCreateCollectionProcedure)
	manage("deletecollection", true, "DELETE /collections/{name}", m.deleteJSON, pb.CollectionsDeleteCollectionProcedure)

	// The rest skip admission, so that they answer under overload.
	small := connect.WithReadMaxBytes(smallMessage)
	healthPath, health := grpchealth.NewHandler(healthChecker{s}, small)
	mux.Handle(healthPath, health)
	mux.Handle(healthPath+"Watch", s.streaming(health))
	mux.HandleFunc("GET /livez", s.healthHandler(s.live))
	mux.HandleFunc("GET /readyz", s.healthHandler(s.ready))
	mux.HandleFunc("GET /healthz", s.healthHandler(s.ready))
	state := prometheus.NewRegistry()
	state.MustRegister(prometheus.CollectorFunc(s.collect))
	mux.Handle("GET /metrics", guarded(s.access.checkUnlimited, promhttp.HandlerFor(prometheus.Gatherers{s.metrics.registry, state}, promhttp.HandlerOpts{}), replyError))
	reflector := grpcreflect.NewStaticReflector(pb.EngineName, pb.CollectionsName, grpchealth.HealthV1ServiceName)
	reflect := func(pattern string, handler http.Handler) {
		mux.Handle(pattern, guarded(s.access.checkAnyToken, s.streaming(handler), refuseCall))
	}
	reflect(grpcreflect.NewHandlerV1(reflector, small))
	reflect(grpcreflect.NewHandlerV1Alpha(reflector, small))
	return mux
}

// atPath passes a request on with another path, since Connect finds its call by the path.
func atPath(path string, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.URL = &url.URL{Path: path} // admit has copied the request
		next.ServeHTTP(w, r)
	})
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
