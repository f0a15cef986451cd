package cluster

import (
	"context"
	"fmt"

	"github.com/gdsembed/gdsembed/server/internal/check"
	"github.com/gdsembed/gdsembed/server/internal/failure"
	"github.com/gdsembed/gdsembed/server/pb"
	"google.golang.org/protobuf/proto"
)

// request is a message that can wait for a write.
type request interface {
	proto.Message
	GetAfter() string
}

// method is a call that a router makes of one shard.
type method[Request request, Response proto.Message] struct {
	name  string
	serve func(Host, context.Context, Request) (Response, error)
}

var (
	searchMethod   = method[*pb.SearchRequest, *pb.Hits]{"search", Host.Search}
	rerankMethod   = method[*pb.RerankRequest, *pb.Hits]{"rerank", Host.Rerank}
	explainMethod  = method[*pb.ExplainRequest, *pb.ExplainResponse]{"explain", Host.Explain}
	getMethod      = method[*pb.GetRequest, *pb.Vectors]{"get", Host.Get}
	infoMethod     = method[*pb.InfoRequest, *pb.InfoResponse]{"info", Host.Info}
	containsMethod = method[*pb.GetRequest, *pb.DeleteResponse]{"contains", contains}

	answerers = map[string]func(context.Context, *Node, []byte) ([]byte, error){
		searchMethod.name: searchMethod.answer, rerankMethod.name: rerankMethod.answer, explainMethod.name: explainMethod.answer,
		getMethod.name: getMethod.answer, infoMethod.name: infoMethod.answer, containsMethod.name: containsMethod.answer,
	}
)

func contains(host Host, _ context.Context, r *pb.GetRequest) (*pb.DeleteResponse, error) { //nolint:revive // it stands for a method of Host
	ids, err := check.IDs("ids", r.Ids)
	if err != nil {
		return nil, err
	}
	e, done := host.Engine()
	defer done()
	numbers, err := e.Numbers(ids)
	if err != nil {
		return nil, err
	}
	present, err := e.Contains(numbers)
	return &pb.DeleteResponse{Present: present}, err
}

func decode[M proto.Message](data []byte) (M, error) {
	var none M
	message := none.ProtoReflect().New().Interface().(M)
	return message, proto.Unmarshal(data, message)
}

// answer serves another node's call, once this replica has the writes that it waits for.
func (m method[Request, Response]) answer(ctx context.Context, n *Node, body []byte) ([]byte, error) {
	r, err := decode[Request](body)
	if err != nil {
		return nil, err
	}
	after, err := parseToken(r.GetAfter(), n.Shard.Count)
	if err != nil {
		return nil, err
	}
	if err := n.await(ctx, after[n.Shard.Number]); err != nil {
		return nil, err
	}
	response, err := m.serve(n.host, ctx, r)
	if err != nil {
		return nil, err
	}
	return proto.Marshal(response)
}

// call asks a shard. The node's own replica answers if it can at once, which saves the trip.
func (m method[Request, Response]) call(ctx context.Context, router *router, shard int, r Request) (response Response, err error) {
	after, err := parseToken(r.GetAfter(), router.Shard.Count)
	if err != nil {
		return response, err
	}
	if position, _ := router.Progress(); shard == router.Shard.Number && position >= after[shard] && router.Ready() == nil {
		own, leave := router.host.Branch(ctx)
		response, err = m.serve(router.host, own, r)
		leave()
		if err == nil || failure.Final(err) {
			return response, err
		}
	}
	body, err := proto.Marshal(r)
	if err == nil {
		body, err = router.shards[shard].Call(ctx, m.name, body)
	}
	if failure.Final(err) {
		return response, err
	}
	if err != nil {
		return response, inShard(shard, err)
	}
	return decode[Response](body)
}

func inShard(shard int, err error) error {
	if err != nil {
		return fmt.Errorf("shard %d: %w", shard, err)
	}
	return nil
}

// shardCalls is the node as a bus.Handler.
type shardCalls struct{ node *Node }

func (s shardCalls) Admit(ctx context.Context, _ string, size int64) (context.Context, func(), error) {
	return s.node.host.Admit(ctx, size)
}

func (s shardCalls) Answer(ctx context.Context, name string, body []byte) ([]byte, error) {
	answer, known := answerers[name]
	if !known {
		return nil, fmt.Errorf("this node has no call %q", name)
	}
	return answer(ctx, s.node, body)
}
