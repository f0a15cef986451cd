package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/invalid"
)

// Get returns documents from their shards, in the order of the keys.
func (r *Router) Get(ctx context.Context, lookup *base.Lookup) (whole base.Vectors, err error) {
	s := r.spread(lookup.Keys)
	parts, _, err := scatter(ctx, r, r.concerned(s), false, func(ctx context.Context, shard *shardClient) (base.Vectors, error) {
		part := *lookup
		part.Keys = s.keys[shard.number]
		return shard.Get(ctx, &part)
	})
	if err != nil {
		return whole, err
	}
	if lookup.LengthsOnly {
		return base.Vectors{Lengths: gather(s, func(shard int) []int32 { return parts[shard].Lengths })}, nil
	}
	documents := make([][]base.Vectors, len(parts))
	for shard, part := range parts {
		for _, document := range part.Items() {
			documents[shard] = append(documents[shard], document)
		}
	}
	shape := r.Schema().Shape
	whole.CLS, whole.BOW = base.Matrix{Width: shape.CLS, Half: true}, base.Matrix{Width: shape.BOW, Half: true}
	for _, document := range gather(s, func(shard int) []base.Vectors { return documents[shard] }) {
		whole.Append(document)
	}
	return whole, nil
}

// GetMetadata returns documents' metadata from their shards, in the order of the keys.
func (r *Router) GetMetadata(ctx context.Context, lookup *base.MetadataLookup) ([]base.Metadata, error) {
	s := r.spread(lookup.Keys)
	parts, _, err := scatter(ctx, r, r.concerned(s), false, func(ctx context.Context, shard *shardClient) ([]base.Metadata, error) {
		part := *lookup
		part.Keys = s.keys[shard.number]
		return shard.GetMetadata(ctx, &part)
	})
	if err != nil {
		return nil, err
	}
	return gather(s, func(shard int) []base.Metadata { return parts[shard] }), nil
}

// List goes through the shards in turn. A page comes from one shard, and the other shards only count their
// matches. A cursor is a shard's number, a colon, and that shard's own cursor.
func (r *Router) List(ctx context.Context, listing *base.Listing) (*base.Page, error) {
	number, cursor, found := strings.Cut(cmp.Or(listing.Cursor, "0:"), ":")
	current, err := strconv.Atoi(number)
	if !found || err != nil || current < 0 || current >= len(r.shards) {
		return nil, invalid.Errorf("the cursor %.40q does not come from a page of this cluster", listing.Cursor)
	}
	pages, _, err := scatter(ctx, r, r.shards, false, func(ctx context.Context, s *shardClient) (*base.Page, error) {
		part := *listing
		part.Cursor = cursor
		if s.number != current {
			part.Cursor, part.CountOnly = "", true
		}
		return s.List(ctx, &part)
	})
	if err != nil {
		return nil, err
	}
	page := *pages[current]
	page.Total = 0
	if page.Next != "" {
		page.Next = fmt.Sprint(current, ":", page.Next)
	}
	for shard, part := range pages {
		page.Total += part.Total
		if page.Next == "" && shard > current && part.Total > 0 && !listing.CountOnly {
			page.Next = fmt.Sprint(shard, ":")
		}
	}
	return &page, nil
}

// diskInfo is the Info of a server's Description.
type diskInfo struct {
	gds.Info
	Disk index.Space `json:"disk"`
}

// Describe describes this node, but with the counts and sizes of the whole cluster. The disk's figures come
// from the fullest disk among the replicas that answer.
func (r *Router) Describe(ctx context.Context) (*base.Description, error) {
	return r.DescribeAfter(ctx, "")
}

// DescribeAfter is Describe once the shards have applied the writes of a token.
func (r *Router) DescribeAfter(ctx context.Context, after string) (*base.Description, error) {
	parts, _, err := scatter(ctx, r, r.shards, false, func(ctx context.Context, s *shardClient) (*base.Description, error) {
		return describeCall.ask(ctx, s, &after)
	})
	own, ownErr := r.node.host.Describe(ctx)
	if err := cmp.Or(err, ownErr); err != nil {
		return nil, err
	}
	var whole map[string]any
	var sum diskInfo
	if err := cmp.Or(json.Unmarshal(own.Info, &whole), json.Unmarshal(own.Info, &sum)); err != nil {
		return nil, err
	}
	store := &sum.Store
	store.Documents, store.Tokens, store.VectorBytes, store.DiskBytes, store.MetadataBytes = 0, 0, 0, 0, 0
	for _, part := range parts {
		var info diskInfo
		if err := json.Unmarshal(part.Info, &info); err != nil {
			return nil, err
		}
		store.Documents += info.Store.Documents
		store.Tokens += info.Store.Tokens
		store.VectorBytes += info.Store.VectorBytes
		store.DiskBytes += info.Store.DiskBytes
		store.MetadataBytes += info.Store.MetadataBytes
		sum.Disk.Free, sum.Disk.Full = min(sum.Disk.Free, info.Disk.Free), sum.Disk.Full || info.Disk.Full
	}
	whole["store"], whole["disk"], own.Documents = store, sum.Disk, store.Documents
	own.Info, err = json.Marshal(whole)
	return own, err
}
