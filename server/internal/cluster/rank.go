package cluster

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/internal/flat"
	"github.com/gdsembed/gdsembed/server/internal/check"
	"github.com/gdsembed/gdsembed/server/pb"
)

type hit struct {
	name   string
	score  float32
	scored bool
}

// gatherHits returns each query's hits from all the shards that answered.
func gatherHits(answers []*pb.Hits, queries int) ([][]hit, error) {
	all := make([][]hit, queries)
	for _, answer := range answers {
		if answer == nil {
			continue
		}
		names, next := flat.IDs{Numbers: answer.Ids.GetNumbers(), Names: answer.Ids.GetNames()}.Strings(), 0
		if len(answer.Lengths) != queries {
			return nil, fmt.Errorf("a shard answered %d of %d queries", len(answer.Lengths), queries)
		}
		for query, length := range answer.Lengths {
			for range length {
				all[query] = append(all[query], hit{names[next], answer.Scores[next], true})
				next++
			}
		}
	}
	return all, nil
}

// wireHits keeps each query's first hits, or all for a top of 0.
func (r *router) wireHits(all [][]hit, top int64, missing []int32) *pb.Hits {
	hits := &pb.Hits{MissingShards: missing}
	var names []string
	for _, list := range all {
		if top > 0 {
			list = list[:min(int64(len(list)), top)]
		}
		hits.Lengths = append(hits.Lengths, int32(len(list)))
		for _, h := range list {
			names, hits.Scores, hits.Scored = append(names, h.name), append(hits.Scores, h.score), append(hits.Scored, h.scored)
		}
	}
	if hits.Ids = r.definition.wire(names); !slices.Contains(hits.Scored, false) {
		hits.Scored = nil
	}
	return hits
}

func (r *router) Search(ctx context.Context, request *pb.SearchRequest) (*pb.Hits, error) {
	only, onlyErr := r.definition.names("only", request.Only)
	exclude, excludeErr := r.definition.names("exclude", request.Exclude)
	queries, top := check.Vectors(request.Queries, r.definition.Shape).Len(), cmp.Or(request.TopK, check.DefaultTop)
	if err := cmp.Or(onlyErr, excludeErr, check.SearchHits(request.TopK, queries)); err != nil {
		return nil, err
	}
	allowed, excluded, shards := r.spread(only), r.spread(exclude), r.everyShard()
	if request.Only != nil {
		shards = r.concerned(allowed)
	}
	if err := r.host.Reserve(ctx, check.IDBytes*top*int64(queries*len(shards))); err != nil {
		return nil, err
	}
	answers, missing, err := scatter(ctx, r, shards, request.AllowPartial, func(ctx context.Context, shard int) (*pb.Hits, error) {
		own := &pb.SearchRequest{Queries: request.Queries, TopK: request.TopK, ClsWeight: request.ClsWeight, Shortlist: request.Shortlist, Exact: request.Exact, After: request.After}
		if request.Only != nil {
			own.Only = allowed.ids(shard)
		}
		if request.Exclude != nil {
			own.Exclude = excluded.ids(shard)
		}
		return searchMethod.call(ctx, r, shard, own)
	})
	if err != nil {
		return nil, err
	}
	all, err := gatherHits(answers, queries)
	for _, list := range all {
		// Of two decimals, the shorter is the lower.
		slices.SortFunc(list, func(a, b hit) int {
			return cmp.Or(cmp.Compare(b.score, a.score), cmp.Compare(len(a.name), len(b.name)), strings.Compare(a.name, b.name))
		})
	}
	return r.wireHits(all, top, missing), err
}

func (r *router) Rerank(ctx context.Context, request *pb.RerankRequest) (*pb.Hits, error) {
	lists, missingEarly, err := r.candidates(ctx, request)
	if err != nil {
		return nil, err
	}
	var scored []string
	beyond, lengths := make([][]string, len(lists)), make([][]int32, r.Shard.Count)
	for query, list := range lists {
		if request.Depth > 0 && int64(len(list)) > request.Depth {
			list, beyond[query] = list[:request.Depth], list[request.Depth:]
		}
		scored = append(scored, list...)
		for shard, names := range r.spread(list).names {
			lengths[shard] = append(lengths[shard], int32(len(names)))
		}
	}
	s := r.spread(scored)
	answers, missing, err := scatter(ctx, r, r.concerned(s), request.AllowPartial, func(ctx context.Context, shard int) (*pb.Hits, error) {
		return rerankMethod.call(ctx, r, shard, &pb.RerankRequest{
			Queries: request.Queries, TopK: request.TopK, ClsWeight: request.ClsWeight, Shortlist: request.Shortlist,
			SkipMissing: request.SkipMissing, Candidates: s.ids(shard), Lengths: lengths[shard], After: request.After,
		})
	})
	if err != nil {
		return nil, err
	}
	all, err := gatherHits(answers, len(lists))
	for query := range all {
		all[query] = inCandidateOrder(all[query], lists[query], beyond[query])
	}
	missing = slices.Compact(slices.Sorted(slices.Values(append(missing, missingEarly...))))
	return r.wireHits(all, request.TopK, missing), err
}

// candidates returns each query's distinct candidates. A depth counts only those that exist, so with one
// it asks the shards first.
func (r *router) candidates(ctx context.Context, request *pb.RerankRequest) (lists [][]string, missing []int32, err error) {
	names, namesErr := r.definition.names("candidates", request.Candidates)
	lengths := check.CandidateLengths(request, check.Vectors(request.Queries, r.definition.Shape).Len())
	err = cmp.Or(namesErr, check.Within("depth", request.Depth, 0, math.MaxInt64), check.Within("the number of lengths", int64(len(lengths)), 0, check.MaxQueries))
	if err != nil {
		return nil, nil, err
	}
	if lists, err = flat.Split(names, lengths, "candidates"); err != nil {
		return nil, nil, err
	}
	if err := r.host.Reserve(ctx, check.IDBytes*int64(len(names))); err != nil {
		return nil, nil, err
	}
	absent := map[string]bool{}
	if request.Depth > 0 {
		s := r.spread(names)
		var present []bool
		if present, missing, err = r.present(ctx, s, request.After, request.AllowPartial); err != nil {
			return nil, nil, err
		}
		for i, name := range names {
			absent[name] = !present[i]
			if !present[i] && name != flat.Filler && !request.SkipMissing && !slices.Contains(missing, int32(s.shardOf[i])) {
				return nil, nil, check.UnknownCandidate(&gds.DocumentError{ID: -1, Name: name, Err: gds.ErrNotFound})
			}
		}
	}
	for query, list := range lists {
		seen := make(map[string]bool, len(list))
		lists[query] = slices.DeleteFunc(list, func(name string) bool {
			again := seen[name]
			seen[name] = true
			return again || absent[name]
		})
	}
	return lists, missing, nil
}

// inCandidateOrder sorts hits as Rerank does, and adds the candidates beyond the depth as it does.
func inCandidateOrder(hits []hit, candidates, beyond []string) []hit {
	position := make(map[string]int, len(candidates))
	for i, name := range candidates {
		position[name] = i
	}
	slices.SortFunc(hits, func(a, b hit) int {
		if a.score != b.score {
			return cmp.Compare(b.score, a.score)
		}
		return cmp.Compare(position[a.name], position[b.name])
	})
	var score float32
	if len(hits) > 0 {
		score = hits[len(hits)-1].score
	}
	for _, name := range beyond {
		score = min(score-1, math.Nextafter32(score, -math.MaxFloat32))
		hits = append(hits, hit{name, score, false})
	}
	return hits
}
