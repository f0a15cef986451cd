package commit

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/gdsembed/gdsembed/internal/store/lock"
	"github.com/gdsembed/gdsembed/internal/store/manifest"
	"github.com/gdsembed/gdsembed/internal/store/segment"
	"github.com/gdsembed/gdsembed/internal/store/stack"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

// Background is long work beside the writers: a compaction proper, or a sketch's build. It holds the
// store's lock only to start and to commit. In between it holds lock.Compaction, and that lock's file
// holds the number that the work's new files get. Writers that find the file locked skip that number, and
// do not merge the segments before it, which are the input.
type Background struct {
	Tx      *Transaction
	running *lock.Lock
	ticket  *lock.Ticket
	Source  *stack.Stack
	Number  uint64
	// workUntil is when it may next give way to writers.
	workUntil time.Time
}

// RunBackground runs long work on the latest commit, beside the writers. started may be nil.
func RunBackground(ctx context.Context, fs vfs.FS, dir string, patience time.Duration, started func(), work func(*Background) error) error {
	tx, err := openTransaction(fs, dir)
	if err != nil {
		return err
	}
	c := Background{Tx: tx}
	defer c.end()
	if tx.lock, c.ticket, err = lock.AcquireIdle(ctx, tx.Dir, patience); err != nil {
		return tx.Explain(lockError(tx.Target, err))
	}
	if err := c.start(); err != nil {
		return tx.Explain(err)
	}
	if started != nil {
		started()
	}
	return tx.Explain(work(&c))
}

// start takes the latest commit as the input, and announces the compaction to writers.
func (c *Background) start() (err error) {
	t := c.Tx
	defer func() {
		t.lock.Unlock()
		t.lock = nil
	}()
	if err := t.load(nil); err != nil {
		return err
	}
	c.Source, t.Base = t.Base, nil
	c.Number = t.Manifest.NextSegment
	c.running, err = lock.Try(t.Dir, lock.Compaction)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(c.running.File, c.Number)
	return err
}

// GiveWay pauses while a writer holds the lock, because each of a commit's syncs would also have to
// flush whatever the compaction has just written. It then works for at least as long as it paused,
// so a stream of commits slows it by half at most.
func (c *Background) GiveWay() {
	const poll, longestPause = 500 * time.Microsecond, 50 * time.Millisecond
	start := time.Now()
	if start.Before(c.workUntil) {
		return
	}
	for time.Since(start) < longestPause {
		if _, err := c.Tx.Dir.Stat(lock.Commit); err != nil {
			break
		}
		time.Sleep(poll)
	}
	c.workUntil = time.Now().Add(time.Since(start))
}

// CommitWith takes the lock and loads the latest commit, for commit to change and publish.
func (c *Background) CommitWith(ctx context.Context, commit func() error) (err error) {
	t := c.Tx
	t.lock, err = lock.Acquire(ctx, t.Dir, 0)
	if err != nil {
		return err
	}
	defer c.unlock()
	if err := t.load(c.Source); err != nil {
		return err
	}
	return commit()
}

// InputIsIntact reports whether the store still begins with the compaction's input, and has left
// its number free. A restored backup breaks that, and so can a writer of the first release.
func (c *Background) InputIsIntact(from int) bool {
	input, now := c.Source, c.Tx.Base
	return c.Tx.Compacting == c.Number && now.Numbered(c.Number) == nil && len(now.Segments) >= len(input.Segments) &&
		sketchNumber(now.Manifest) == sketchNumber(input.Manifest) &&
		slices.EqualFunc(now.Segments[from:len(input.Segments)], input.Segments[from:], (*segment.Segment).SameFiles)
}

func sketchNumber(m manifest.Manifest) uint64 {
	if m.Sketch == nil {
		return 0
	}
	return m.Sketch.Number
}

// unlock ends the compaction's claim and lets writers go on.
func (c *Background) unlock() {
	t := c.Tx
	c.running.Unlock()
	c.running, t.Compacting = nil, 0
	if t.lock.Valid() {
		_ = sweep(t.Dir, t.Compacting) // a file that cannot be removed does not undo a commit
	}
	t.lock.Unlock()
	t.lock = nil
}

func (c *Background) end() {
	c.running.Unlock()
	c.ticket.Leave()
	_ = c.Tx.End() // it holds no lock by now, so there is nothing to fail
	if c.Source != nil {
		c.Source.Close()
	}
}
