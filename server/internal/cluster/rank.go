package cluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/gdsembed/gdsembed/internal/base"
)

type hit struct {
	key      base.Key
	score    float32
	scored   bool
	metadata base.Metadata
	shard    int
}

// ranking is the work on one request, which may take several rounds of calls to the shards.
type ranking struct {
	*Router
	result base.Result
	// first is the number of the query that the current round begins with.
	first int
}

// Query searches or re-ranks in every shard concerned, and merges the hits.
func (r *Router) Query(ctx context.Context, given *base.Request) (*base.Result, error) {
	if err := given.Check(r.Schema().Shape); err != nil {
		return nil, err
	}
	k, request := &ranking{Router: r}, *given
	request.Metadata = withGroupField(given)
	unscored, err := k.cutAtDepth(ctx, &request)
	if err != nil {
		return nil, err
	}
	if given.Depth > 0 && given.GroupBy != "" && given.Shortlist == 0 {
		// The scores of unscored hits count down from the lowest score, so the router needs every score.
		request.TopK, request.GroupBy, request.GroupSize = 0, "", 0
	}
	found, err := k.queryShards(ctx, &request)
	if err != nil {
		return nil, err
	}
	for query, vectors := range request.Queries.Items() {
		hits := found[query]
		k.sort(&request, query, hits)
		if request.GroupSize > 1 {
			k.first = query
			if hits, err = k.completeGroups(ctx, oneQuery(request, query, vectors), hits); err != nil {
				return nil, err
			}
		}
		if request.MinScore == nil {
			hits = withUnscored(hits, unscored[query])
		}
		k.add(slices.Concat(bestGroups(given, hits)...), given.Metadata.Wanted())
	}
	selection := given.Metadata.Selection() // without the field of the groups
	for i, object := range k.result.Metadata {
		k.result.Metadata[i] = selection.Of(object)
	}
	k.result.MissingShards = slices.Compact(slices.Sorted(slices.Values(k.result.MissingShards)))
	return &k.result, nil
}

// cutAtDepth leaves a re-rank with only the candidates to score, and returns each query's other
// candidates. A depth counts only the candidates that exist and match the filter. A first round with depth 1
// finds those candidates.
func (k *ranking) cutAtDepth(ctx context.Context, request *base.Request) (unscored [][]hit, err error) {
	depth := request.Depth
	request.Depth = 0
	if depth == 0 {
		return make([][]hit, request.Queries.Len()), nil
	}
	probe := *request
	probe.Depth, probe.TopK, probe.Shortlist, probe.MinScore, probe.GroupBy, probe.GroupSize = 1, 0, 0, nil, "", 0
	unscored, err = k.queryShards(ctx, &probe)
	request.Candidates = make([]base.Keys, len(unscored))
	for query, hits := range unscored {
		for i := range hits {
			hits[i].score, hits[i].scored = 0, false
		}
		k.sort(&probe, query, hits)
		scored := min(depth, len(hits))
		for _, h := range hits[:scored] {
			request.Candidates[query].Append(h.key)
		}
		unscored[query] = hits[scored:]
	}
	return unscored, err
}

// narrowing returns the shards that a request concerns, and a function that limits a copy of the request to
// one shard's keys.
func (r *Router) narrowing(request *base.Request) ([]*shardClient, func(shard int, part *base.Request)) {
	if request.IsRerank() {
		lists := make([]spread, len(request.Candidates))
		for query, candidates := range request.Candidates {
			lists[query] = r.spread(candidates)
		}
		return r.concerned(lists...), func(shard int, part *base.Request) {
			part.Candidates = make([]base.Keys, len(lists))
			for query := range lists {
				part.Candidates[query] = lists[query].keys[shard]
			}
		}
	}
	var only, except spread
	shards := r.shards
	if request.Only != nil {
		only = r.spread(request.Only.Keys())
		shards = r.concerned(only)
	}
	if request.Except != nil {
		except = r.spread(request.Except.Keys())
	}
	return shards, func(shard int, part *base.Request) {
		if part.Only != nil {
			part.Only = only.keys[shard].Set()
		}
		if part.Except != nil {
			part.Except = except.keys[shard].Set()
		}
	}
}

// queryShards returns each query's hits from all of the shards, in no order.
func (k *ranking) queryShards(ctx context.Context, request *base.Request) ([][]hit, error) {
	shards, narrow := k.narrowing(request)
	answers, missing, err := scatter(ctx, k.Router, shards, request.AllowPartial, func(ctx context.Context, s *shardClient) (*base.Result, error) {
		part := *request
		narrow(s.number, &part)
		return s.Query(ctx, &part)
	})
	if err != nil {
		return nil, err
	}
	k.result.MissingShards = append(k.result.MissingShards, missing...)
	found := make([][]hit, request.Queries.Len())
	for shard, answer := range answers {
		if answer == nil {
			continue
		}
		if len(answer.Counts) != len(found) {
			return nil, fmt.Errorf("a shard answered %d of %d queries", len(answer.Counts), len(found))
		}
		k.result.ByCentroids, k.result.ByResiduals = k.sum(k.result.ByCentroids, answer.ByCentroids), k.sum(k.result.ByResiduals, answer.ByResiduals)
		k.result.ByRecords = k.sum(k.result.ByRecords, answer.ByRecords)
		next := 0
		for query, count := range answer.Counts {
			for range count {
				h := hit{key: answer.Keys.At(next), score: answer.Scores[next], scored: true, shard: shard}
				if next < len(answer.Metadata) {
					h.metadata = answer.Metadata[next]
				}
				found[query] = append(found[query], h)
				next++
			}
		}
	}
	return found, nil
}

// sum adds a shard's count for each query to the counts so far.
func (k *ranking) sum(total, counts []int64) []int64 {
	for query, count := range counts {
		for len(total) <= k.first+query {
			total = append(total, 0)
		}
		total[k.first+query] += count
	}
	return total
}

// sort puts one query's hits in order. Among equal scores, a re-rank keeps the order of its candidates, and
// a search takes the lower key first.
func (r *Router) sort(request *base.Request, query int, hits []hit) {
	position := map[base.Key]int{}
	if request.IsRerank() {
		candidates := request.Candidates[query]
		for i := candidates.Len() - 1; i >= 0; i-- { // backwards, so that a repeated key keeps its first position
			position[r.canonical(candidates.At(i))] = i
		}
	}
	slices.SortFunc(hits, func(a, b hit) int {
		if a.score != b.score {
			return cmp.Compare(b.score, a.score)
		}
		return cmp.Or(position[a.key]-position[b.key], a.key.Compare(b.key))
	})
}

// withUnscored appends the candidates beyond a depth to sorted hits, with scores that keep their order.
func withUnscored(hits, unscored []hit) []hit {
	for _, h := range unscored {
		if len(hits) > 0 {
			h.score = hits[len(hits)-1].score
		}
		h.score = base.ScoreBelow(h.score)
		hits = append(hits, h)
	}
	return hits
}

// add appends one query's hits to the result.
func (k *ranking) add(hits []hit, withMetadata bool) {
	for _, h := range hits {
		k.result.Add(h.key, h.score, h.scored)
		if withMetadata {
			k.result.Metadata = append(k.result.Metadata, h.metadata)
		}
	}
	k.result.Counts = append(k.result.Counts, int32(len(hits)))
}
