package extent

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestRangesNeverOverlapAndAllComeBack(t *testing.T) {
	type held struct {
		handle     Handle
		start, end int64
	}
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.Int64Range(1, 1<<40).Draw(t, "size")
		a := New(size)
		var live []held
		t.Repeat(map[string]func(*rapid.T){
			"alloc": func(t *rapid.T) {
				want, promised := rapid.Int64Range(1, size).Draw(t, "want"), a.Available()
				h, start, ok := a.Alloc(want)
				if !ok {
					if want <= promised {
						t.Fatalf("%d refused with %d available", want, promised)
					}
					return
				}
				if start+want > size || slices.ContainsFunc(live, func(o held) bool { return start < o.end && o.start < start+want }) {
					t.Fatalf("%d bytes at %d collide with %v", want, start, live)
				}
				live = append(live, held{h, start, start + want})
			},
			"free": func(t *rapid.T) {
				if len(live) > 0 {
					i := rapid.IntRange(0, len(live)-1).Draw(t, "which")
					a.Free(live[i].handle)
					live = slices.Delete(live, i, i+1)
				}
			},
		})
		for _, h := range live {
			a.Free(h.handle)
		}
		if a.Available() != size {
			t.Fatalf("%d of %d came back in one piece", a.Available(), size)
		}
	})
}
