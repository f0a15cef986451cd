package gds

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/gdsembed/gdsembed/gds/internal/fetch"
	"github.com/gdsembed/gdsembed/gds/internal/search"
)

// call is one call of the engine that reads. It pins a snapshot of the store and a view of the cache, so
// everything that it chooses and fetches belongs to one commit.
type call struct {
	fetch.Request
	engine   *Engine
	leave    func()
	begun    time.Time
	prefetch PrefetchReport
	// background says that nobody waits for it, so its time is left out of the Stats.
	background bool
}

// begin starts a call. The caller defers end.
func (e *Engine) begin(ctx context.Context) (*call, error) {
	ctx, leave, err := e.enter(ctx)
	if err != nil {
		return nil, err
	}
	if err := e.catchUp(ctx); err != nil {
		leave()
		return nil, err
	}
	r := &call{engine: e, leave: leave, begun: time.Now()}
	r.Pipeline, r.Ctx, r.Cost.PlanningSince = &e.runtime.pipeline, ctx, r.begun
	r.Snapshot = e.snapshots.Pin()
	r.Cache = e.cache.View(r.Snapshot.Version)
	return r, nil
}

// catchUp makes the engine serve every commit that is durable now, whoever made it.
func (e *Engine) catchUp(ctx context.Context) error {
	if e.options.ManualRefresh {
		return nil
	}
	if err := e.snapshots.CatchUp(ctx); err != nil {
		return fmt.Errorf("opening the store's latest commit: %w", err)
	}
	return nil
}

// end unpins what the call holds, counts it, and names the document in its error.
func (r *call) end(err *error) {
	*err = r.nameDocument(*err)
	r.engine.account(r, *err)
	r.Cache.Close()
	r.Snapshot.Release()
	r.leave()
}

// nameDocument adds the string id to a failure that concerns one document.
func (r *call) nameDocument(err error) error {
	if failure, ok := errors.AsType[*DocumentError](err); ok && r.Snapshot.Info.Named && failure.Name == "" {
		failure.Name, _ = r.Snapshot.Store.Name(failure.ID) // without a name, the number has to do
	}
	return err
}

// searcher returns the search stages, on the call's snapshot.
func (r *call) searcher() search.Searcher {
	return search.Searcher{
		Request: &r.Request, Keeper: r.engine.gpuSketch, Launcher: r.engine.runtime.launcher, Turns: r.engine.runtime.chooserTurns,
		HostResiduals: r.hostResiduals, Caution: r.engine.monitor.currentCaution(),
	}
}

// enter admits a call, which Close then waits for until leave. The context that it returns also
// ends at Close.
func (e *Engine) enter(ctx context.Context) (_ context.Context, leave func(), err error) {
	e.admissionMu.RLock()
	defer e.admissionMu.RUnlock()
	if err := cmp.Or(context.Cause(e.life), context.Cause(ctx)); err != nil {
		return nil, nil, err
	}
	e.calls.Add(1)
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(e.life, func() { cancel(ErrClosed) })
	return ctx, func() {
		stop()
		cancel(nil)
		e.calls.Done()
	}, nil
}

// whileOpen runs f as a call that needs no snapshot.
func (e *Engine) whileOpen(f func() error) error {
	_, leave, err := e.enter(context.Background())
	if err != nil {
		return err
	}
	defer leave()
	return f()
}
