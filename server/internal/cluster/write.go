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
func (r *Router) Apply(ctx context.Context, given *base.Mutation) (*base.Receipt, error) {
	// The check must see the keys as they will be logged, since an entry that fails it stops every replica.
	m := new(*given)
	m.Updates, m.Deletes = r.canonicalKeys(m.Updates), r.canonicalKeys(m.Deletes)
	if err := m.Check(r.Schema()); err != nil || m.Puts.Len()+m.Updates.Len()+m.Deletes.Len() == 0 && m.DeleteWhere == nil {
		return new(base.Receipt), err
	}
	puts, updates, deletes := r.spread(m.Puts), r.spread(m.Updates), r.spread(m.Deletes)
	documents := make([]base.Vectors, len(r.shards))
	for i, document := range m.Documents.Items() {
		documents[puts.shardOf[i]].Append(document)
	}
	metadata, changes := puts.divide(m.Metadata), updates.divide(m.Changes)
	partOf := func(s *shardClient) *base.Mutation {
		part, n := *m, s.number
		part.Puts, part.Documents, part.Metadata = puts.keys[n], documents[n], metadata[n]
		part.Updates, part.Changes, part.Deletes = updates.keys[n], changes[n], deletes.keys[n]
		part.SkipMissing = true // one shard must not refuse what the others carry out
		return &part
	}
	shards := r.shards
	if m.DeleteWhere == nil {
		shards = r.concerned(puts, updates, deletes)
	}
	if refusal := cmp.Or(r.checkPresent(ctx, m, m.Updates), r.checkPresent(ctx, m, m.Deletes)); refusal != nil {
		if !errors.Is(refusal, base.ErrNotFound) {
			return nil, refusal
		}
		// The documents may be gone because this is a repeat. A repeat goes on, and gets the first attempt's receipts.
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
	receipt := &base.Receipt{
		Deleted: gather(deletes, func(shard int) []bool { return receipts[shard].Deleted }),
		Updated: gather(updates, func(shard int) []bool { return receipts[shard].Updated }),
		Token:   joinTokens(receipts),
	}
	for _, s := range shards {
		receipt.Count += receipts[s.number].Count
	}
	return receipt, nil
}

// divide sorts objects into the shards of their keys. A single object is for all of the keys.
func (s spread) divide(objects []base.Metadata) [][]base.Metadata {
	parts := make([][]base.Metadata, len(s.keys))
	for i, shard := range s.shardOf {
		if len(objects) > 1 {
			parts[shard] = append(parts[shard], objects[i])
		} else {
			parts[shard] = objects
		}
	}
	return parts
}

// checkPresent fails if one of a mutation's keys is unknown, unless the mutation has SkipMissing.
func (r *Router) checkPresent(ctx context.Context, m *base.Mutation, keys base.Keys) error {
	if m.SkipMissing || keys.Len() == 0 {
		return nil
	}
	after, err := r.sync(ctx, r.concerned(r.spread(keys)))
	if err != nil {
		return err
	}
	found, err := r.Get(ctx, &base.Lookup{Keys: keys, LengthsOnly: true, SkipMissing: true, After: after})
	if i := slices.Index(found.Lengths, -1); i >= 0 {
		return base.NotFound(keys.At(i))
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
