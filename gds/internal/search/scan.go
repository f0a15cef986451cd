package search

import (
	"sync"

	"github.com/gdsembed/gdsembed/gds/internal/ranking"
	"github.com/gdsembed/gdsembed/gds/internal/shortlist"
	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/collector"
	"github.com/gdsembed/gdsembed/internal/score"
)

func (r Searcher) searchExactly(job *Job, filter shortlist.Filter) (*base.Result, error) {
	result := new(base.Result)
	if len(job.Queries) == 0 {
		return result, nil
	}
	hits, err := r.scan(job.Queries, []float32{job.CLSWeight}, job.Top, filter, func(int) {})
	if err != nil {
		return nil, err
	}
	for _, list := range hits[0] {
		result.Counts = append(result.Counts, int32(len(list)))
		for _, hit := range list {
			result.Add(base.Number(hit.Tie), hit.Score, true)
		}
	}
	return result, nil
}

// scan scores the whole store once. For each CLS weight, it returns each query's top hits, whose Tie is the id.
func (r Searcher) scan(queries []score.Query, clsWeights []float32, top int, filter shortlist.Filter, progress func(documents int)) ([][][]collector.Entry, error) {
	var bestMu sync.Mutex
	best := make([]collector.Best, len(clsWeights)*len(queries))
	for i := range best {
		best[i].Reset(top)
	}
	err := r.Scan(queries, filter.Allows, func(pairs []score.Pair, ids []int64) {
		bestMu.Lock()
		defer bestMu.Unlock()
		for w, weight := range clsWeights {
			for i := range pairs {
				pair := &pairs[i]
				best[w*len(queries)+int(pair.Query)].Add(ranking.Combine(weight, pair.Dot, pair.MaxSim), ids[pair.Tag])
			}
		}
	}, progress)
	if err != nil {
		return nil, err
	}
	hits := make([][][]collector.Entry, len(clsWeights))
	for i := range best {
		hits[i/len(queries)] = append(hits[i/len(queries)], best[i].Sorted())
	}
	return hits, nil
}
