package gds

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/gdsembed/gdsembed/gds/internal/fetch"
	"github.com/gdsembed/gdsembed/internal/invalid"
)

// request is one call that reads. It pins a snapshot of the store and a view of the cache, so
// everything that it chooses and fetches belongs to one commit.
type request struct {
	fetch.Request
	engine   *Engine
	leave    func()
	begun    time.Time
	prefetch PrefetchReport
	// background says that nobody waits for it, so its time is left out of the Stats.
	background bool
}

// begin starts a request. The caller defers end.
func (e *Engine) begin(ctx context.Context) (*request, error) {
	ctx, leave, err := e.enter(ctx)
	if err != nil {
		return nil, err
	}
	r := &request{engine: e, leave: leave, begun: time.Now()}
	r.Pipeline, r.Ctx, r.Cost.PlanningSince = &e.pipeline, ctx, r.begun
	r.Snapshot = e.snapshots.Pin()
	r.Cache = e.cache.View(r.Snapshot.Version)
	return r, nil
}

// end unpins what the request holds, counts it, and names the document in its error.
func (r *request) end(err *error) {
	*err = r.nameDocument(*err)
	r.engine.account(r, *err)
	r.Cache.Close()
	r.Snapshot.Release()
	r.leave()
}

// nameDocument makes a DocumentError of a failure that concerns one document.
func (r *request) nameDocument(err error) error {
	failure, ok := errors.AsType[*fetch.Error](err)
	if !ok {
		return err
	}
	named := &DocumentError{ID: failure.ID, File: failure.File, Err: failure.Err}
	if r.Snapshot.Info.Named {
		named.Name, _ = r.Snapshot.Store.Name(failure.ID) // without one, the id has to do
	}
	return named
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

// checkCount refuses lists that together pass MaxIDs.
func checkCount[ID any](lists ...[]ID) error {
	total := 0
	for _, list := range lists {
		total += len(list)
	}
	if total > MaxIDs {
		return invalid.Errorf("%d ids in one call, and the limit is %d", total, MaxIDs)
	}
	return nil
}
