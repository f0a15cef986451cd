package cluster

import (
	"context"
	"fmt"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/server/internal/bus"
	"github.com/gdsembed/gdsembed/server/internal/failure"
)

// shardClient is one shard as a base.Collection, wherever its replicas are.
type shardClient struct {
	node     *Node
	number   int
	replicas *bus.Replicas
}

var _ base.Collection = (*shardClient)(nil)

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
