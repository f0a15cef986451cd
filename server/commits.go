package server

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/base"
)

// swapPause is how long a write waits before it tries again, while stores are being swapped.
const swapPause = 20 * time.Millisecond

// change is one request's part of a transaction. It may be applied again if the transaction restarts.
type change func(*index.Writer) error

// write is a request that waits for its commit.
type write struct {
	ctx      context.Context
	engine   *servedEngine // the store that the request was checked against
	mutation *base.Mutation
	id       string // from writeID
	apply    change
	receipt  *base.Receipt // is set before a result of nil
	result   chan error
}

// committer makes one commit of all the writes that arrived during the previous commit, so they share its syncs.
type committer struct {
	store *followedStore
	queue chan *write
	count atomic.Int64
	made  *receipts
	// update makes one commit. A test replaces it to fill the disk.
	update func(*gds.Engine, context.Context, func(*index.Writer) error) error
}

func newCommitter(store *followedStore, o Options, made *receipts) *committer {
	return &committer{store: store, queue: make(chan *write, writesEach*o.MaxRequests), update: (*gds.Engine).Update, made: made}
}

// commit returns once a mutation is durable and visible. If ctx ends first, the mutation may still be made.
func (c *committer) commit(ctx context.Context, m *base.Mutation) (*base.Receipt, error) {
	for {
		receipt, err := c.attempt(ctx, m)
		if !errors.Is(err, errSwapping) {
			return receipt, err
		}
		if c.store.refresh() == nil {
			continue
		}
		select {
		case <-ctx.Done():
			return nil, err
		case <-time.After(swapPause):
		}
	}
}

var errSwapping = errors.New("the store has left its path")

func (c *committer) attempt(ctx context.Context, m *base.Mutation) (_ *base.Receipt, err error) {
	w := &write{ctx: ctx, engine: c.store.use(), mutation: m, result: make(chan error, 1)}
	w.apply = func(writer *index.Writer) (err error) {
		w.receipt, err = m.Write(ctx, writer)
		return err
	}
	defer w.engine.done()
	if err := m.Check(w.engine.Schema()); err != nil { // so that a bad document cannot fail the commit of other writes
		return nil, err
	}
	if w.id, err = writeID(m); err != nil {
		return nil, err
	}
	select {
	case c.queue <- w:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	select {
	case err := <-w.result:
		if err != nil {
			return nil, err
		}
		return w.receipt, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (c *committer) run(ctx context.Context) {
	var waiting []*write
	for {
		for len(waiting) == 0 || len(c.queue) > 0 {
			select {
			case w := <-c.queue:
				waiting = append(waiting, w)
			case <-ctx.Done():
				return
			}
		}
		var group []*write
		group, waiting = nextGroup(waiting)
		c.commitGroup(ctx, slices.DeleteFunc(group, c.answerRepeat))
	}
}

// answerRepeat answers a write if it has been made already. A write and its repeat change the same
// documents, so they are never in the same group.
func (c *committer) answerRepeat(w *write) (answered bool) {
	if w.receipt, answered = c.made.byID[w.id]; answered {
		w.result <- nil
	}
	return answered
}

// nextGroup takes the writes that can share a commit. A commit cannot change a document twice, so a later
// write to the same document is left for later.
// The writes that are left come first in the next group, so none starves.
func nextGroup(waiting []*write) (group, left []*write) {
	var earlier base.Footprint
	for _, w := range waiting {
		if w.engine != waiting[0].engine || earlier.Overlaps(w.mutation) {
			left = append(left, w)
		} else {
			group = append(group, w)
		}
		earlier.Add(w.mutation)
	}
	return group, left
}

// commitGroup answers every write. If a write is refused, the transaction starts again without it, so
// the refused write changes nothing.
func (c *committer) commitGroup(ctx context.Context, group []*write) {
	for {
		group = slices.DeleteFunc(group, func(w *write) bool { return w.ctx.Err() != nil })
		if len(group) == 0 {
			return
		}
		refused := -1
		err := c.update(group[0].engine.Engine, ctx, func(writer *index.Writer) error {
			for i, w := range group {
				if err := cmp.Or(w.ctx.Err(), w.apply(writer)); err != nil {
					refused = i
					return err
				}
			}
			return nil
		})
		if refused < 0 && len(group) > 1 && errors.Is(err, index.ErrDiskFull) {
			// A commit that only deletes may use the space that is kept for deletes, and a small put may fit.
			for _, w := range group {
				c.commitGroup(ctx, []*write{w})
			}
			return
		}
		if refused < 0 {
			c.answer(group, err)
			return
		}
		group[refused].result <- err
		group = slices.Delete(group, refused, refused+1)
	}
}

func (c *committer) answer(group []*write, err error) {
	switch {
	case err == nil:
		c.count.Add(1)
	case errors.Is(err, index.ErrReplaced) || errors.Is(err, index.ErrNotStore):
		err = errors.Join(errSwapping, err)
	}
	for _, w := range group {
		if err == nil {
			c.made.add(w.id, w.receipt, time.Now())
		}
		w.result <- err
	}
}
