package scheduler

import (
	"fmt"

	"github.com/dustin/go-humanize"
	"github.com/gdsembed/gdsembed/internal/invalid"
)

const (
	batchReads = 128
	batchBytes = 2 << 20 // a single larger record is a batch by itself
	// backgroundBatches is the most background batches in flight. They have half the usual size, so they
	// keep the disk busy but delay a foreground read by one batch at most.
	backgroundBatches = 2
)

// limits bound one batch. Its first read may exceed them.
type limits struct {
	reads int
	bytes int64 // read from the disk
	room  int64 // in the arena, which is more where reads must start on pages of their own
}

// take returns the next batch to read, or nil. With block it returns nil only when stopping.
func (s *Scheduler) take(block bool) *batch {
	s.stateMu.Lock()
	defer s.stateMu.Unlock()
	for !s.stopping {
		b, progressed := s.turn()
		switch {
		case b != nil:
			s.wake()
			return b
		case progressed:
		case block:
			s.work.Wait()
		default:
			return nil
		}
	}
	return nil
}

// turn gives a turn to the first waiting request that does not have its share of the disk or the arena
// already. If a request holds no slot and must wait for room, no other request overtakes it. So small
// records cannot starve a large record.
func (s *Scheduler) turn() (b *batch, progressed bool) {
	waiting, limit := &s.waiting[foreground], limits{reads: min(batchReads, s.config.Depth), bytes: batchBytes}
	if waiting.Len() == 0 {
		if s.backgroundBatches == backgroundBatches {
			return nil, false
		}
		waiting, limit = &s.waiting[background], limits{reads: (limit.reads + 1) / 2, bytes: limit.bytes / 2}
	}
	if s.busy == maxBatches || s.reads+limit.reads > s.config.Depth {
		return nil, false
	}
	for place := waiting.Front(); place != nil; place = place.Next() {
		r := place.Value.(*Request)
		need, room := s.roomForNext(r), s.roomFor(r)
		if r.holdsSlots() && (need > room || r.batchesInFlight >= s.batchesEach()) {
			continue
		}
		if need > s.arena.Available() {
			return nil, s.failIfHopeless(r, need)
		}
		limit.room = room
		b = s.form(r, limit)
		s.requeue(r)
		return b, true
	}
	return nil, false
}

// batchesEach is how many batches one request may have in flight.
func (s *Scheduler) batchesEach() int { return max(s.config.DepthEach/batchReads, 2) }

// roomFor returns how much of the arena a request's next batch may take. A request that uses its records
// slowly would fill all of it, so the last quarter is kept for requests that hold no slot. Such a request
// may always take an eighth of the free bytes.
func (s *Scheduler) roomFor(r *Request) int64 {
	room := s.freeBytes - s.config.ArenaBytes/4
	if !r.holdsSlots() {
		room = max(room, s.freeBytes/8)
	}
	return min(room, s.arena.Available()) &^ (s.config.Alignment - 1)
}

// roomForNext returns how much of the arena the request's next record needs.
func (s *Scheduler) roomForNext(r *Request) int64 {
	start, end := r.Wants[r.next].span()
	return roundUp(end-start, s.config.Alignment)
}

// failIfHopeless fails a request that lacks room if no batch is about to free any.
func (s *Scheduler) failIfHopeless(r *Request, need int64) (failed bool) {
	if s.busy > s.stuck {
		return false
	}
	cause := fmt.Errorf("%w: earlier reads have yet to end, and hold the arena", ErrTimeout)
	if need > s.config.ArenaBytes {
		cause = invalid.Errorf("it needs %s of the arena, which has %s: raise ArenaBytes",
			humanize.IBytes(uint64(need)), humanize.IBytes(uint64(s.config.ArenaBytes)))
	}
	s.fail(r, &Error{Doc: r.Wants[r.next].Doc, Err: cause})
	return true
}

// requeue puts a request at the back of its queue, or takes it off if it wants no more.
func (s *Scheduler) requeue(r *Request) {
	waiting := &s.waiting[r.priority()]
	done := r.err != nil || r.next == len(r.Wants)
	switch {
	case r.place == nil && !done:
		r.place = waiting.PushBack(r)
	case r.place == nil:
	case done:
		waiting.Remove(r.place)
		r.place = nil
	default:
		waiting.MoveToBack(r.place)
	}
}
