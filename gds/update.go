package gds

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/gdsembed/gdsembed/gds/internal/snapshot"
	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/store"
	"github.com/gdsembed/gdsembed/internal/store/lock"
	"github.com/gdsembed/gdsembed/internal/store/rewrite"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
	"golang.org/x/sync/semaphore"
)

// Put inserts or replaces documents in one atomic commit. When it returns, the commit is durable
// and this engine serves it. Writers take turns, across engines and processes too: see Options.WriteWait.
func (e *Engine) Put(ctx context.Context, docs []index.Document) error {
	_, err := commit(ctx, e, docs, (*index.Writer).Put, false)
	return err
}

// Delete removes documents in one commit, as Put does. If the store lacks one, it removes none.
func (e *Engine) Delete(ctx context.Context, ids []int64) error {
	_, err := commit(ctx, e, ids, (*index.Writer).Delete, false)
	return err
}

// DeleteIfPresent is Delete that ignores ids which the store lacks, so it is safe to repeat. It
// reports which were there.
func (e *Engine) DeleteIfPresent(ctx context.Context, ids []int64) (present []bool, err error) {
	return commit(ctx, e, ids, (*index.Writer).Delete, true)
}

// DeleteNames is Delete by string id. The names are resolved within the commit.
func (e *Engine) DeleteNames(ctx context.Context, names []string) error {
	_, err := commit(ctx, e, names, (*index.Writer).DeleteName, false)
	return err
}

// DeleteNamesIfPresent is DeleteIfPresent by string id.
func (e *Engine) DeleteNamesIfPresent(ctx context.Context, names []string) (present []bool, err error) {
	return commit(ctx, e, names, (*index.Writer).DeleteName, true)
}

// Update makes one commit of whatever fill does with the writer: puts and deletes together, or with
// [index.Writer.SetPosition]. Fill must not commit or abort. If it fails, nothing is committed.
func (e *Engine) Update(ctx context.Context, fill func(*index.Writer) error) error {
	return e.transact(ctx, func(_ context.Context, w *index.Writer) error { return fill(w) })
}

