package cache

import (
	"container/list"
	"math"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
)

// first reads version 0 of a store that has no later version.
var first = reader{tenant: new(tenant)}

// request looks ids up and admits the misses, as a read does. It returns the number of hits.
func request(c *directory, ids []int64, size func(id int64) int32) int {
	slots := make([]Slot, len(ids))
	hits := c.lookUp(first, ids, slots, true)
	var wanted []Wanted
	for i, id := range ids {
		if !slots[i].Pinned() {
			wanted = append(wanted, Wanted{ID: id, Size: size(id)})
		}
	}
	room := make([]Slot, len(wanted))
	c.reserve(first, wanted, room, OnMiss)
	c.release(room, true)
	c.release(slots, false)
	return hits
}

func span(from, to int64) (ids []int64) {
	for id := from; id < to; id++ {
		ids = append(ids, id)
	}
	return ids
}

func sixteen(int64) int32 { return 16 }

func TestTheHotSetSurvivesAScan(t *testing.T) {
	c, hot := newDirectory(1000*16, new(atomic.Uint64)), span(0, 800)
	c.resetBypass(false)
	request(c, hot, sixteen)
	request(c, hot, sixteen)
	for ids := range slices.Chunk(span(1000, 50_000), 50) {
		request(c, ids, sixteen)
	}
	if hits := request(c, hot, sixteen); hits != len(hot) {
		t.Errorf("%d of %d are left", hits, len(hot))
	}
}

func TestAPinnedRecordKeepsItsPlace(t *testing.T) {
	c, held, room := newDirectory(2*16, new(atomic.Uint64)), make([]Slot, 2), make([]Slot, 1)
	request(c, span(0, 2), sixteen)
	c.lookUp(first, span(0, 2), held, true)
	c.invalidate(0, []int64{1})
	if c.reserve(first, []Wanted{{ID: 7, Size: 16}}, room, Always); room[0].Pinned() {
		t.Fatal("took the place of a held record")
	}
	c.release(held[1:], false)
	if c.reserve(first, []Wanted{{ID: 7, Size: 16}}, room, IfRoom); room[0].Offset != held[1].Offset || !room[0].Pinned() {
		t.Fatalf("got %+v, want the place of %+v", room[0], held[1])
	}
}

func TestAReadInFlightCannotBringBackAChangedRecord(t *testing.T) {
	old := reader{tenant: new(tenant)}
	c, early, late := newDirectory(1024, new(atomic.Uint64)), make([]Slot, 1), make([]Slot, 1)
	c.reserve(old, []Wanted{{ID: 5, Size: 16}}, early, OnMiss)
	if c.lookUp(old, []int64{5}, late, true) != 0 {
		t.Error("found a record that is not written yet")
	}
	old.latest.Store(2)
	c.invalidate(0, []int64{5})
	c.release(early, true)
	c.reserve(old, []Wanted{{ID: 5, Size: 16}}, late, OnMiss)
	if late[0].Pinned() || c.counts(0) != (Stats{}) {
		t.Errorf("the cache has %+v", c.counts(0))
	}
}

func TestAnEarlierSnapshotDoesNotSeeALaterRecord(t *testing.T) {
	old := reader{tenant: new(tenant)}
	c, slots := newDirectory(1024, new(atomic.Uint64)), make([]Slot, 1)
	old.latest.Store(2)
	c.reserve(reader{old.tenant, 2}, []Wanted{{ID: 5, Size: 16}}, slots, OnMiss)
	c.release(slots, true)
	if early, late := c.lookUp(old, []int64{5}, slots, true), c.lookUp(reader{old.tenant, 2}, []int64{5}, slots, true); early != 0 || late != 1 {
		t.Errorf("%d hits at version 0 and %d at version 2", early, late)
	}
}

// zipfHitRates plays queries of 1,000 Zipf ids to a cache of a tenth of the documents' bytes, and
// to an LRU of the same size that loses none to gaps. It counts the second half.
func zipfHitRates(documents, queries int) (ours, lru float64) {
	r := rand.New(rand.NewPCG(1, 2))
	sizes, cumulative := make([]int32, documents), make([]float64, documents)
	var capacity int64
	for id := range sizes {
		sizes[id] = 256 + 64*int32(min(28*math.Exp(0.4*r.NormFloat64()), 180))
		cumulative[id] = cumulative[max(id-1, 0)] + 1/float64(id+1)
		capacity += int64(sizes[id])
	}
	c, order, places, room := newDirectory(capacity/10, new(atomic.Uint64)), list.New(), map[int64]*list.Element{}, capacity/10
	for query := range queries {
		ids, hits := make([]int64, 1000), 0
		for i := range ids {
			id, _ := slices.BinarySearch(cumulative, r.Float64()*cumulative[documents-1])
			if ids[i] = int64(id); places[ids[i]] != nil {
				hits++
			}
		}
		for _, id := range ids {
			if places[id] == nil {
				places[id], room = order.PushFront(id), room-int64(sizes[id])
			}
			for order.MoveToFront(places[id]); room < 0; {
				oldest := order.Remove(order.Back()).(int64)
				places[oldest], room = nil, room+int64(sizes[oldest])
			}
		}
		if own := request(c, ids, func(id int64) int32 { return sizes[id] }); query >= queries/2 {
			ours, lru = ours+float64(own), lru+float64(hits)
		}
	}
	return ours / float64(500*queries), lru / float64(500*queries)
}

func TestZipfHitsAtLeastAsOftenAsLRU(t *testing.T) {
	if ours, lru := zipfHitRates(50_000, 300); ours < lru {
		t.Errorf("hit rate %.3f, and LRU's is %.3f", ours, lru)
	}
}

func BenchmarkZipfHitRate(b *testing.B) {
	for b.Loop() {
		ours, lru := zipfHitRates(1_000_000, 3000)
		b.ReportMetric(100*ours, "%hits")
		b.ReportMetric(100*lru, "%LRU-hits")
	}
}
