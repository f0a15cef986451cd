// Package rewrite copies a store's live documents: to merge small segments, to compact, to convert an
// encoding, and to take a snapshot.
package rewrite

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"github.com/gdsembed/gdsembed/internal/store/commit"
	"github.com/gdsembed/gdsembed/internal/store/component"
	"github.com/gdsembed/gdsembed/internal/store/damage"
	"github.com/gdsembed/gdsembed/internal/store/manifest"
	"github.com/gdsembed/gdsembed/internal/store/segment"
	"github.com/gdsembed/gdsembed/internal/store/spill"
	"github.com/gdsembed/gdsembed/internal/store/stack"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

// rewrite copies the live records of source.Segments[from:to] into one new segment.
// It is how a store is compacted, how small segments are merged, and how records are put in
// cluster order.
type rewrite struct {
	CompactOptions
	source   *stack.Stack
	from, to int
	output   *segment.Builder
	// convertTo, if set, has the encoding that fp16 records are converted to. Otherwise their bytes
	// are moved as they are, so that nothing is rounded twice.
	convertTo *manifest.Manifest

	plan  spill.List[stack.Record] // the records to copy, in their new order
	meter segment.Meter
	start time.Time
}

// run returns the new segment, or none if nothing is left for it to hold.
func (r *rewrite) run(ctx context.Context) (written []manifest.Segment, err error) {
	r.plan.Scratch = r.output.Dir.Scratch
	r.meter = segment.Meter{Ctx: ctx, Report: r.report}
	err = vfs.Guard(func() (err error) {
		written, err = r.write(ctx)
		return err
	})
	r.plan.Close()
	r.output.Close()
	if len(written) == 0 {
		r.output.Discard()
	}
	return written, err
}

func (r *rewrite) write(ctx context.Context) ([]manifest.Segment, error) {
	segments := r.source.Segments
	for i := r.from; i < r.to; i++ {
		for position := range segments[i].Table.Length {
			if err := cmp.Or(r.consider(i, position), ctx.Err()); err != nil {
				return nil, err
			}
		}
	}
	if err := r.arrange(ctx); err != nil {
		return nil, err
	}
	if err := r.copyPlan(ctx); err != nil {
		return nil, err
	}
	return component.FinishSegment(ctx, &component.Job{Builder: r.output, Manifest: cmp.Or(r.convertTo, &r.source.Manifest), Source: r.source, From: r.from, To: r.to})
}

// needs returns an entry, and whether the new segment must have it. It needs a live record, and a
// tombstone that is the newest entry for a document which a remaining segment holds. It runs under View.
func (r *rewrite) needs(seg, position int) (stack.Record, bool, error) {
	rec, newest, err := r.source.NewestAt(seg, position)
	if !newest || rec.Place != segment.Tombstone {
		return rec, newest, err
	}
	_, _, older, err := r.source.Newest(r.from, rec.ID)
	return rec, err != nil || older.Place != segment.Tombstone, nil // a tombstone also has to hide a damaged entry
}

// consider adds an entry to the plan, or a tombstone to the output, if it is needed.
func (r *rewrite) consider(seg, position int) error {
	var rec stack.Record
	var needed bool
	err := r.source.View(func() (err error) {
		rec, needed, err = r.needs(seg, position)
		return err
	})
	if err != nil || !needed {
		return err
	}
	if rec.Place == segment.Tombstone {
		return r.output.Add(rec.ID, "", segment.Tombstone, 0)
	}
	rec.Cluster = math.MaxInt64
	if r.Cluster != nil {
		if cluster, ok := r.Cluster(rec.ID); ok {
			rec.Cluster = cluster
		}
	}
	r.meter.Total += int64(r.source.RecordBytes(rec.Place.Count()))
	return r.plan.Add(rec)
}

