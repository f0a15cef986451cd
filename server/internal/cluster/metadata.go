package cluster

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/server/pb"
)

var (
	metadataCall = call[base.MetadataLookup, base.Page]{
		"metadata", protoCodec[base.MetadataLookup](new(pb.GetMetadataRequest)), protoCodec[base.Page](new(pb.GetMetadataResponse)),
		func(l *base.MetadataLookup) string { return l.After },
		func(ctx context.Context, _ *Node, store base.Collection, l *base.MetadataLookup) (*base.Page, error) {
			objects, err := store.GetMetadata(ctx, l)
			return &base.Page{Metadata: objects}, err
		},
	}
	listCall = call[base.Listing, base.Page]{
		"list", protoCodec[base.Listing](new(pb.ListRequest)), protoCodec[base.Page](new(pb.Page)), func(l *base.Listing) string { return l.After },
		func(ctx context.Context, _ *Node, store base.Collection, l *base.Listing) (*base.Page, error) {
			return store.List(ctx, l)
		},
	}
)

func (s *shardClient) GetMetadata(ctx context.Context, lookup *base.MetadataLookup) ([]base.Metadata, error) {
	page, err := metadataCall.ask(ctx, s, lookup)
	if err != nil {
		return nil, err
	}
	return page.Metadata, nil
}

func (s *shardClient) List(ctx context.Context, listing *base.Listing) (*base.Page, error) {
	return listCall.ask(ctx, s, listing)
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
		if part.Cursor = cursor; s.number != current {
			part.Cursor, part.CountOnly = "", true
		}
		return s.List(ctx, &part)
	})
	if err != nil {
		return nil, err
	}
	page := *pages[current]
	if page.Total = 0; page.Next != "" {
		page.Next = fmt.Sprint(current, ":", page.Next)
	}
	for shard, part := range pages {
		if page.Total += part.Total; page.Next == "" && shard > current && part.Total > 0 && !listing.CountOnly {
			page.Next = fmt.Sprint(shard, ":")
		}
	}
	return &page, nil
}
