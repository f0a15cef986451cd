package server

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/server/internal/failure"
	"github.com/gdsembed/gdsembed/server/internal/wire"
	"github.com/gdsembed/gdsembed/server/pb"
	"google.golang.org/protobuf/proto"
)

// service is the front end for the calls of gdsembed.proto.
type service struct{ *Server }

// convert makes a call of the collection with the value that a message stands for, and fills in the answer.
func convert[Request, Result any, Answer proto.Message](ctx context.Context, message proto.Message, call func(limited, context.Context, *Request) (*Result, error), answer Answer) (Answer, error) {
	c := storeOf(ctx).collection
	request, err := wire.Decode[Request](message, c.Schema().Shape)
	if err != nil {
		return answer, err
	}
	result, err := call(c, ctx, request)
	if err != nil {
		return answer, err
	}
	return wire.Encode(answer, result)
}

func (service) Search(ctx context.Context, r *pb.SearchRequest) (*pb.Hits, error) {
	return convert(ctx, r, limited.Query, new(pb.Hits))
}

func (service) Rerank(ctx context.Context, r *pb.RerankRequest) (*pb.Hits, error) {
	return convert(ctx, r, limited.Query, new(pb.Hits))
}

func (service) Put(ctx context.Context, r *pb.PutRequest) (*pb.PutResponse, error) {
	return convert(ctx, r, limited.Apply, new(pb.PutResponse))
}

func (service) Delete(ctx context.Context, r *pb.DeleteRequest) (*pb.DeleteResponse, error) {
	return convert(ctx, r, limited.Apply, new(pb.DeleteResponse))
}

func (service) UpdateMetadata(ctx context.Context, r *pb.UpdateMetadataRequest) (*pb.UpdateMetadataResponse, error) {
	return convert(ctx, r, limited.Apply, new(pb.UpdateMetadataResponse))
}

func (service) List(ctx context.Context, r *pb.ListRequest) (*pb.Page, error) {
	return convert(ctx, r, limited.List, new(pb.Page))
}

func (service) GetMetadata(ctx context.Context, r *pb.GetMetadataRequest) (*pb.GetMetadataResponse, error) {
	return convert(ctx, r, func(c limited, ctx context.Context, lookup *base.MetadataLookup) (*base.Page, error) {
		objects, err := c.GetMetadata(ctx, lookup)
		return &base.Page{Metadata: objects}, err
	}, new(pb.GetMetadataResponse))
}

func (service) Explain(ctx context.Context, r *pb.ExplainRequest) (*pb.ExplainResponse, error) {
	c := storeOf(ctx).collection
	shape := c.Schema().Shape
	document, err := wire.Decode[base.Lookup](r, shape)
	if err != nil {
		return nil, err
	}
	matches, err := base.Explain(ctx, c, wire.DecodeVectors(r.Query, shape), document)
	response := new(pb.ExplainResponse)
	for _, match := range matches {
		response.Tokens, response.Similarities = append(response.Tokens, int32(match.Token)), append(response.Similarities, match.Similarity)
	}
	return response, err
}

func (service) Get(ctx context.Context, r *pb.GetRequest) (*pb.Vectors, error) {
	lookup, err := wire.Decode[base.Lookup](r, base.Shape{})
	if err != nil {
		return nil, err
	}
	documents, err := storeOf(ctx).collection.Get(ctx, lookup)
	if documents.Lengths == nil { // a store without tokens answers with a 0 for each document
		documents.Lengths = make([]int32, documents.Len())
	}
	return wire.EncodeVectors(documents), err
}

func (s service) Info(ctx context.Context, r *pb.InfoRequest) (_ *pb.InfoResponse, err error) {
	var token string
	var uptime time.Duration
	if s.router == nil {
		uptime = time.Since(s.started)
	}
	describe := storeOf(ctx).local.Describe
	if s.router != nil && !r.Local {
		describe = func(ctx context.Context) (*base.Description, error) {
			return s.router.DescribeAfter(ctx, cmp.Or(token, r.After))
		}
		if r.Refresh {
			token, err = s.router.Sync(ctx)
		}
	} else if r.Refresh {
		err = storeOf(ctx).refresh()
	}
	if err != nil {
		return nil, err
	}
	d, err := describe(ctx)
	if err != nil {
		return nil, err
	}
	return &pb.InfoResponse{
		Documents: d.Documents, Generation: d.Generation, ClsWidth: int32(d.Shape.CLS), BowWidth: int32(d.Shape.BOW),
		StringIds: d.Named, InfoJson: string(d.Info), StatsJson: string(d.Stats), Token: token, Time: unixNow(), Uptime: uptime.Seconds(),
	}, nil
}

// Compact and Snapshot concern the server's own store, also in a cluster.

func (s service) Compact(ctx context.Context, r *pb.CompactRequest) (*pb.CompactResponse, error) {
	order := index.OrderGiven
	if r.Cluster {
		order = index.OrderCluster
	}
	return new(pb.CompactResponse), s.compact(ctx, storeOf(ctx), order)
}

func (s service) Snapshot(ctx context.Context, _ *pb.SnapshotRequest) (*pb.SnapshotResponse, error) {
	if s.options.SnapshotDir == "" {
		return nil, fmt.Errorf("%w: the operator has set no folder for snapshots", failure.ErrForbidden)
	}
	collection := ticketOf(ctx).collection
	if err := os.MkdirAll(filepath.Join(s.options.SnapshotDir, collection), 0o777); err != nil {
		return nil, err
	}
	e := storeOf(ctx).use()
	defer e.done()
	name := filepath.Join(collection, time.Now().UTC().Format("20060102T150405.000000Z"))
	return &pb.SnapshotResponse{Name: name}, e.Snapshot(ctx, filepath.Join(s.options.SnapshotDir, name))
}
