package radix

import (
	"cmp"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestSortEqualsAStableSort(t *testing.T) {
	var s Sorter
	rapid.Check(t, func(t *rapid.T) {
		mask := rapid.Uint64().Draw(t, "mask")
		keys := rapid.SliceOf(rapid.Uint64()).Draw(t, "keys")
		for range rapid.SampledFrom([]int{0, 0, 300, 3000}).Draw(t, "more") { // longer lists get wider digits
			keys = append(keys, mask*uint64(len(keys))*0x9e3779b97f4a7c15)
		}
		s.Reset(len(keys))
		for i, key := range keys {
			s.Add(key&mask, i)
		}
		want := slices.Clone(s.Items)
		slices.SortStableFunc(want, func(a, b Item) int { return cmp.Compare(a.Key, b.Key) })
		if got := s.Sort(); !slices.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}
