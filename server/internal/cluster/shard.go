package cluster

import (
	"context"
	"fmt"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/server/internal/bus"
	"github.com/gdsembed/gdsembed/server/internal/failure"
	"github.com/gdsembed/gdsembed/server/pb"
	"google.golang.org/protobuf/proto"
)

// shardClient is one shard as a base.Collection, wherever its replicas are.
type shardClient struct {
	node     *Node
	number   int
	replicas *bus.Replicas
}

var _ base.Collection = (*shardClient)(nil)

// The calls that read a shard.
var (
	searchCall = queryCall("search", new(pb.SearchRequest))
	rerankCall = queryCall("rerank", new(pb.RerankRequest))
	getCall    = call[base.Lookup, base.Vectors]{
		"get", protoCodec[base.Lookup](new(pb.GetRequest)), vectorsCodec, func(l *base.Lookup) string { return l.After },
		func(ctx context.Context, _ *Node, store base.Collection, l *base.Lookup) (*base.Vectors, error) {
			documents, err := store.Get(ctx, l)
			return &documents, err
		},
	}
	metadataCall = call[base.MetadataLookup, base.Page]{
		"metadata", protoCodec[base.MetadataLookup](new(pb.GetMetadataRequest)), protoCodec[base.Page](new(pb.GetMetadataResponse)),
		func(l *base.MetadataLookup) string { return l.After },
		func(ctx context.Context, _ *Node, store base.Collection, l *base.MetadataLookup) (*base.Page, error) {
			objects, err := store.GetMetadata(ctx, l)
			return &base.Page{Metadata: objects}, err
		},
	}
	listCall = call[base.Listing, base.Page]{
		"list", protoCodec[base.Listing](new(pb.ListRequest)), protoCodec[base.Page](new(pb.Page)), func(l *base.Listing) string { return l.After },
		func(ctx context.Context, _ *Node, store base.Collection, l *base.Listing) (*base.Page, error) {
			return store.List(ctx, l)
		},
	}
	describeCall = jsonCall("describe", func(after *string) string { return *after },
		func(ctx context.Context, _ *Node, store base.Collection, _ *string) (*base.Description, error) {
			return store.Describe(ctx)
		})
)

func queryCall(name string, request proto.Message) call[base.Request, base.Result] {
	return call[base.Request, base.Result]{
		name, protoCodec[base.Request](request), protoCodec[base.Result](new(pb.Hits)), func(r *base.Request) string { return r.After },
		func(ctx context.Context, _ *Node, store base.Collection, r *base.Request) (*base.Result, error) {
			return store.Query(ctx, r)
		},
	}
}

func (s *shardClient) Schema() base.Schema { return s.node.definition.schema() }

func (s *shardClient) Query(ctx context.Context, request *base.Request) (*base.Result, error) {
	if request.IsRerank() {
		return rerankCall.ask(ctx, s, request)
	}
	return searchCall.ask(ctx, s, request)
}

func (s *shardClient) Get(ctx context.Context, lookup *base.Lookup) (base.Vectors, error) {
	documents, err := getCall.ask(ctx, s, lookup)
	if err != nil {
		return base.Vectors{}, err
	}
	return *documents, nil
}

func (s *shardClient) GetMetadata(ctx context.Context, lookup *base.MetadataLookup) ([]base.Metadata, error) {
	page, err := metadataCall.ask(ctx, s, lookup)
	if err != nil {
		return nil, err
	}
	return page.Metadata, nil
}

func (s *shardClient) List(ctx context.Context, listing *base.Listing) (*base.Page, error) {
	return listCall.ask(ctx, s, listing)
}

func (s *shardClient) Describe(ctx context.Context) (*base.Description, error) {
	return describeCall.ask(ctx, s, new(""))
}

// blame names the shard in an error, unless the error is nil or the request's own fault.
func (s *shardClient) blame(err error) error {
	if err == nil || failure.Final(err) {
		return err
	}
	return fmt.Errorf("shard %d: %w", s.number, err)
}
