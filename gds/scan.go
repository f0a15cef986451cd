package gds

import (
	"cmp"
	"slices"
	"sync"

	"github.com/gdsembed/gdsembed/gds/internal/ranking"
	"github.com/gdsembed/gdsembed/gds/internal/shortlist"
	"github.com/gdsembed/gdsembed/internal/score"
)

// leaders are the best hits so far of one query.
type leaders struct {
	hits  []Hit
	last  Hit // the worst that is kept, once there are enough
	count int
}

// bestFirst orders hits as Rerank does candidates that are given in ascending order.
func bestFirst(a, b Hit) int { return cmp.Or(cmp.Compare(b.Score, a.Score), cmp.Compare(a.ID, b.ID)) }

func (l *leaders) add(hit Hit) {
	if l.last.Scored && bestFirst(hit, l.last) > 0 {
		return
	}
	l.hits = append(l.hits, hit)
	if len(l.hits) >= 2*l.count {
		l.sorted()
	}
}

func (l *leaders) sorted() []Hit {
	slices.SortFunc(l.hits, bestFirst)
	if len(l.hits) >= l.count {
		l.hits, l.last = l.hits[:l.count], l.hits[l.count-1]
	}
	return l.hits
}

// scan scores the whole store once. For each CLS weight, it returns each query's top hits.
func (r *request) scan(queries []score.Query, clsWeights []float32, top int, filter shortlist.Filter, progress func(documents int)) ([][][]Hit, error) {
	var leadersMu sync.Mutex
	best := slices.Repeat([]leaders{{count: top, hits: []Hit{}}}, len(clsWeights)*len(queries))
	err := r.Scan(queries, filter.Allows, func(pairs []score.Pair, ids []int64) {
		leadersMu.Lock()
		defer leadersMu.Unlock()
		for w, weight := range clsWeights {
			for i := range pairs {
				pair := &pairs[i]
				best[w*len(queries)+int(pair.Query)].add(Hit{ids[pair.Tag], ranking.Combine(weight, pair.Dot, pair.MaxSim), true})
			}
		}
	}, progress)
	if err != nil {
		return nil, err
	}
	hits := make([][][]Hit, len(clsWeights))
	for i := range best {
		hits[i/len(queries)] = append(hits[i/len(queries)], best[i].sorted())
	}
	return hits, nil
}
