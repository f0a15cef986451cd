package search

import (
	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"github.com/gdsembed/gdsembed/gds/internal/ranking"
	"github.com/gdsembed/gdsembed/gds/internal/shortlist"
	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/view"
)

func (r Searcher) filter(options *base.Options) (filter shortlist.Filter, err error) {
	if filter.Only, err = r.bitmap(options.Only); err == nil {
		filter.Except, err = r.bitmap(options.Except)
	}
	return filter, err
}

// bitmap returns a set's ids, or nil for no set.
func (r Searcher) bitmap(set *base.IDSet) (*roaring64.Bitmap, error) {
	switch {
	case set == nil:
		return nil, nil
	case len(set.IDs)+len(set.Names) == 0 && set.Bitmap != nil:
		return set.Bitmap, nil
	}
	named, err := r.Snapshot.Resolve(r.Ctx, set.Names)
	if err != nil {
		return nil, err
	}
	ids := roaring64.New()
	for _, list := range [][]int64{set.IDs, named} {
		// Adding in any other order would move a sparse bitmap's parts again and again.
		sorted, err := ranking.Distinct(r.Ctx, list)
		if err != nil {
			return nil, err
		}
		ids.AddMany(view.As[uint64](view.Bytes(sorted)))
	}
	if set.Bitmap != nil {
		ids.Or(set.Bitmap)
	}
	return ids, nil
}
