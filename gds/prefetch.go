package gds

import (
	"context"
	"sync"

	"github.com/gdsembed/gdsembed/gds/internal/fetch"
	"github.com/gdsembed/gdsembed/gds/internal/ranking"
	"github.com/gdsembed/gdsembed/gds/internal/search"
	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/invalid"
)

var errPrefetchOver = invalid.Errorf("the prefetch was finished or cancelled")

// prefetchPart is how many ids a prefetch scores in one turn.
const prefetchPart = 1024

// Prefetch reads and scores a query's likely candidates while the first stage is still searching. Its
// reads give way to every other request. It is safe for concurrent use, and holds no engine resources once
// its background work has ended, so an abandoned Prefetch leaks nothing.
type Prefetch struct {
	engine *Engine
	// request has no candidates. job is nil if the store had never had a put, so that nothing can be read early.
	request Request
	job     *search.Job
	ctx     context.Context

	stateMu sync.Mutex           // guards the rest
	early   map[int64]earlyScore // every id that was added
	pending []int64              // the added ids that the worker has yet to take
	worker  *prefetchWorker      // nil while none is running
	over    bool
}

type prefetchWorker struct {
	cancel context.CancelFunc
	done   chan struct{}
}

// earlyScore is a score that was found in the background. It is valid for as long as its document is in
// the same file, and the cache's tuned values stay as they were.
type earlyScore struct {
	value float32
	file  uint64 // the data file's serial number, or 0 if there is no score yet
	edits uint64
}

// PrefetchReport says how well a prefetch guessed.
type PrefetchReport struct {
	Candidates int64 `json:"candidates"` // documents that the final lists needed scores for
	Hits       int64 `json:"hits"`       // candidates that were scored early
}

// HitRate is Hits as a share of Candidates, or 0 if there were no candidates.
func (r PrefetchReport) HitRate() float64 { return share(r.Hits, r.Candidates) }

// Prefetch starts re-ranking a query before its candidates are final. Ending ctx ends the
// background work.
func (e *Engine) Prefetch(ctx context.Context, query Query, options RerankOptions) (*Prefetch, error) {
	request, err := e.newRequest([]Query{query}, options)
	if err != nil {
		return nil, err
	}
	return e.PrefetchRequest(ctx, request)
}

// PrefetchRequest is Prefetch for a request that has one query. Its Candidates are ignored.
func (e *Engine) PrefetchRequest(ctx context.Context, request *Request) (*Prefetch, error) {
	if e.life.Err() != nil {
		return nil, ErrClosed
	}
	own := Request{Options: request.Options, Candidates: make([]Keys, 1)}
	own.Queries.Append(request.Queries) // a copy, since the prefetch outlives this call
	p := &Prefetch{engine: e, request: own, ctx: ctx, early: map[int64]earlyScore{}}
	err := own.Check(index.Shape{})
	if shape := e.shape(); shape != (index.Shape{}) {
		p.job, err = search.NewJob(ctx, shape, &own)
	}
	if err != nil {
		return nil, err
	}
	return p, nil
}

// Add hands over candidates and returns at once. It may be called any number of times, and skips ids that
// it has seen. It does not report unknown ids or failed reads: Finish does, if it needs those documents.
func (p *Prefetch) Add(ids []int64) error {
	p.stateMu.Lock()
	defer p.stateMu.Unlock()
	switch {
	case p.over:
		return errPrefetchOver
	case p.engine.life.Err() != nil:
		return ErrClosed
	case len(p.early)+len(ids) > MaxIDs:
		return invalid.Errorf("more than %d ids in one prefetch", MaxIDs)
	}
	for _, id := range ids {
		if _, seen := p.early[id]; !seen {
			p.early[id] = earlyScore{}
			p.pending = append(p.pending, id)
		}
	}
	if p.worker == nil && p.job != nil && len(p.pending) > 0 {
		ctx, cancel := context.WithCancel(p.ctx)
		p.worker = &prefetchWorker{cancel, make(chan struct{})}
		go p.work(ctx, p.worker)
	}
	return nil
}

func (p *Prefetch) work(ctx context.Context, worker *prefetchWorker) {
	defer close(worker.done)
	defer worker.cancel()
	for ids := p.takePending(ctx); len(ids) > 0; ids = p.takePending(ctx) {
		if p.engine.runtime.prefetchTurns.Acquire(ctx, 1) == nil {
			_ = p.score(ctx, ids) // Finish meets the same error, if it needs that document
			p.engine.runtime.prefetchTurns.Release(1)
		}
	}
}

