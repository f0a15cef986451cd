package store

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/gdsembed/gdsembed/internal/store/lock"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

// compaction is long work beside the writers: a compaction proper, or a sketch's build. It holds the
// store's lock only to start and to commit. In between it holds lock.Compaction, and has written in
// that file the number that its new files get. Writers that find the file locked skip that number,
// and do not merge the segments before it, which are the input.
type compaction struct {
	tx      *transaction
	running *lock.Lock
	ticket  *lock.Ticket
	source  *Stack
	number  uint64
	// workUntil is when it may next give way to writers.
	workUntil time.Time
}

// asCompaction runs long work on the latest commit, beside the writers. started may be nil.
func asCompaction(ctx context.Context, fs vfs.FS, dir string, patience time.Duration, started func(), work func(*compaction) error) error {
	tx, err := openTransaction(fs, dir)
	if err != nil {
		return err
	}
	c := compaction{tx: tx}
	defer c.end()
	if tx.lock, c.ticket, err = lock.AcquireIdle(ctx, tx.dir, patience); err != nil {
		return tx.explain(lockError(tx.target, err))
	}
	if err := c.start(); err != nil {
		return tx.explain(err)
	}
	if started != nil {
		started()
	}
	return tx.explain(work(&c))
}

// start takes the latest commit as the input, and announces the compaction to writers.
func (c *compaction) start() (err error) {
	t := c.tx
	defer func() {
		t.lock.Unlock()
		t.lock = nil
	}()
	if err := t.load(nil); err != nil {
		return err
	}
	c.source, t.base = t.base, nil
	c.number = t.manifest.NextSegment
	c.running, err = lock.Try(t.dir, lock.Compaction)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(c.running.File, c.number)
	return err
}

// giveWay pauses while a writer holds the lock, because each of a commit's syncs would also have to
// flush whatever the compaction has just written. It then works for at least as long as it paused,
// so a stream of commits slows it by half at most.
func (c *compaction) giveWay() {
	const poll, longestPause = 500 * time.Microsecond, 50 * time.Millisecond
	start := time.Now()
	if start.Before(c.workUntil) {
		return
	}
	for time.Since(start) < longestPause {
		if _, err := c.tx.dir.Stat(lock.Commit); err != nil {
			break
		}
		time.Sleep(poll)
	}
	c.workUntil = time.Now().Add(time.Since(start))
}

// commitWith takes the lock and loads the latest commit, for commit to change and publish.
func (c *compaction) commitWith(ctx context.Context, commit func() error) (err error) {
	t := c.tx
	t.lock, err = lock.Acquire(ctx, t.dir, 0)
	if err != nil {
		return err
	}
	defer c.unlock()
	if err := t.load(c.source); err != nil {
		return err
	}
	return commit()
}

// inputIsIntact reports whether the store still begins with the compaction's input, and has left
// its number free. A restored backup breaks that, and so can a writer of the first release.
func (c *compaction) inputIsIntact(from int) bool {
	input, now := c.source, c.tx.base
	return c.tx.compacting == c.number && now.numbered(c.number) == nil && len(now.segments) >= len(input.segments) &&
		sketchNumber(now.manifest) == sketchNumber(input.manifest) &&
		slices.EqualFunc(now.segments[from:len(input.segments)], input.segments[from:], (*segment).sameFiles)
}

func sketchNumber(m manifest) uint64 {
	if m.Sketch == nil {
		return 0
	}
	return m.Sketch.Number
}

// unlock ends the compaction's claim and lets writers go on.
func (c *compaction) unlock() {
	t := c.tx
	c.running.Unlock()
	c.running, t.compacting = nil, 0
	if t.lock.Valid() {
		_ = t.sweep() // a file that cannot be removed does not undo a commit
	}
	t.lock.Unlock()
	t.lock = nil
}

func (c *compaction) end() {
	c.running.Unlock()
	c.ticket.Leave()
	_ = c.tx.end() // it holds no lock by now, so there is nothing to fail
	if c.source != nil {
		c.source.Close()
	}
}
