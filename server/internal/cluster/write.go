package cluster

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/gdsembed/gdsembed/internal/base"
)

// Apply sends each shard its part of a mutation. The mutation is atomic within each shard, but not across shards.
func (r *Router) Apply(ctx context.Context, m *base.Mutation) (*base.Receipt, error) {
	if len(m.Metadata)+m.Updates.Len() > 0 || m.DeleteWhere != nil {
		return nil, errNoMetadataYet
	}
	if err := m.Check(r.Schema()); err != nil || m.Puts.Len()+m.Deletes.Len() == 0 {
		return new(base.Receipt), err
	}
	puts, deletes := r.spread(m.Puts), r.spread(m.Deletes)
	documents := make([]base.Vectors, len(r.shards))
	for i, document := range m.Documents.Items() {
		documents[puts.shardOf[i]].Append(document)
	}
	partOf := func(s *shardClient) *base.Mutation {
		part := *m
		part.Puts, part.Documents, part.Deletes = puts.keys[s.number], documents[s.number], deletes.keys[s.number]
		part.SkipMissing = true // one shard must not refuse what the others carry out
		return &part
	}
	shards := r.concerned(puts, deletes)
	if refusal := r.checkPresent(ctx, m, deletes); refusal != nil {
		if !errors.Is(refusal, base.ErrNotFound) {
			return nil, refusal
		}
		// The documents may be gone because this is a repeat. It then goes on, and gets the first receipts.
		made, _, err := scatter(ctx, r, shards, false, func(ctx context.Context, s *shardClient) (bool, error) { return s.hasMade(ctx, partOf(s)) })
		if !slices.Contains(made, true) {
			return nil, cmp.Or(err, refusal)
		}
	}
	receipts, _, err := scatter(ctx, r, shards, false, func(ctx context.Context, s *shardClient) (*base.Receipt, error) {
		return s.Apply(ctx, partOf(s))
	})
	if err != nil {
		return nil, err
	}
	return &base.Receipt{Deleted: gather(deletes, func(shard int) []bool { return receipts[shard].Deleted }), Token: joinTokens(receipts)}, nil
}

// checkPresent fails if a mutation deletes an unknown document, unless it has SkipMissing.
func (r *Router) checkPresent(ctx context.Context, m *base.Mutation, deletes spread) error {
	if m.SkipMissing || m.Deletes.Len() == 0 {
		return nil
	}
	after, err := r.sync(ctx, r.concerned(deletes))
	if err != nil {
		return err
	}
	lengths, _, err := r.lengths(ctx, deletes, after, false)
	if i := slices.Index(lengths, -1); i >= 0 {
		return base.NotFound(m.Deletes.At(i))
	}
	return err
}

// Sync returns a token that covers every write which was acknowledged before the call.
func (r *Router) Sync(ctx context.Context) (token string, err error) { return r.sync(ctx, r.shards) }

func (r *Router) sync(ctx context.Context, shards []*shardClient) (token string, err error) {
	receipts, _, err := scatter(ctx, r, shards, false, func(ctx context.Context, s *shardClient) (*base.Receipt, error) {
		return s.sync(ctx)
	})
	return joinTokens(receipts), err
}

func joinTokens(receipts []*base.Receipt) string {
	var tokens []string
	for _, receipt := range receipts {
		if receipt != nil {
			tokens = append(tokens, receipt.Token)
		}
	}
	return strings.Join(tokens, ",")
}
