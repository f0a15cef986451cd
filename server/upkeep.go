package server

import (
	"context"
	"errors"
	"time"

	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/cpus"
	"github.com/gdsembed/gdsembed/internal/sketch"
)

// retrainingPause follows a failed retraining, whose cause is likely to last.
const retrainingPause = time.Minute

// attention says whether a collection may need a compaction or a retraining.
type attention int

const (
	noWork attention = iota
	// workIsPossible follows a read. The collection is looked at if it is still open.
	workIsPossible
	// workIsLikely follows a write, or a sketch that is due. The collection is opened again if it has closed.
	workIsLikely
)

// upkeep is the state of one collection's background work.
type upkeep struct {
	compaction        compactionPolicy
	noRetrainingUntil time.Time
}

// noteUse is called at the end of each request of a collection.
func (r *root) noteUse(c *collection, wrote bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	c.lastUsed, c.attention = time.Now(), max(c.attention, workIsPossible)
	if wrote {
		c.attention = workIsLikely
	}
}

// maintain compacts and retrains the collections that are due, one at a time.
func (r *root) maintain(ctx context.Context) {
	var waiting []*collection
	r.mu.Lock()
	for _, c := range r.known {
		if c.attention != noWork {
			waiting = append(waiting, c)
		}
	}
	r.mu.Unlock()
	for _, c := range waiting {
		r.mu.Lock()
		worthALook := c.attention == workIsLikely || c.store != nil
		r.mu.Unlock()
		if worthALook && ctx.Err() == nil {
			r.maintainOne(ctx, c)
		}
	}
}

func (r *root) maintainOne(ctx context.Context, c *collection) {
	setAttention := func(a attention) {
		r.mu.Lock()
		defer r.mu.Unlock()
		c.attention = a
	}
	l, err := r.lease(sketch.InBackground(ctx, r.sketchThreads), c.name, true)
	setAttention(noWork) // a write that ends from now on sets it again
	if err != nil {      // a request for the collection reports the cause
		return
	}
	defer l.end()
	r.server.compactIfDue(l.ctx, l.store, &l.upkeep.compaction)
	if r.server.retrainIfDue(l.ctx, l.store, &l.upkeep) {
		setAttention(workIsLikely)
	}
}

// retrainIfDue builds the sketch if that is due. It reports whether to look at the collection again soon, even if nobody uses it.
func (s *Server) retrainIfDue(ctx context.Context, store *servedStore, u *upkeep) (again bool) {
	e := store.use()
	defer e.done()
	if s.options.Engine.ManualRetraining || !e.Info().Store.SketchDue || time.Now().Before(u.noRetrainingUntil) {
		return false
	}
	err := s.inUpkeepTurn(ctx, func() error {
		store.options.Logger.Info("building the sketch, which is due")
		return e.BuildSketch(ctx, gds.SketchOptions{IfDue: true, Workers: cpus.Half()})
	})
	if err == nil || ctx.Err() != nil || errors.Is(err, index.ErrLocked) {
		return true
	}
	u.noRetrainingUntil = time.Now().Add(retrainingPause)
	store.options.Logger.Warn("building the sketch failed", "cause", err)
	return false
}

// inUpkeepTurn runs a compaction or a retraining once no other is running, so all collections share one budget.
func (s *Server) inUpkeepTurn(ctx context.Context, work func() error) error {
	if s.upkeepTurn.Acquire(ctx, 1) != nil {
		return context.Cause(ctx)
	}
	defer s.upkeepTurn.Release(1)
	return work()
}