// takePending returns the next ids to score. If it returns no ids, the worker must end.
func (p *Prefetch) takePending(ctx context.Context) []int64 {
	p.stateMu.Lock()
	defer p.stateMu.Unlock()
	if len(p.pending) == 0 || ctx.Err() != nil || p.engine.life.Err() != nil {
		p.pending, p.worker = nil, nil
		return nil
	}
	ids := p.pending[:min(len(p.pending), prefetchPart)]
	p.pending = p.pending[len(ids):]
	return ids
}

// score scores ids in the background. Even if it fails or is cancelled, it keeps the scores that it has
// found.
func (p *Prefetch) score(ctx context.Context, ids []int64) (err error) {
	edits := p.engine.cache.Edits() // taken before reading, so that any later change of values is noticed
	r, err := p.engine.begin(ctx)
	if err != nil {
		return err
	}
	r.background = true
	defer r.end(&err)
	candidates, err := ranking.New(r.Ctx, [][]int64{ids}, p.job.CLSWeight)
	if err != nil {
		return err
	}
	defer candidates.Close()
	locations := make([]index.Location, len(ids))
	if err := r.Snapshot.Store.Locate(ids, locations); err != nil {
		return err
	}
	err = r.searcher().Score(candidates, p.job, fetch.Options{Background: true, SkipMissing: true})
	p.stateMu.Lock()
	defer p.stateMu.Unlock()
	for i, id := range ids {
		if value, scored := candidates.Score(int32(i)); scored {
			p.early[id] = earlyScore{value, r.Snapshot.Files[locations[i].Segment].Serial, edits}
		}
	}
	return err
}

// Wait returns when the work of every Add so far has ended. Finish does not need it.
func (p *Prefetch) Wait(ctx context.Context) error {
	p.stateMu.Lock()
	worker := p.worker
	p.stateMu.Unlock()
	if worker == nil {
		return nil
	}
	select {
	case <-worker.done:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Finish returns exactly what Rerank would for the final candidates. It stops the background work, and
// reads only the documents that have no score yet or that may have changed since they were scored.
func (p *Prefetch) Finish(ctx context.Context, ids []int64) ([]Hit, PrefetchReport, error) {
	result, report, err := p.finish(ctx, Keys{Numbers: ids})
	hits, err := only(hitsOf(result, err))
	return hits, report, err
}

// FinishKeys is Finish as [Engine.Query] would do it: the candidates and the hits are the user's keys.
func (p *Prefetch) FinishKeys(ctx context.Context, candidates Keys) (*Result, PrefetchReport, error) {
	result, report, err := p.finish(ctx, p.engine.ownKind(candidates))
	if err == nil {
		p.engine.keepOwnKind(result)
	}
	return result, report, err
}

func (p *Prefetch) finish(ctx context.Context, candidates Keys) (result *Result, report PrefetchReport, err error) {
	if !p.stop() {
		return nil, report, errPrefetchOver
	}
	if p.job == nil {
		p.request.Candidates = []Keys{candidates}
		result, err = p.engine.query(ctx, p.engine.shape(), &p.request, false)
		return result, report, err
	}
	r, err := p.engine.begin(ctx)
	if err != nil {
		return nil, report, err
	}
	defer r.end(&err)
	if err := base.CheckCount(candidates.Len()); err != nil {
		return nil, report, err
	}
	edits := p.engine.cache.Edits()
	stillValid := func(id int64, at index.Location) (float32, bool) {
		early := p.early[id]
		valid := early.edits == edits && early.file == r.Snapshot.Files[at.Segment].Serial
		report.Candidates++
		if valid {
			report.Hits++
		}
		return early.value, valid
	}
	result, err = r.rerank(p.job, []Keys{candidates}, stillValid)
	if err != nil {
		return nil, report, err
	}
	r.prefetch = report
	return result, report, r.addMetadata(result, &p.job.Options)
}

// Cancel stops the background work. After Finish or Cancel it does nothing, so it can be deferred.
func (p *Prefetch) Cancel() { p.stop() }

// stop ends the background work, and reports whether it is the first to do so.
func (p *Prefetch) stop() (first bool) {
	p.stateMu.Lock()
	first, worker := !p.over, p.worker
	p.over = true
	p.stateMu.Unlock()
	if worker != nil {
		worker.cancel()
		<-worker.done
	}
	return first
}
