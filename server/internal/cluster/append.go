package cluster

import (
	"context"
	"fmt"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/server/internal/wire"
	"github.com/gdsembed/gdsembed/server/pb"
)

// Apply appends a mutation to the shard's log.
func (s *shardClient) Apply(ctx context.Context, m *base.Mutation) (*base.Receipt, error) {
	receipt := new(base.Receipt)
	if m.Deletes.Len() > 0 {
		latest, err := s.sync(ctx)
		if err != nil {
			return nil, err
		}
		found, err := s.Get(ctx, &base.Lookup{Keys: m.Deletes, LengthsOnly: true, SkipMissing: true, After: latest.Token})
		if err != nil {
			return nil, err
		}
		for _, length := range found.Lengths {
			receipt.Deleted = append(receipt.Deleted, length >= 0)
		}
	}
	entry, err := wire.Marshal(new(pb.Mutation), m)
	if err != nil {
		return nil, err
	}
	sequence, err := s.node.appendEntry(ctx, s.number, mutationChange, entry)
	receipt.Token = fmt.Sprintf("%d:%d", s.number, sequence)
	return receipt, s.blame(err)
}

// sync returns the token of the log's latest entry.
func (s *shardClient) sync(ctx context.Context) (*base.Receipt, error) {
	sequence, err := s.node.Cluster.head(ctx, s.number)
	return &base.Receipt{Token: fmt.Sprintf("%d:%d", s.number, sequence)}, s.blame(err)
}
