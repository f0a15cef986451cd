package cluster

import (
	"context"
	"testing"

	"github.com/gdsembed/gdsembed/internal/base"
)

func TestAClusterFiltersAndGroupsAsOneStoreDoes(t *testing.T) {
	w := newTwins(t)
	// The stages' counts are left out, since a cluster may take more rounds than one store.
	hitsAlone := func(c base.Collection, ctx context.Context, request *base.Request) (*base.Result, error) {
		result, err := c.Query(ctx, request)
		if err == nil {
			result.ByCentroids, result.ByResiduals, result.ByRecords = nil, nil, nil
		}
		return result, err
	}
	for version := range int64(120) {
		request := &base.Request{Queries: vectors(version, -1, -2), After: w.after, Options: base.Options{
			TopK:     1 + w.IntN(5),
			Where:    []*base.Filter{nil, w.filter(`{"n": {"$lt": %d}}`), w.filter(`[{"n": {"$gt": %d}}, null]`)}[w.IntN(3)],
			MinScore: []*float32{nil, nil, new(w.Float32() * 4)}[w.IntN(3)],
			Metadata: []*base.Fields{nil, {All: true}, {Names: []string{"n"}}}[w.IntN(3)],
		}}
		if w.IntN(4) > 0 {
			request.GroupBy, request.GroupSize = "$file", w.IntN(4)
		}
		if w.IntN(2) > 0 {
			request.Candidates, request.SkipMissing = []base.Keys{keys(w.ids(60)...), keys(w.ids(9)...)}, true
			request.Depth, request.TopK = w.IntN(2)*w.IntN(30), w.IntN(6)
		}
		sameAnswer(w.testCluster, w.router(), w.single, hitsAlone, request)
	}
}