// arrange sorts the plan.
func (r *rewrite) arrange(ctx context.Context) error {
	err := r.plan.Sort(ctx, func(a, b stack.Record) int { return cmp.Or(cmp.Compare(a.Cluster, b.Cluster), stack.InFileOrder(a, b)) })
	r.start = time.Now()
	if err != nil || r.Order != OrderCluster {
		return err
	}
	r.meter.Total *= 2 // each record is read for its direction, and again to be copied
	list := spill.List[direction]{Scratch: r.output.Dir.Scratch}
	defer list.Close()
	projector := newProjector(r.source.Manifest.Shape)
	err = r.readPlan(ctx, func(rec stack.Record, name string, data []byte) error {
		return list.Add(projector.direction(rec, segment.DecodeRecord(r.source.Codec(), rec.ID, name, data)))
	})
	if err != nil {
		return err
	}
	directions, err := list.Slice()
	if err != nil {
		return err
	}
	began := time.Now()
	for cluster := range spill.Runs(directions, func(s direction) int64 { return s.Cluster }) {
		if err := orderBySimilarity(ctx, cluster); err != nil {
			return err
		}
	}
	r.start = r.start.Add(time.Since(began)) // time without IO earns no burst afterwards
	plan, err := r.plan.Slice()
	for i := range plan {
		plan[i] = directions[i].Record
	}
	return err
}

// copyPlan puts the planned documents into the output.
func (r *rewrite) copyPlan(ctx context.Context) error {
	if r.convertTo == nil {
		return r.readPlan(ctx, func(rec stack.Record, name string, data []byte) error {
			return r.output.Put(rec.ID, name, rec.Place.Count(), len(data), func(record []byte) { copy(record, data) })
		})
	}
	e := segment.NewEncoder(r.output, *r.convertTo)
	err := r.readPlan(ctx, func(rec stack.Record, name string, data []byte) error {
		return e.Put(segment.DecodeRecord(r.source.Codec(), rec.ID, name, data))
	})
	if err != nil {
		return err
	}
	return e.Finish(ctx)
}

// readPlan reads and verifies the planned records in order.
func (r *rewrite) readPlan(ctx context.Context, visit func(rec stack.Record, name string, data []byte) error) error {
	f := segment.Fetcher{Meter: &r.meter}
	err := r.plan.Each(ctx, func(rec stack.Record) error {
		g := r.source.Segments[rec.Segment]
		return f.Add(g.Data, rec.Place.Offset(), r.source.RecordBytes(rec.Place.Count()), func(data []byte, readErr error) error {
			var name string
			err := r.source.View(func() (err error) {
				name, err = g.Name(int(rec.Position))
				return err
			})
			if err = cmp.Or(err, g.Data.Verify(data, rec.Checksum, readErr)); err != nil {
				return damage.WithRepairAdvice(rec.ID, name, err)
			}
			return visit(rec, name, data)
		})
	})
	if err != nil {
		return err
	}
	return f.Flush()
}

// report tells the caller of progress, and waits for as long as the work is ahead of its rate.
func (r *rewrite) report(done, total int64) {
	if r.Progress != nil {
		r.Progress(done, total)
	}
	if r.BytesPerSecond > 0 {
		due := r.start.Add(time.Duration(float64(done) / float64(r.BytesPerSecond) * float64(time.Second)))
		select {
		case <-time.After(time.Until(due)):
		case <-r.meter.Ctx.Done():
		}
	}
}

// rewriteFrom replaces the manifest's segments from r.from on with a single segment that holds their live
// records. If it fails, it leaves the list as it was and no files behind.
func rewriteFrom(ctx context.Context, t *commit.Transaction, r rewrite) (err error) {
	segments := t.Manifest.Segments
	r.to = len(segments)
	r.output, err = t.NewSegment(segments[len(segments)-1].Newest, nil)
	if err != nil {
		return err
	}
	written, err := r.run(ctx)
	if err != nil {
		return err
	}
	t.Manifest.Segments = slices.Concat(segments[:r.from], written)
	return nil
}
