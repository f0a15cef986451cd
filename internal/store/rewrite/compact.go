package rewrite

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/internal/store/commit"
	"github.com/gdsembed/gdsembed/internal/store/manifest"
	"github.com/gdsembed/gdsembed/internal/store/segment"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

// Compact rewrites the store in dir without its replaced and deleted records.
func Compact(ctx context.Context, fs vfs.FS, dir string, opts CompactOptions) error {
	if err := opts.Order.Validate(); err != nil {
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
		err := commit.RunBackground(ctx, fs, dir, opts.Wait, opts.Started, func(c *commit.Background) (err error) {
			partial, err = compactOnce(ctx, c, opts)
			return err
		})
		switch {
		case err == nil && partial:
			lastStep = time.Now()
		case errors.Is(err, base.ErrDiskFull) && time.Since(lastStep) < releasePatience:
			time.Sleep(releasePoll)
		default:
			return err
		}
	}
}

// compactOnce makes one commit. It reports whether that was only a step, for lack of disk space.
func compactOnce(ctx context.Context, c *commit.Background, opts CompactOptions) (partial bool, err error) {
	target := c.Source.Manifest
	segments := target.Segments
	r := rewrite{CompactOptions: opts, source: c.Source, to: len(segments)}
	encoding, err := planConversion(ctx, c.Source, opts)
	if err != nil {
		return false, err
	}
	scale := 1.0
	if encoding != nil {
		converted := target
		converted.Encoding, r.convertTo = encoding, &converted
		scale = float64(encoding.Codec(target.Shape).RecordBytes(meanTokens(target))) / float64(max(c.Source.RecordBytes(meanTokens(target)), 1))
	}
	if r.onlyReclaims() && len(segments) > 0 {
		if segments[0].Adopted() {
			r.from = 1
		}
		if r.to-r.from == 1 && !segments[r.from].Damaged { // a lone segment holds nothing dead
			return false, ctx.Err()
		}
	}
	c.Tx.Dir.SetFloor(vfs.CompactionFloor)
	if partial, err = r.fitToDisk(ctx, c.Tx.Dir, scale); err != nil || r.from == r.to && r.convertTo == nil {
		return false, cmp.Or(err, ctx.Err())
	}
	var newest uint64
	if r.to > 0 {
		newest = segments[r.to-1].Newest
	}
	r.output, err = segment.NewBuilder(segment.Output{Dir: c.Tx.Dir, Suffix: commit.CompactingSuffix}, *cmp.Or(r.convertTo, &target), c.Number, newest, nil)
	if err != nil {
		return false, err
	}
	r.output.WriteGently(c.GiveWay)
	written, err := r.run(ctx)
	if err != nil {
		return false, err
	}
	if err := c.CommitWith(ctx, func() error { return replaceInput(ctx, c, &r, written) }); err != nil {
		r.output.Discard()
		return false, err
	}
	if warning := segment.PoorRecallWarning(encoding); warning != nil && opts.Warn != nil && !partial {
		opts.Warn(warning)
	}
	return partial, nil
}

func meanTokens(m manifest.Manifest) int { return int(m.Tokens / max(m.Documents, 1)) }

// replaceInput puts the written segment in place of the input, under whatever has been committed since.
func replaceInput(ctx context.Context, c *commit.Background, r *rewrite, written []manifest.Segment) error {
	t := c.Tx
	if !c.InputIsIntact(r.from) {
		return t.ErrReplaced()
	}
	for _, f := range r.output.Files {
		if err := t.Dir.Rename(f.Name+commit.CompactingSuffix, f.Name); err != nil {
			return err
		}
	}
	m, was := &t.Manifest, c.Source.Manifest
	if r.convertTo != nil {
		if err := convertLatecomers(ctx, t, r.convertTo.Encoding, len(was.Segments)); err != nil {
			return err
		}
	}
	m.Segments = slices.Concat(m.Segments[:r.from], written, m.Segments[r.to:])
	for i := 0; i < len(m.Segments) && r.convertTo != nil; i++ {
		m.Segments[i].Newest = m.Generation // every document's values have changed
	}
	if r.from == 0 && r.to == len(was.Segments) { // the output has counted every document, which corrects any estimate
		m.Documents += int64(r.output.Documents) - was.Documents
		m.Tokens += r.output.Tokens - was.Tokens
	}
	return t.Publish(ctx)
}
