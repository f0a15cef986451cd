package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/internal/store/lock"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

// CompactOptions configures Compact. The zero value keeps the order of the records.
type CompactOptions struct {
	// Order arranges the records, within each cluster if Cluster is set.
	Order Order
	// Cluster, if set, gives each document a cluster number, such as its IVF list. Clusters are
	// stored in ascending order, and documents without one come last.
	Cluster func(id int64) (cluster int64, ok bool)
	// Encoding, if set, converts an fp16 store, adopted file included. The change is one commit, so
	// an interruption leaves the store as it was. Any other store must have this encoding already.
	// The conversion is measured first. It is refused with ErrPoorRecall if it would keep under 70% of
	// the top 10, or if the store has too few documents to tell and the encoding is not int8.
	Encoding Encoding
	// Force converts the store even so.
	Force bool
	// BytesPerSecond caps the rate at which records are processed. 0 sets no cap.
	BytesPerSecond int64
	// Progress, if set, is called with the bytes of records read so far and in all.
	Progress func(done, total int64)
	// Wait limits the wait for a transaction or another compaction to end, as BeginOptions.Wait does.
	Wait time.Duration
	// Started, if set, is called once the compaction has its input and writers can commit again.
	// On a nearly full disk the compaction works in steps, and calls Started for each.
	Started func()
	// Warn, if set, is told of ErrPoorRecall after a forced conversion.
	Warn func(warning error)
}

// Compact rewrites the store as one segment without replaced and deleted records. If the disk has no
// room for a copy of the live documents, it rewrites one segment at a time. Readers and writers carry on: what is committed meanwhile stays in
// segments of its own, and Compact waits for the transaction in progress before it commits. The old
// files' space is freed when the last snapshot that uses them closes.
//
// An adopted file is never changed or removed. It stays in use as a segment of its own, unless the
// options ask for a new order: then its documents are copied into the store.
func Compact(ctx context.Context, dir string, opts CompactOptions) error {
	return compact(ctx, vfs.FS{}, dir, opts)
}

// compactingSuffix ends the names of a compaction's files until it commits.
const compactingSuffix = ".compacting"

// compaction holds the store's lock only to start and to commit. In between it holds lock.Compaction,
// in which it has written the number of its new segment. Writers that find the file locked skip that
// number, and do not merge the segments before it, which are the compaction's input.
type compaction struct {
	tx      *transaction
	running *lock.Lock
	ticket  *lock.Ticket
	source  *Store
	number  uint64
	// workUntil is when it may next give way to writers.
	workUntil time.Time
}

