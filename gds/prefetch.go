package gds

import (
	"context"
	"errors"
	"sync"

	"github.com/gdsembed/gdsembed/index"
)

var errPrefetchOver = errors.New("the prefetch was finished or cancelled")

// Prefetch reads and scores a query's likely candidates while the first stage is still searching.
// Its reads give way to every other request. It is safe for concurrent use, and holds no engine
// resources once its background work has ended, so an abandoned one leaks nothing.
type Prefetch struct {
	e   *Engine
	job *scoring
	ctx context.Context

	mu      sync.Mutex
	early   map[int64]earlyScore // every id that was added
	working []prefetchWork       // one for each Add
	over    bool
}

type prefetchWork struct {
	cancel context.CancelFunc
	done   chan struct{}
}

// earlyScore holds for as long as its document and the cache's tuned values stay as they were.
type earlyScore struct {
	value             float32
	ready             bool
	generation, edits uint64
}

// PrefetchReport says how well a prefetch guessed.
type PrefetchReport struct {
	Candidates int64 `json:"candidates"` // that the final lists needed scores for
	Hits       int64 `json:"hits"`       // of those, the ones that were scored early
}

// HitRate is Hits as a share of Candidates, or 0 with none.
func (r PrefetchReport) HitRate() float64 { return share(r.Hits, r.Candidates) }

// Prefetch starts re-ranking a query before its candidates are final. Ending ctx ends the
// background work.
func (e *Engine) Prefetch(ctx context.Context, query Query, options RerankOptions) (*Prefetch, error) {
	if e.life.Err() != nil {
		return nil, ErrClosed
	}
	job, err := e.newScoring([]Query{query}, options)
	if err != nil {
		return nil, err
	}
	return &Prefetch{e: e, job: job, ctx: ctx, early: map[int64]earlyScore{}}, nil
}

// Add hands over candidates and returns at once. It may be called any number of times, and skips
// ids that it has seen. Unknown ids and failed reads are left for Finish to meet.
func (p *Prefetch) Add(ids []int64) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.over:
		return errPrefetchOver
	case p.e.life.Err() != nil:
		return ErrClosed
	case len(p.early)+len(ids) > MaxIDs:
		return invalid("more than %d ids in one prefetch", MaxIDs)
	}
	fresh := make([]int64, 0, len(ids))
	for _, id := range ids {
		if _, seen := p.early[id]; !seen {
			p.early[id], fresh = earlyScore{}, append(fresh, id)
		}
	}
	if len(fresh) > 0 {
		ctx, cancel := context.WithCancel(p.ctx)
		work := prefetchWork{cancel, make(chan struct{})}
		p.working = append(p.working, work)
		go func() {
			defer close(work.done)
			defer cancel()
			p.score(ctx, fresh)
		}()
	}
	return nil
}

// score keeps whatever it has scored by the time that it ends, for whatever reason.
func (p *Prefetch) score(ctx context.Context, ids []int64) {
	job := *p.job
	job.Depth, job.SkipMissing = 0, true
	edits := p.e.cache.edits.Load()
	_ = p.e.run(ctx, func(c *call) error {
		c.background = true
		return c.chooseCandidates(&job, [][]int64{ids}, nil)
	}, func(c *call) error {
		err := c.withQueries(&job, func() error { return c.fetch(ctx) })
		p.mu.Lock()
		defer p.mu.Unlock()
		for _, candidate := range c.ranking.candidates {
			if candidate.state == scored {
				p.early[candidate.id] = earlyScore{candidate.score, true, c.snap.info.Generation, edits}
			}
		}
		return err
	})
}

// Wait returns when the work of every Add so far has ended. Finish does not need it.
func (p *Prefetch) Wait(ctx context.Context) error {
	p.mu.Lock()
	working := p.working
	p.mu.Unlock()
	for _, work := range working {
		select {
		case <-work.done:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// Finish returns exactly what Rerank would for the final candidates. It stops the background work,
// and reads only the documents that have no score yet or that have changed since they got one.
func (p *Prefetch) Finish(ctx context.Context, ids []int64) (hits []Hit, report PrefetchReport, err error) {
	early := p.stop()
	if early == nil {
		return nil, report, errPrefetchOver
	}
	e, lists := p.e, [][]int64{ids}
	err = e.run(ctx, func(c *call) error {
		edits := e.cache.edits.Load()
		return c.chooseCandidates(p.job, lists, func(id int64, at index.Location) (float32, bool) {
			report.Candidates++
			s := early[id]
			if !s.ready || s.edits != edits || !c.snap.unchangedSince(s.generation, at) {
				return 0, false
			}
			report.Hits++
			return s.value, true
		})
	}, func(c *call) error {
		if err := c.withQueries(p.job, func() error { return c.fetch(ctx) }); err != nil {
			return err
		}
		hits, c.cost.prefetch = c.ranking.hits(lists, p.job.TopK)[0], report
		return nil
	})
	return hits, report, err
}

// Cancel stops the background work. After Finish or Cancel it does nothing, so it can be deferred.
func (p *Prefetch) Cancel() { p.stop() }

// stop ends the background work, and returns its scores to the first caller only.
func (p *Prefetch) stop() map[int64]earlyScore {
	p.mu.Lock()
	first, working := !p.over, p.working
	p.over = true
	p.mu.Unlock()
	for _, work := range working {
		work.cancel()
	}
	for _, work := range working {
		<-work.done
	}
	if !first {
		return nil
	}
	return p.early
}
