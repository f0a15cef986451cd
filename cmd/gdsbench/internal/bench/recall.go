package bench

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/gdsembed/gdsembed/cmd/gdsbench/internal/export"
	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/index"
)

// standIns is the most stored documents that serve as queries, each of which needs an exact scan.
const standIns = 64

// Truths keeps exact results between the runs of a sweep, since each takes a scan of the whole store.
type Truths map[string][][]gds.Hit

// searches returns the distinct requests of a search workload. Without queries of its own it makes
// them of documents that are spread over the store, and keeps each from finding itself.
func (w *Workload) searches(store *index.Store, all *population) (requests []request, err error) {
	for _, query := range w.Given {
		requests = append(requests, request{query: query, itself: -1})
	}
	count := min(int64(standIns), all.size)
	for i := int64(0); i < count && len(w.Given) == 0; i++ {
		doc, err := store.Get(all.at(i * all.size / count))
		if err != nil {
			return nil, err
		}
		queries, err := gds.QueriesOf(export.VectorsOf(doc, store.Info().Shape))
		if err != nil {
			return nil, err
		}
		query := queries[0]
		query.BOW = query.BOW[:min(len(query.BOW), w.QueryTokens)]
		requests = append(requests, request{query: query, itself: doc.ID})
	}
	return requests, nil
}

func (r *runner) searchOptions(q request) gds.SearchOptions {
	options := r.SearchOptions
	if q.itself >= 0 {
		options.Except = &gds.IDSet{IDs: []int64{q.itself}, Names: cmp.Or(r.Except, &gds.IDSet{}).Names}
	}
	return options
}

// recall returns the share of the exact top hits that the distinct requests find. A hit that ties with
// the last exact hit counts as found.
func (r *runner) recall(ctx context.Context, dir string, requests []request) (float64, error) {
	truths, err := r.truths(ctx, dir, requests)
	if err != nil {
		return 0, fmt.Errorf("finding the exact hits: %w", err)
	}
	var found, wanted int
	for i, q := range requests {
		_, hits, _, err := r.one(ctx, q)
		if err != nil {
			return 0, err
		}
		truth := slices.DeleteFunc(slices.Clone(truths[i]), func(hit gds.Hit) bool { return hit.ID == q.itself })
		truth = truth[:min(len(truth), r.TopK)]
		wanted += len(truth)
		for _, hit := range hits {
			if hit.Score >= truth[len(truth)-1].Score {
				found++
			}
		}
	}
	return 1 - float64(wanted-found)/float64(max(wanted, 1)), nil
}

func (r *runner) truths(ctx context.Context, dir string, requests []request) (truths [][]gds.Hit, err error) {
	var queries []gds.Query
	var lists [][]int64
	for _, q := range requests {
		queries, lists = append(queries, q.query), append(lists, q.ids)
	}
	exact := r.SearchOptions
	exact.Shortlist, exact.Recall = 0, 0
	if r.Op != Search {
		return r.engine.RerankBatch(ctx, queries, lists, exact)
	}
	if r.Truths[dir] == nil {
		exact.Exact, exact.TopK = true, r.TopK+1 // one more, since a query may find its own document
		r.Truths[dir], err = r.engine.SearchBatch(ctx, queries, exact)
	}
	return r.Truths[dir], err
}