// commit applies a change for each item in one transaction, and reports for which items it did.
func commit[Item any](ctx context.Context, e *Engine, items []Item, change func(*index.Writer, Item) error, skipMissing bool) ([]bool, error) {
	applied := make([]bool, len(items))
	err := e.transact(ctx, func(ctx context.Context, w *index.Writer) error {
		for i, item := range items {
			err := cmp.Or(ctx.Err(), change(w, item))
			if err != nil && (!skipMissing || !errors.Is(err, ErrNotFound)) {
				return err
			}
			applied[i] = err == nil
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return applied, nil
}

// transact runs a transaction that fill makes, and then serves it.
func (e *Engine) transact(ctx context.Context, fill func(context.Context, *index.Writer) error) error {
	return e.inTurn(ctx, e.writeTurn, func(ctx context.Context) error {
		w, err := e.beginWriting(ctx)
		if err != nil {
			return err
		}
		defer func() { _ = w.Abort() }() // also if fill panics; the first error is the one to report
		// Catching up under the lock refuses a store that is not ours. It also lets the cache tell
		// this commit's changes from the records that its merge only moves.
		if err := e.refresh(); err != nil {
			return err
		}
		if err := fill(ctx, w); err != nil {
			return err
		}
		err = w.Commit(ctx)
		e.reportWarnings(w.Warnings())
		return e.serve(err)
	})
}

// beginWriting starts a transaction that shares the open files of the commit being served.
func (e *Engine) beginWriting(ctx context.Context) (*index.Writer, error) {
	current := e.snapshots.Pin()
	defer current.Release()
	return store.Begin(ctx, e.files(), current.Store.Path, index.BeginOptions{Wait: e.options.WriteWait}, current.Store.Stack)
}

// files is the file system for the engine's writes, which make way for the reads of all the runtime's engines.
func (e *Engine) files() vfs.FS { return vfs.FS{HasReaders: e.runtime.pipeline.Scheduler.IsInUse} }

// Compact runs [index.Compact] beside the readers and writers, and then serves the result.
func (e *Engine) Compact(ctx context.Context, options index.CompactOptions) error {
	tell := options.Started
	options.Wait, options.Warn = cmp.Or(options.Wait, e.options.WriteWait), e.warner(options.Warn)
	options.Started = func() {
		_ = e.refresh() // frees the files that the step before replaced; serve reports a lasting failure
		if tell != nil {
			tell()
		}
	}
	defer e.snapshots.AwaitClosing(ctx) // so that the next put finds the space that was freed
	return e.besideWriters(ctx, func(ctx context.Context) error { return rewrite.Compact(ctx, e.files(), e.dir, options) })
}

// warner returns warn, or if that is nil, a function that logs and counts.
func (e *Engine) warner(warn func(error)) func(error) {
	if warn != nil {
		return warn
	}
	return func(warning error) { e.reportWarnings([]error{warning}) }
}

// besideWriters runs long work that ends in a commit, and then serves that commit.
func (e *Engine) besideWriters(ctx context.Context, work func(context.Context) error) error {
	return e.inTurn(ctx, e.compactionTurn, func(ctx context.Context) error {
		if err := e.refresh(); err != nil {
			return err
		}
		return e.serve(work(ctx))
	})
}

// Snapshot writes the commit that the engine serves as a new store in dir, while writers go on. It
// is [index.Store.CopyTo].
func (e *Engine) Snapshot(ctx context.Context, dir string) (err error) {
	r, err := e.begin(ctx)
	if err != nil {
		return err
	}
	defer r.end(&err)
	return withCause(r.Ctx, rewrite.Copy(r.Ctx, e.files(), r.Snapshot.Store.Stack, dir, nil))
}

// Refresh makes the engine serve the latest commit. Only an engine with Options.ManualRefresh needs it,
// or a caller that wants [ErrReplaced] once another store has taken the path. Requests in progress
// finish on their own commit.
func (e *Engine) Refresh() error { return e.whileOpen(e.refresh) }

func (e *Engine) refresh() error { return e.snapshots.Refresh() }

// prepareFor readies the engine for a commit, and takes the documents that it has changed out of the cache.
func (e *Engine) prepareFor(old, next *snapshot.Snapshot) {
	e.learnSchema(next.Info)
	e.retrainIfDue(next.Info.SketchDue)
	e.cache.Advance(next.Version, func(drop func(ids []int64) bool) error { return next.ChangedSince(old, drop) })
}

// inTurn runs f once it has the turn, with a context that Close also ends.
func (e *Engine) inTurn(ctx context.Context, turn *semaphore.Weighted, f func(context.Context) error) error {
	ctx, leave, err := e.enter(ctx)
	if err != nil {
		return err
	}
	defer leave()
	held := []string{lock.Commit}
	if turn == e.compactionTurn {
		held = append(held, lock.Compaction)
	}
	waiting, stop := lock.LimitSelfWait(ctx, e.dir, held...) // as when Update's fill calls Put
	defer stop()
	if turn.Acquire(waiting, 1) != nil {
		return context.Cause(waiting)
	}
	defer turn.Release(1)
	return withCause(ctx, f(ctx))
}

// withCause replaces a bare cancellation by its cause, such as ErrClosed.
func withCause(ctx context.Context, err error) error {
	if errors.Is(err, context.Canceled) && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// serve refreshes after an attempt to commit. Even a failed one may have become visible.
func (e *Engine) serve(commitErr error) error {
	refreshErr := e.refresh()
	if commitErr != nil || refreshErr == nil {
		return commitErr
	}
	return fmt.Errorf("committed, but this engine serves the commit before until it can open the new one: %w", refreshErr)
}
