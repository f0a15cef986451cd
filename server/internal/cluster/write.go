package cluster

import (
	"context"
	"slices"

	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/internal/flat"
	"github.com/gdsembed/gdsembed/server/internal/check"
	"github.com/gdsembed/gdsembed/server/pb"
	"google.golang.org/protobuf/proto"
)

func (r *router) Put(ctx context.Context, request *pb.PutRequest) (*pb.PutResponse, error) {
	ids, err := check.IDs("ids", request.Ids)
	if err != nil {
		return nil, err
	}
	vectors := check.Vectors(request.Documents, r.definition.Shape)
	const copies = 2 // each shard's part, and its encoding
	if err := r.host.Reserve(ctx, check.IDBytes*int64(ids.Len())+copies*int64(len(vectors.CLS.Values)+len(vectors.BOW.Values))); err != nil {
		return nil, err
	}
	if _, err := check.Documents(ids, request.Documents, r.definition.Shape, r.definition.StringIDs); err != nil {
		return nil, err
	}
	s := r.spread(ids.Strings())
	groups, err := vectors.Groups(r.Shard.Count, func(i int) int { return s.shardOf[i] })
	if err != nil {
		return nil, err
	}
	written, err := r.write(ctx, s, putChange, func(shard int) proto.Message {
		g := groups[shard]
		return &pb.PutRequest{Ids: s.ids(shard), Documents: &pb.Vectors{Cls: wireMatrix(g.CLS), Bow: wireMatrix(g.BOW), Lengths: g.Lengths}}
	})
	return &pb.PutResponse{Token: written}, err
}

func wireMatrix(m flat.Matrix) *pb.Matrix {
	if m.Width == 0 {
		return nil
	}
	return &pb.Matrix{Values: m.Values, Width: int32(m.Width), Half: m.Half}
}

// Delete first asks which documents exist, after every write so far. The entry itself cannot fail.
func (r *router) Delete(ctx context.Context, request *pb.DeleteRequest) (*pb.DeleteResponse, error) {
	names, err := r.definition.names("ids", request.Ids)
	if err != nil {
		return nil, err
	}
	if err := r.host.Reserve(ctx, check.IDBytes*int64(len(names))); err != nil {
		return nil, err
	}
	s := r.spread(names)
	latest, err := r.heads(ctx, r.concerned(s))
	if err != nil {
		return nil, err
	}
	present, _, err := r.present(ctx, s, latest, false)
	if err != nil {
		return nil, err
	}
	if i := slices.Index(present, false); i >= 0 && !request.SkipMissing {
		return nil, check.InField("ids", &gds.DocumentError{ID: -1, Name: names[i], Err: gds.ErrNotFound})
	}
	written, err := r.write(ctx, s, deleteChange, func(shard int) proto.Message { return &pb.DeleteRequest{Ids: s.ids(shard)} })
	return &pb.DeleteResponse{Present: present, Token: written}, err
}

// write appends an entry to the log of each shard that has any of the ids, and returns their token.
func (r *router) write(ctx context.Context, s spread, change string, entryOf func(shard int) proto.Message) (string, error) {
	if len(s.shardOf) == 0 {
		return "", nil
	}
	sequences, _, err := scatter(ctx, r, r.concerned(s), false, func(ctx context.Context, shard int) (uint64, error) {
		entry, err := proto.Marshal(entryOf(shard))
		if err != nil {
			return 0, err
		}
		sequence, err := r.appendEntry(ctx, shard, change, entry)
		return sequence, inShard(shard, err)
	})
	return token(sequences).String(), err
}

// heads returns the token of every write to some shards so far.
func (r *router) heads(ctx context.Context, shards []int) (string, error) {
	sequences, _, err := scatter(ctx, r, shards, false, func(ctx context.Context, shard int) (uint64, error) {
		sequence, err := r.Cluster.head(ctx, shard)
		return sequence, inShard(shard, err)
	})
	return token(sequences).String(), err
}
