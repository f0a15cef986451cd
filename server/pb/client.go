package pb

import (
	"context"
	"crypto/rand"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// NewClient is [NewEngineClient], except that each write gets a new key and the deadline of its context,
// unless the request has its own. A write that has timed out can then no longer take effect.
func NewClient(httpClient connect.HTTPClient, baseURL string, options ...connect.ClientOption) EngineClient {
	return stampingClient{NewEngineClient(httpClient, baseURL, options...)}
}

type stampingClient struct{ EngineClient }

func (c stampingClient) Put(ctx context.Context, request *PutRequest) (*PutResponse, error) {
	return c.EngineClient.Put(ctx, stamp(ctx, request))
}

func (c stampingClient) Delete(ctx context.Context, request *DeleteRequest) (*DeleteResponse, error) {
	return c.EngineClient.Delete(ctx, stamp(ctx, request))
}

func (c stampingClient) UpdateMetadata(ctx context.Context, request *UpdateMetadataRequest) (*UpdateMetadataResponse, error) {
	return c.EngineClient.UpdateMetadata(ctx, stamp(ctx, request))
}

// stamp returns a copy of a write that has a key and a deadline. The copy shares the request's vectors.
func stamp[Write proto.Message](ctx context.Context, request Write) Write {
	stamped := request.ProtoReflect().New()
	fields := stamped.Descriptor().Fields()
	stamped.Set(fields.ByName("idempotency_key"), protoreflect.ValueOfString(rand.Text()))
	if deadline, ok := ctx.Deadline(); ok {
		stamped.Set(fields.ByName("deadline"), protoreflect.ValueOfFloat64(float64(deadline.UnixMicro())/1e6))
	}
	for field, value := range request.ProtoReflect().Range {
		stamped.Set(field, value)
	}
	stamped.SetUnknown(request.ProtoReflect().GetUnknown())
	return stamped.Interface().(Write)
}
