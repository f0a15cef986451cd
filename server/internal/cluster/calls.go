package cluster

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/server/internal/failure"
	"github.com/gdsembed/gdsembed/server/internal/wire"
	"github.com/gdsembed/gdsembed/server/pb"
	"google.golang.org/protobuf/proto"
)

// call is one kind of question that a router asks a shard. A replica refuses a call that has an unknown name,
// or an unknown field in its request. So a release may add fields to a request, but must rename a call whose
// meaning changes.
type call[Request, Answer any] struct {
	name    string
	request codec[Request]
	answer  codec[Answer]
	// after returns the token of the writes that the answer must include.
	after func(*Request) string
	serve func(ctx context.Context, n *Node, store base.Collection, request *Request) (*Answer, error)
}

// answerers has every call, by its name.
var answerers = map[string]func(context.Context, *Node, []byte) ([]byte, error){
	searchCall.name: searchCall.answerPeer, rerankCall.name: rerankCall.answerPeer,
	getCall.name: getCall.answerPeer, describeCall.name: describeCall.answerPeer,
	metadataCall.name: metadataCall.answerPeer, listCall.name: listCall.answerPeer,
	prepareCall.name: prepareCall.answerPeer, outcomeCall.name: outcomeCall.answerPeer, madeCall.name: madeCall.answerPeer,
}

// jsonCall returns a call whose request and answer travel as JSON.
func jsonCall[Request, Answer any](name string, after func(*Request) string, serve func(context.Context, *Node, base.Collection, *Request) (*Answer, error)) call[Request, Answer] {
	return call[Request, Answer]{name, jsonCodec[Request](unmarshalKnown), jsonCodec[Answer](json.Unmarshal), after, serve}
}

// ask returns a shard's answer. The node's own replica answers if it can do so at once, which saves a trip.
func (c call[Request, Answer]) ask(ctx context.Context, s *shardClient, request *Request) (*Answer, error) {
	n := s.node
	if s.number == n.Shard.Number && n.Ready() == nil && n.hasApplied(c.after(request)) {
		if answer, err := c.serveFrom(ctx, n, n.host, request); err == nil || failure.Final(err) {
			return answer, err
		}
	}
	body, err := c.request.marshal(request)
	if err == nil {
		body, err = s.replicas.Call(ctx, c.name, body)
	}
	if err != nil {
		return nil, s.blame(err)
	}
	if err := base.Reserve(ctx, len(body)); err != nil {
		return nil, err
	}
	return c.answer.unmarshal(body, n.definition.Shape)
}

func (c call[Request, Answer]) answerPeer(ctx context.Context, n *Node, body []byte) ([]byte, error) {
	request, err := c.request.unmarshal(body, n.definition.Shape)
	if err != nil {
		return nil, err
	}
	answer, err := c.serveFrom(ctx, n, n.host.ForPeers(), request)
	if err != nil {
		return nil, err
	}
	return c.answer.marshal(answer)
}

func (c call[Request, Answer]) serveFrom(ctx context.Context, n *Node, store base.Collection, request *Request) (answer *Answer, err error) {
	err = n.read(ctx, c.after(request), func() error {
		answer, err = c.serve(ctx, n, store, request)
		return err
	})
	return answer, err
}

// peerCalls is the node as a bus.Handler.
type peerCalls struct{ node *Node }

// Admit never refuses the calls of a write, because a client takes "busy" to mean that no shard has logged
// anything. Those calls are tiny, and the routers have limited them already.
func (p peerCalls) Admit(ctx context.Context, name string, size int64) (context.Context, func(), error) {
	if name == prepareCall.name || name == outcomeCall.name {
		return ctx, func() {}, nil
	}
	return p.node.host.Admit(ctx, size)
}

func (p peerCalls) Answer(ctx context.Context, name string, body []byte) ([]byte, error) {
	answer, known := answerers[name]
	if !known {
		return nil, errUnknownCall(name)
	}
	return answer(ctx, p.node, body)
}

func errUnknownCall(name string) error {
	return fmt.Errorf("the call %.40q is unknown: %w", name, wire.ErrNewer)
}

// codec turns a request or an answer into bytes, and back.
type codec[Value any] struct {
	marshal   func(*Value) ([]byte, error)
	unmarshal func([]byte, base.Shape) (*Value, error)
}

// protoCodec sends a value as a message of the same type as kind.
func protoCodec[Value any](kind proto.Message) codec[Value] {
	empty := func() proto.Message { return kind.ProtoReflect().New().Interface() }
	return codec[Value]{
		func(value *Value) ([]byte, error) { return wire.Marshal(empty(), value) },
		func(data []byte, shape base.Shape) (*Value, error) {
			return wire.Unmarshal[Value](data, empty(), shape)
		},
	}
}

var vectorsCodec = codec[base.Vectors]{
	func(v *base.Vectors) ([]byte, error) { return proto.Marshal(wire.EncodeVectors(*v)) },
	func(data []byte, shape base.Shape) (*base.Vectors, error) {
		message := new(pb.Vectors)
		err := proto.Unmarshal(data, message)
		return new(wire.DecodeVectors(message, shape)), err
	},
}

func jsonCodec[Value any](unmarshal func([]byte, any) error) codec[Value] {
	return codec[Value]{
		func(value *Value) ([]byte, error) { return json.Marshal(value) },
		func(data []byte, _ base.Shape) (*Value, error) {
			value := new(Value)
			return value, unmarshal(data, value)
		},
	}
}

// unmarshalKnown is json.Unmarshal for a request, which must have no unknown field.
func unmarshalKnown(data []byte, request any) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(request); err != nil {
		return fmt.Errorf("%w: %w", err, wire.ErrNewer)
	}
	return nil
}
