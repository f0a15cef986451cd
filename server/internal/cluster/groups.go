package cluster

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/metadata"
)

// withGroupField returns the metadata to ask the shards for: what the request wants, and its GroupBy field.
func withGroupField(request *base.Request) *base.Fields {
	switch wanted := request.Metadata; {
	case request.GroupBy == "" || wanted.Wanted() && wanted.Names == nil:
		return wanted
	case wanted.Wanted():
		return &base.Fields{Names: append(slices.Clone(wanted.Names), request.GroupBy)}
	}
	return &base.Fields{Names: []string{request.GroupBy}}
}

// bestGroups divides sorted hits into the groups that a request returns. Without GroupBy, each hit is a group.
func bestGroups(request *base.Request, hits []hit) (groups [][]hit) {
	places := map[string]int{}
	for i, h := range hits {
		var group string
		if request.GroupBy != "" {
			group, _ = h.metadata.Group(request.GroupBy)
		}
		switch place, known := places[group]; {
		case known && len(groups[place]) < request.GroupSize:
			groups[place] = append(groups[place], h)
		case !known && len(groups) < request.Top():
			if group != "" {
				places[group] = len(groups)
			}
			groups = append(groups, hits[i:i+1:i+1])
		}
	}
	return groups
}

// oneQuery returns the request for one query of a batch.
func oneQuery(request base.Request, query int, vectors base.Vectors) *base.Request {
	request.Queries, request.Where = vectors, request.Where.For(query)
	if request.IsRerank() {
		request.Candidates = request.Candidates[query : query+1]
	}
	return &request
}

// completeGroups takes the sorted hits of one query, and returns the hits of its best groups. The shards' best
// groups include the best groups overall. But a group may also have hits in a shard where it was not among the
// best, so the shards are asked again for these groups alone.
func (k *ranking) completeGroups(ctx context.Context, request *base.Request, hits []hit) (alone []hit, err error) {
	if !k.anyShardIsFull(request, hits) {
		return hits, nil
	}
	var values []json.RawMessage
	for _, group := range bestGroups(request, hits) {
		if _, value := group[0].metadata.Group(request.GroupBy); value != nil {
			values = append(values, value)
		} else {
			alone = append(alone, group[0])
		}
	}
	if values == nil {
		return alone, nil
	}
	grouped, err := k.hitsOfGroups(ctx, *request, values)
	// A write between the two rounds may have moved a document into a group.
	alone = slices.DeleteFunc(alone, func(a hit) bool { return slices.ContainsFunc(grouped, func(g hit) bool { return g.key == a.key }) })
	hits = append(grouped, alone...)
	k.sort(request, 0, hits)
	return hits, err
}

// hitsOfGroups returns each shard's best hits in the groups that have the given values.
func (k *ranking) hitsOfGroups(ctx context.Context, request base.Request, values []json.RawMessage) (_ []hit, err error) {
	field := request.GroupBy
	if strings.HasPrefix(field, "$") {
		field = `\` + field
	}
	inGroups := map[string]any{field: map[string]any{"$in": values}}
	if request.Where, err = metadata.FilterOf(map[string]any{"$and": []any{json.RawMessage(request.Where.String()), inGroups}}); err != nil {
		return nil, err
	}
	// The filter also matches a list that has one of the values. Such a document is a group of its own, and
	// may take the place of a wanted group.
	isAlone := func(h hit) bool { group, _ := h.metadata.Group(request.GroupBy); return group == "" }
	for request.TopK = len(values); ; request.TopK *= 2 {
		found, err := k.queryShards(ctx, &request)
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(found[0], isAlone) || !k.anyShardIsFull(&request, found[0]) {
			return slices.DeleteFunc(found[0], isAlone), nil
		}
	}
}

// anyShardIsFull reports whether a shard has returned as many groups as it may, and so may have left some out.
func (k *ranking) anyShardIsFull(request *base.Request, hits []hit) bool {
	byShard := make([][]hit, len(k.shards))
	for _, h := range hits {
		byShard[h.shard] = append(byShard[h.shard], h)
	}
	return slices.ContainsFunc(byShard, func(own []hit) bool { return len(bestGroups(request, own)) == request.Top() })
}
