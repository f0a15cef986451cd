package gds

import (
	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"github.com/gdsembed/gdsembed/gds/internal/ranking"
	"github.com/gdsembed/gdsembed/internal/view"
)

// IDSet is the documents that any of its fields has. Those that the store lacks do no harm. The engine
// only reads it, so calls may share one.
type IDSet struct {
	IDs []int64
	// Names are string ids. They are resolved in the commit that is searched.
	Names []string
	// Bitmap suits a large set, since it costs nothing to pass again.
	Bitmap *roaring64.Bitmap
}

// bitmap returns a set's ids, or nil for no set.
func (r *request) bitmap(set *IDSet) (*roaring64.Bitmap, error) {
	switch {
	case set == nil:
		return nil, nil
	case len(set.IDs)+len(set.Names) == 0 && set.Bitmap != nil:
		return set.Bitmap, nil
	}
	if err := checkCount(set.IDs); err != nil {
		return nil, err
	}
	named, err := r.resolve(set.Names, func(string) bool { return true })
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
