package gds

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/gdsembed/gdsembed/index"
)

// Put inserts or replaces documents in one atomic commit. When it returns, the commit is durable
// and this engine serves it. Writers of one engine take turns; while any other writer holds the
// store, the error is [index.ErrLocked].
func (e *Engine) Put(ctx context.Context, docs []index.Document) error {
	return e.commit(ctx, func(w *index.Writer, before *snapshot) ([]int64, error) {
		ids, names := make([]int64, len(docs)), make([]string, len(docs))
		for i, doc := range docs {
			if err := w.Put(doc); err != nil {
				return nil, err
			}
			ids[i], names[i] = doc.ID, doc.Name
		}
		if w.Named() {
			return before.resolve(names)
		}
		return ids, nil
	})
}

// Delete removes documents in one commit, as Put does. If the store lacks one, it removes none.
func (e *Engine) Delete(ctx context.Context, ids []int64) error {
	return e.commit(ctx, func(w *index.Writer, _ *snapshot) ([]int64, error) {
		for _, id := range ids {
			if err := w.Delete(id); err != nil {
				return nil, err
			}
		}
		return ids, nil
	})
}

// Compact runs [index.Compact] beside the readers, and then serves the result.
func (e *Engine) Compact(ctx context.Context, options index.CompactOptions) error {
	return e.write(ctx, func(ctx context.Context) error {
		// Catching up first lets the cache tell earlier changes from mere moves.
		if err := e.refresh(nil); err != nil {
			return err
		}
		return e.serve(index.Compact(ctx, e.dir, options), nil)
	})
}

// Refresh makes the engine serve the latest commit, which another process may have made. Requests
// in progress finish on theirs. It is cheap when nothing has changed.
func (e *Engine) Refresh() error {
	if err := e.enter(); err != nil {
		return err
	}
	defer e.calls.Done()
	return e.refresh(nil)
}

// change is what one commit of ours did to the generation before it.
type change struct {
	from uint64
	ids  []int64
}

// commit runs a transaction. fill returns the ids that it changes.
func (e *Engine) commit(ctx context.Context, fill func(w *index.Writer, before *snapshot) ([]int64, error)) error {
	return e.write(ctx, func(ctx context.Context) error {
		w, err := index.Begin(e.dir)
		if err != nil {
			return err
		}
		var c change
		if err = e.refresh(nil); err == nil {
			err = e.withSnapshot(func(before *snapshot) (err error) {
				c.from = before.info.Generation
				c.ids, err = fill(w, before)
				return err
			})
		}
		if err != nil {
			return errors.Join(err, w.Abort())
		}
		return e.serve(w.Commit(ctx), &c)
	})
}

// write runs f as this engine's only writer, with a context that Close also ends.
func (e *Engine) write(ctx context.Context, f func(context.Context) error) error {
	if err := e.enter(); err != nil {
		return err
	}
	defer e.calls.Done()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(e.life, func() { cancel(ErrClosed) })()
	if e.writing.Acquire(ctx, 1) != nil {
		return context.Cause(ctx)
	}
	defer e.writing.Release(1)
	err := f(ctx)
	if errors.Is(err, context.Canceled) && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// serve refreshes after an attempt to commit. Even a failed one may have become visible.
func (e *Engine) serve(commitErr error, c *change) error {
	if commitErr != nil {
		return errors.Join(commitErr, e.refresh(nil))
	}
	if err := e.refresh(c); err != nil {
		return fmt.Errorf("committed, but this engine serves the commit before until a Refresh succeeds: %w", err)
	}
	return nil
}

func (e *Engine) refresh(known *change) error {
	e.changing.Lock()
	defer e.changing.Unlock()
	store, err := index.Open(e.dir)
	if err != nil {
		return err
	}
	old := e.current
	switch info := store.Info(); {
	case info.UUID != old.info.UUID || info.Generation < old.info.Generation:
		return errors.Join(fmt.Errorf("%s now holds another store, or an older copy: open a new engine", e.dir), store.Close())
	case info.Generation == old.info.Generation:
		return store.Close()
	}
	next, err := e.newSnapshot(store)
	if err != nil {
		return err
	}
	var stale []int64
	if known != nil && known.from == old.info.Generation && next.info.Generation == known.from+1 {
		stale = known.ids
	} else if e.slab != nil {
		stale = next.changedSince(old.info.Generation, e.slab.books.Freeze())
	}
	e.view.Lock()
	e.current = next
	if e.slab != nil && e.slab.books.Advance(next.info.Generation, stale) > 0 {
		e.cache.generation.Add(1)
	}
	e.view.Unlock()
	old.release()
	e.options.Logger.Debug("refreshed", "generation", next.info.Generation, "documents", next.info.Documents)
	return nil
}

// changedSince keeps those of ids that may have changed since a generation.
func (s *snapshot) changedSince(generation uint64, ids []int64) []int64 {
	slices.Sort(ids) // walks the tables in order
	locations := make([]index.Location, len(ids))
	if s.store.Locate(ids, locations) != nil {
		return ids // the damage is for a request to report
	}
	changed := ids[:0]
	for i, id := range ids {
		if !s.unchangedSince(generation, locations[i]) {
			changed = append(changed, id)
		}
	}
	return changed
}
