package shortlist

import "github.com/RoaringBitmap/roaring/v2/roaring64"

// Filter says which documents may be found. A nil set rules nothing out.
type Filter struct{ Only, Except *roaring64.Bitmap }

// Allows reports whether a document may be found.
func (f Filter) Allows(id int64) bool {
	return (f.Only == nil || f.Only.Contains(uint64(id))) && (f.Except == nil || !f.Except.Contains(uint64(id)))
}

// AtMost bounds the number that it allows, among so many documents.
func (f Filter) AtMost(documents int64) int64 {
	if f.Only == nil {
		return documents
	}
	return int64(min(f.Only.GetCardinality(), uint64(documents)))
}

// Few returns the allowed ids in ascending order, if Only has no more than so many.
func (f Filter) Few(most int) (ids []int64, few bool) {
	if f.Only == nil || f.Only.GetCardinality() > uint64(most) {
		return nil, false
	}
	for _, id := range f.Only.ToArray() {
		if int64(id) >= 0 && f.Allows(int64(id)) {
			ids = append(ids, int64(id))
		}
	}
	return ids, true
}
