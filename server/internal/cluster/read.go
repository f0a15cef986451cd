package cluster

import (
	"cmp"
	"context"
	"encoding/json"

	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/internal/half"
	"github.com/gdsembed/gdsembed/server/internal/check"
	"github.com/gdsembed/gdsembed/server/pb"
)

func (r *router) Explain(ctx context.Context, request *pb.ExplainRequest) (*pb.ExplainResponse, error) {
	names, err := r.definition.names("id", request.Id)
	if err != nil {
		return nil, err
	}
	return explainMethod.call(ctx, r, r.concerned(r.spread(names))[0], request)
}

func (r *router) Get(ctx context.Context, request *pb.GetRequest) (*pb.Vectors, error) {
	names, err := r.definition.names("ids", request.Ids)
	if err != nil {
		return nil, err
	}
	s := r.spread(names)
	sizes, err := r.get(ctx, s, request.After, true)
	if err != nil || request.LengthsOnly {
		return sizes, err
	}
	bytes, err := check.GetBytes(r.definition.Shape, sizes.Lengths)
	if err != nil {
		return nil, check.InField("ids", err)
	}
	if err := r.host.Reserve(ctx, check.GetCopies*bytes); err != nil {
		return nil, err
	}
	return r.get(ctx, s, request.After, false)
}

// get puts the shards' documents back into the order of the ids.
func (r *router) get(ctx context.Context, s spread, after string, lengthsOnly bool) (*pb.Vectors, error) {
	answers, _, err := scatter(ctx, r, r.concerned(s), false, func(ctx context.Context, shard int) (*pb.Vectors, error) {
		return getMethod.call(ctx, r, shard, &pb.GetRequest{Ids: s.ids(shard), LengthsOnly: lengthsOnly, After: after})
	})
	if err != nil {
		return nil, err
	}
	matrix := func(width int) *pb.Matrix {
		if width == 0 || lengthsOnly {
			return nil
		}
		return &pb.Matrix{Width: int32(width), Half: true}
	}
	move := func(to, from *pb.Matrix, rows int32) {
		if to != nil {
			size := int(rows) * int(to.Width) * half.Bytes
			to.Values, from.Values = append(to.Values, from.Values[:size]...), from.Values[size:]
		}
	}
	whole := &pb.Vectors{Cls: matrix(r.definition.Shape.CLS), Bow: matrix(r.definition.Shape.BOW)}
	for _, shard := range s.shardOf {
		part := answers[shard]
		move(whole.Cls, part.Cls, 1)
		move(whole.Bow, part.Bow, part.Lengths[0])
		whole.Lengths, part.Lengths = append(whole.Lengths, part.Lengths[0]), part.Lengths[1:]
	}
	return whole, nil
}

// Info describes this node, with the counts and sizes of the whole cluster.
func (r *router) Info(ctx context.Context, request *pb.InfoRequest) (*pb.InfoResponse, error) {
	own, err := r.host.Info(ctx, new(pb.InfoRequest))
	if err != nil || request.Local {
		return own, err
	}
	after := request.After
	if request.Refresh {
		if after, err = r.heads(ctx, r.everyShard()); err != nil {
			return nil, err
		}
		own.Token = after
	}
	answers, _, err := scatter(ctx, r, r.everyShard(), false, func(ctx context.Context, shard int) (*pb.InfoResponse, error) {
		return infoMethod.call(ctx, r, shard, &pb.InfoRequest{After: after})
	})
	var whole gds.Info
	if err = cmp.Or(err, json.Unmarshal([]byte(own.InfoJson), &whole)); err != nil {
		return nil, err
	}
	sum := &whole.Store
	sum.Documents, sum.Tokens, sum.VectorBytes, sum.DiskBytes = 0, 0, 0, 0
	for _, answer := range answers {
		var part gds.Info
		if err := json.Unmarshal([]byte(answer.InfoJson), &part); err != nil {
			return nil, err
		}
		sum.Documents += part.Store.Documents
		sum.Tokens += part.Store.Tokens
		sum.VectorBytes += part.Store.VectorBytes
		sum.DiskBytes += part.Store.DiskBytes
	}
	text, err := json.Marshal(whole)
	own.Documents, own.InfoJson = sum.Documents, string(text)
	return own, err
}
