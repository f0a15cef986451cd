// Package refine applies a request's Where, MinScore and GroupBy around a plain search or re-rank. All
// three read the snapshot that is being ranked, so a hit always matches in the commit that it comes from.
package refine

import (
	"cmp"
	"context"
	"slices"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/collector"
	"github.com/gdsembed/gdsembed/internal/store/catalog"
)

// Needed reports whether the options need a Refiner.
func Needed(o *base.Options) bool { return o.Where != nil || o.MinScore != nil || o.GroupBy != "" }

// Refiner serves one request, on one goroutine. Numbers in its input and results are the store's own.
type Refiner struct {
	ctx     context.Context
	catalog *catalog.Catalog
	options *base.Options
	top     int             // hits, or with GroupBy, groups
	groups  *catalog.Groups // nil without GroupBy
	// dropUnknown makes a filter drop the candidates that the store lacks.
	dropUnknown bool
}

// New returns a refiner for options that have been checked.
func New(ctx context.Context, c *catalog.Catalog, options *base.Options, top int) *Refiner {
	r := &Refiner{ctx: ctx, catalog: c, options: options, top: top}
	if options.GroupBy != "" {
		r.groups = c.Groups(options.GroupBy)
	}
	return r
}

func (r *Refiner) groupSize() int { return max(r.options.GroupSize, 1) }

// hit is a ranked document, whose Tie is its number.
type hit struct {
	collector.Entry
	name   string // empty unless the result has names
	scored bool
	// These are set only with GroupBy.
	ordinal int
	group   int64
}

// split returns each query's hits that reach MinScore.
func (r *Refiner) split(result *base.Result) ([][]hit, error) {
	lists, first := make([][]hit, len(result.Counts)), 0
	for query, count := range result.Counts {
		for i := first; i < first+int(count); i++ {
			h := hit{Entry: collector.Entry{Score: result.Scores[i], Tie: result.Keys.Numbers[i]}, scored: result.Scored[i]}
			if least := r.options.MinScore; least != nil && (h.Score < *least || !h.scored) {
				break
			}
			if result.Keys.Names != nil {
				h.name = result.Keys.Names[i]
			}
			if err := r.findGroup(&h); err != nil {
				return nil, err
			}
			lists[query] = append(lists[query], h)
		}
		first += int(count)
	}
	return lists, nil
}

func (r *Refiner) findGroup(h *hit) (err error) {
	if r.groups == nil {
		return nil
	}
	if h.ordinal, err = r.catalog.Ordinal(h.Tie); err != nil {
		return err
	}
	if h.ordinal < 0 { // only a batch that was read earlier can have such a document
		return base.NotFound(base.Number(h.Tie))
	}
	h.group, err = r.groups.Of(h.ordinal)
	return cmp.Or(err, context.Cause(r.ctx))
}

// bestGroups takes hits, best first, and returns the best groups with their best hits.
func (r *Refiner) bestGroups(hits []hit) (groups [][]hit) {
	position := map[int64]int{}
	for _, h := range hits {
		i, known := position[h.group]
		switch {
		case known && len(groups[i]) < r.groupSize():
			groups[i] = append(groups[i], h)
		case !known && len(groups) < r.top:
			position[h.group], groups = len(groups), append(groups, []hit{h})
		}
	}
	return groups
}

// add appends one query's hits to a result. The hits come best first.
func (r *Refiner) add(result *base.Result, hits []hit) {
	if r.groups != nil {
		hits = slices.Concat(r.bestGroups(hits)...)
	}
	result.Counts = append(result.Counts, int32(len(hits)))
	for _, h := range hits {
		result.Keys.Numbers = append(result.Keys.Numbers, h.Tie)
		result.Scores, result.Scored = append(result.Scores, h.Score), append(result.Scored, h.scored)
		if h.name != "" {
			result.Keys.Names = append(result.Keys.Names, h.name)
		}
	}
}
