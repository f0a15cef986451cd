package cache

import (
	"math/rand/v2"
	"testing"
)

func TestTableAgreesWithAMap(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 4))
	for _, among := range []int64{40, 3000} {
		got, want := newTable(), map[int64]int32{}
		for step := range int32(100_000) {
			id := r.Int64N(among) << 20 * 7919
			if got.get(key{id: id}) != want[id] || got.count != len(want) {
				t.Fatalf("step %d: id %d has entry %d, want %d", step, id, got.get(key{id: id}), want[id])
			}
			if want[id] != 0 {
				got.remove(key{id: id})
				delete(want, id)
			} else {
				got.add(key{id: id}, step+1)
				want[id] = step + 1
			}
		}
	}
}
