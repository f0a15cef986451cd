package scheduler

import (
	"context"
	"time"
)

// A small request on a quiet scheduler submits and polls its reads itself. Handing them to a lane and
// getting them back would wake two threads, which takes as long as several reads.
const (
	callerReads = 256
	// callerWait bounds how long a caller overlooks the end of its context.
	callerWait = 5 * time.Millisecond
)

// claimCallerLane gives the request's first batch to the callers' lane and returns that, if the lane
// is free and nobody would be overtaken.
func (s *Scheduler) claimCallerLane(r *Request) *lane {
	l, limit := s.callerLane, limits{reads: len(r.Wants), bytes: batchBytes, room: s.roomFor(r)}
	small := !r.Background && limit.reads <= callerReads
	quiet := s.reads == 0 && s.waiting[foreground].Len() == 0 && !s.stopping
	fits := s.busy < maxBatches && limit.reads <= s.config.Depth && s.roomForNext(r) <= limit.room
	if l == nil || !small || !quiet || !fits {
		return nil
	}
	b := s.form(r, limit)
	b.shared = false // nobody else may depend on when this caller polls
	s.callerLane = nil
	l.adopt(b)
	return l
}

// drive polls the callers' lane until its batch has landed, and gives the lane back. If the request
// ends first, a goroutine takes over, since the reads still have to be waited for.
func (s *Scheduler) drive(ctx context.Context, l *lane, err error) {
	for err == nil && len(l.batches) > 0 && ctx.Err() == nil && !s.isStopped() {
		err = l.step(callerWait)
	}
	if err == nil && len(l.batches) == 0 {
		s.returnCallerLane(l)
		return
	}
	s.lanes.Go(func() error {
		for err == nil && len(l.batches) > 0 {
			err = l.step(callerWait)
		}
		if err != nil {
			l.giveUp(err)
			l.drain()
		}
		s.returnCallerLane(l)
		return nil
	})
}

func (s *Scheduler) returnCallerLane(l *lane) {
	s.stateMu.Lock()
	defer s.stateMu.Unlock()
	s.callerLane = l
}

func (s *Scheduler) isStopped() bool {
	select {
	case <-s.stopped:
		return true
	default:
		return false
	}
}
