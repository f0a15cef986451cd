package cluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/collector"
)

// Query searches or re-ranks in every shard concerned, and merges the hits.
func (r *Router) Query(ctx context.Context, request *base.Request) (*base.Result, error) {
	if err := request.Check(r.Schema().Shape); err != nil {
		return nil, err
	}
	if request.Where != nil || request.MinScore != nil || request.GroupBy != "" || request.Metadata.Wanted() {
		return nil, errNoMetadataYet
	}
	if request.IsRerank() {
		return r.rerank(ctx, request)
	}
	return r.search(ctx, request)
}

func (r *Router) search(ctx context.Context, request *base.Request) (*base.Result, error) {
	var only, except spread
	shards := r.shards
	if request.Only != nil {
		only = r.spread(request.Only.Keys())
		shards = r.concerned(only)
	}
	if request.Except != nil {
		except = r.spread(request.Except.Keys())
	}
	found, result, err := r.queryShards(ctx, request, shards, func(shard int, part *base.Request) {
		if part.Only != nil {
			part.Only = only.keys[shard].Set()
		}
		if part.Except != nil {
			part.Except = except.keys[shard].Set()
		}
	})
	for _, hits := range found {
		slices.SortFunc(hits, func(a, b hit) int { return a.key.Compare(b.key) })
		addBest(result, hits, nil, request.Top())
	}
	return result, err
}

func (r *Router) rerank(ctx context.Context, request *base.Request) (*base.Result, error) {
	lists, missing, err := r.distinctCandidates(ctx, request)
	if err != nil {
		return nil, err
	}
	depth, scored := cmp.Or(request.Depth, base.MaxIDs), make([]spread, len(lists))
	for query, list := range lists {
		scored[query] = r.spread(keysOf(list[:min(depth, len(list))]))
	}
	found, result, err := r.queryShards(ctx, request, r.concerned(scored...), func(shard int, part *base.Request) {
		part.Depth, part.Candidates = 0, make([]base.Keys, len(scored))
		for query := range scored {
			part.Candidates[query] = scored[query].keys[shard]
		}
	})
	if err != nil {
		return nil, err
	}
	for query, hits := range found {
		list, position := lists[query], make(map[base.Key]int, len(lists[query]))
		for i, key := range list {
			position[key] = i
		}
		slices.SortFunc(hits, func(a, b hit) int { return position[a.key] - position[b.key] })
		addBest(result, hits, list[min(depth, len(list)):], request.Top())
	}
	result.MissingShards = slices.Compact(slices.Sorted(slices.Values(append(result.MissingShards, missing...))))
	return result, nil
}

// distinctCandidates returns each query's candidates without repeats. A depth counts only the candidates
// that exist, so with a depth it asks the shards first, and leaves out the others.
func (r *Router) distinctCandidates(ctx context.Context, request *base.Request) (lists [][]base.Key, missing []int32, err error) {
	for _, given := range request.Candidates {
		var list []base.Key
		seen := make(map[base.Key]bool, given.Len())
		for i := range given.Len() {
			if key := r.canonical(given.At(i)); !seen[key] {
				list, seen[key] = append(list, key), true
			}
		}
		lists = append(lists, list)
	}
	if request.Depth == 0 {
		return lists, nil, nil
	}
	all := slices.Concat(lists...)
	s := r.spread(keysOf(all))
	lengths, missing, err := r.lengths(ctx, s, request.After, request.AllowPartial)
	absent := map[base.Key]bool{}
	for i, length := range lengths {
		if length < 0 && !all[i].IsFiller() && !request.SkipMissing && !slices.Contains(missing, int32(s.shardOf[i])) {
			return nil, nil, base.NotFound(all[i])
		}
		absent[all[i]] = length < 0
	}
	for query := range lists {
		lists[query] = slices.DeleteFunc(lists[query], func(key base.Key) bool { return absent[key] })
	}
	return lists, missing, err
}

func keysOf(list []base.Key) (keys base.Keys) {
	for _, key := range list {
		keys.Append(key)
	}
	return keys
}

type hit struct {
	key   base.Key
	score float32
}

// queryShards sends each shard a copy of a request, which narrow limits to that shard's keys. It returns each
// query's hits from all of the shards, and a result that has no hits yet.
func (r *Router) queryShards(ctx context.Context, request *base.Request, shards []*shardClient, narrow func(shard int, part *base.Request)) ([][]hit, *base.Result, error) {
	answers, missing, err := scatter(ctx, r, shards, request.AllowPartial, func(ctx context.Context, s *shardClient) (*base.Result, error) {
		part := *request
		narrow(s.number, &part)
		return s.Query(ctx, &part)
	})
	if err != nil {
		return nil, nil, err
	}
	found := make([][]hit, request.Queries.Len())
	for _, answer := range answers {
		if answer == nil {
			continue
		}
		if len(answer.Counts) != len(found) {
			return nil, nil, fmt.Errorf("a shard answered %d of %d queries", len(answer.Counts), len(found))
		}
		next := 0
		for query, count := range answer.Counts {
			for range count {
				found[query] = append(found[query], hit{answer.Keys.At(next), answer.Scores[next]})
				next++
			}
		}
	}
	return found, &base.Result{MissingShards: missing}, nil
}

// addBest adds one query's hits to a result, up to top of them: first the best of hits, where the earlier of
// two equal scores wins, and then the candidates that were not scored.
func addBest(result *base.Result, hits []hit, unscored []base.Key, top int) {
	best := collector.New(min(top, len(hits)))
	for i, h := range hits {
		best.Add(h.score, int64(i))
	}
	var score float32
	entries := best.Sorted()
	for _, entry := range entries {
		score = entry.Score
		result.Add(hits[entry.Tie].key, score, true)
	}
	unscored = unscored[:min(len(unscored), top-len(entries))]
	for _, key := range unscored {
		score = base.ScoreBelow(score)
		result.Add(key, score, false)
	}
	result.Counts = append(result.Counts, int32(len(entries)+len(unscored)))
}