func compact(ctx context.Context, fs vfs.FS, dir string, opts CompactOptions) error {
	if err := opts.Order.validate(); err != nil {
		return err
	}
	if opts.BytesPerSecond < 0 {
		return invalid.Errorf("a rate of %d bytes a second is negative; 0 sets no cap", opts.BytesPerSecond)
	}
	// The space that a step frees comes back only when readers have left the old snapshot.
	const releasePatience, releasePoll = time.Second, 50 * time.Millisecond
	var lastStep time.Time
	for {
		partial := false
		err := asCompaction(ctx, fs, dir, opts.Wait, opts.Started, func(c *compaction) (err error) {
			partial, err = c.run(ctx, opts)
			return err
		})
		switch {
		case err == nil && partial:
			lastStep = time.Now()
		case errors.Is(err, ErrDiskFull) && time.Since(lastStep) < releasePatience:
			time.Sleep(releasePoll)
		default:
			return err
		}
	}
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

// runningCompaction returns the number of the segment that a compaction is writing, or 0 if none
// is running. The caller holds the store's lock.
func runningCompaction(dir *vfs.Dir) (uint64, error) {
	file, err := dir.Open(lock.Compaction)
	if errors.Is(err, os.ErrNotExist) {
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	defer file.Close()
	abandoned, err := lock.Try(dir, lock.Compaction)
	if !errors.Is(err, ErrLocked) {
		abandoned.Unlock()
		return 0, err
	}
	var number uint64
	if _, err := fmt.Fscan(file, &number); err != nil {
		return 0, damaged(file.Name(), "it does not hold a segment number: %v", err)
	}
	return number, nil
}

// run makes one commit. It reports whether that was only a step, for lack of disk space.
func (c *compaction) run(ctx context.Context, opts CompactOptions) (partial bool, err error) {
	target := c.source.manifest
	segments := target.Segments
	r := rewrite{CompactOptions: opts, source: c.source, to: len(segments)}
	encoding, err := c.source.planConversion(ctx, opts)
	if err != nil {
		return false, err
	}
	scale := 1.0
	if encoding != nil {
		converted := target
		converted.Encoding, r.convertTo = encoding, &converted
		scale = float64(encoding.codec(target.Shape).RecordBytes(meanTokens(target))) / float64(max(c.source.RecordBytes(meanTokens(target)), 1))
	}
	if r.onlyReclaims() && len(segments) > 0 {
		if segments[0].Adopted != "" {
			r.from = 1
		}
		if r.to-r.from == 1 && !segments[r.from].Damaged { // a lone segment holds nothing dead
			return false, ctx.Err()
		}
	}
	c.tx.dir.SetFloor(vfs.CompactionFloor)
	if partial, err = r.fitToDisk(ctx, c.tx.dir, scale); err != nil || r.from == r.to && r.convertTo == nil {
		return false, cmp.Or(err, ctx.Err())
	}
	meta := segmentMeta{Number: c.number}
	if r.to > 0 {
		meta.Newest = segments[r.to-1].Newest
	}
	r.output, err = newBuilder(c.tx.dir, *cmp.Or(r.convertTo, &target), meta, compactingSuffix)
	if err != nil {
		return false, err
	}
	r.output.data.gentle = true
	r.output.data.beforeWrite = c.giveWay
	written, err := r.run(ctx)
	if err != nil {
		return false, err
	}
	if err := c.commitWith(ctx, func() error { return c.replaceInput(ctx, &r, written) }); err != nil {
		r.output.discard()
		return false, err
	}
	if warning := poorRecallWarning(encoding); warning != nil && opts.Warn != nil && !partial {
		opts.Warn(warning)
	}
	return partial, nil
}

func meanTokens(m manifest) int { return int(m.Tokens / max(m.Documents, 1)) }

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

// replaceInput puts the written segment in place of the input, under whatever has been committed since.
func (c *compaction) replaceInput(ctx context.Context, r *rewrite, written []segmentMeta) error {
	t := c.tx
	if !c.inputIsIntact(r.from) {
		return t.errReplaced()
	}
	for _, meta := range written {
		for _, name := range t.manifest.filesOf(meta) {
			err := t.dir.Rename(name+compactingSuffix, name)
			unsketched := strings.HasSuffix(name, sketchSuffix) && errors.Is(err, os.ErrNotExist) // see errNoCentroids
			if err != nil && !unsketched {
				return err
			}
		}
	}
	m, was := &t.manifest, c.source.manifest
	if r.convertTo != nil {
		if err := t.convertLatecomers(ctx, r.convertTo.Encoding, len(was.Segments)); err != nil {
			return err
		}
	}
	m.Segments = slices.Concat(m.Segments[:r.from], written, m.Segments[r.to:])
	for i := 0; i < len(m.Segments) && r.convertTo != nil; i++ {
		m.Segments[i].Newest = m.Generation // every document's values have changed
	}
	if r.from == 0 && r.to == len(was.Segments) { // the output has counted every document, which corrects any estimate
		m.Documents += int64(r.output.documents) - was.Documents
		m.Tokens += r.output.tokens - was.Tokens
	}
	return t.publish(ctx)
}

// inputIsIntact reports whether the store still begins with the compaction's input, and has left
// its number free. A restored backup breaks that, and so can a writer of the first release.
func (c *compaction) inputIsIntact(from int) bool {
	input, now := c.source.segments, c.tx.base.segments
	numberTaken := slices.ContainsFunc(now, func(g *segment) bool { return g.Number == c.number })
	sameSketch := c.source.manifest.Sketch.identity() == c.tx.base.manifest.Sketch.identity()
	return c.tx.compacting == c.number && !numberTaken && sameSketch && len(now) >= len(input) && slices.Equal(now[from:len(input)], input[from:])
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
