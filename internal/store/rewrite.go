package store

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"
)

// rewrite copies the live records of source.Segments[from:to] into one new segment.
// It is how a store is compacted, how small segments are merged, and how records are put in
// cluster order.
type rewrite struct {
	CompactOptions
	source   *Stack
	from, to int
	output   *builder
	// convertTo, if set, has the encoding that fp16 records are converted to. Otherwise their bytes
	// are moved as they are, so that nothing is rounded twice.
	convertTo *manifest

	plan  spill[record] // the records to copy, in their new order
	meter meter
	start time.Time
}

// run returns the new segment, or none if nothing is left for it to hold.
func (r *rewrite) run(ctx context.Context) (written []segmentMeta, err error) {
	r.plan.scratch = r.output.dir.Scratch
	r.meter = meter{ctx: ctx, report: r.report}
	err = guard(func() (err error) {
		written, err = r.write(ctx)
		return err
	})
	r.plan.close()
	r.output.close()
	if len(written) == 0 {
		r.output.discard()
	}
	return written, err
}

func (r *rewrite) write(ctx context.Context) ([]segmentMeta, error) {
	segments := r.source.segments
	for i := r.from; i < r.to; i++ {
		for position := range segments[i].table.length {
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
	return finishSegment(ctx, &job{builder: r.output, manifest: cmp.Or(r.convertTo, &r.source.manifest), source: r.source, from: r.from, to: r.to})
}

// needs returns an entry, and whether the new segment must have it. It needs a live record, and a
// tombstone that is the newest entry for a document which a remaining segment holds. It runs under View.
func (r *rewrite) needs(segment, position int) (record, bool, error) {
	rec, newest, err := r.source.newestAt(segment, position)
	if !newest || rec.place != tombstone {
		return rec, newest, err
	}
	_, _, older, err := r.source.newest(r.from, rec.id)
	return rec, err != nil || older.place != tombstone, nil // a tombstone also has to hide a damaged entry
}

// consider adds an entry to the plan, or a tombstone to the output, if it is needed.
func (r *rewrite) consider(segment, position int) error {
	var rec record
	var needed bool
	err := r.source.View(func() (err error) {
		rec, needed, err = r.needs(segment, position)
		return err
	})
	if err != nil || !needed {
		return err
	}
	if rec.place == tombstone {
		return r.output.add(rec.id, "", tombstone, 0)
	}
	rec.cluster = math.MaxInt64
	if r.Cluster != nil {
		if cluster, ok := r.Cluster(rec.id); ok {
			rec.cluster = cluster
		}
	}
	r.meter.total += int64(r.source.RecordBytes(rec.place.count()))
	return r.plan.add(rec)
}

// arrange sorts the plan.
func (r *rewrite) arrange(ctx context.Context) error {
	err := r.plan.sort(ctx, func(a, b record) int { return cmp.Or(cmp.Compare(a.cluster, b.cluster), inFileOrder(a, b)) })
	r.start = time.Now()
	if err != nil || r.Order != OrderCluster {
		return err
	}
	r.meter.total *= 2 // each record is read for its direction, and again to be copied
	list := spill[direction]{scratch: r.output.dir.Scratch}
	defer list.close()
	projector := newProjector(r.source.manifest.Shape)
	err = r.readPlan(ctx, func(rec record, name string, data []byte) error {
		return list.add(projector.direction(rec, decodeRecord(r.source.Codec(), rec.id, name, data)))
	})
	if err != nil {
		return err
	}
	directions, err := list.slice()
	if err != nil {
		return err
	}
	began := time.Now()
	for cluster := range runs(directions, func(s direction) int64 { return s.cluster }) {
		if err := orderBySimilarity(ctx, cluster); err != nil {
			return err
		}
	}
	r.start = r.start.Add(time.Since(began)) // time without IO earns no burst afterwards
	plan, err := r.plan.slice()
	for i := range plan {
		plan[i] = directions[i].record
	}
	return err
}

// copyPlan puts the planned documents into the output.
func (r *rewrite) copyPlan(ctx context.Context) error {
	if r.convertTo == nil {
		return r.readPlan(ctx, func(rec record, name string, data []byte) error {
			return r.output.put(rec.id, name, rec.place.count(), len(data), func(record []byte) { copy(record, data) })
		})
	}
	e := newEncoder(r.output, *r.convertTo)
	err := r.readPlan(ctx, func(rec record, name string, data []byte) error {
		return e.put(decodeRecord(r.source.Codec(), rec.id, name, data))
	})
	if err != nil {
		return err
	}
	return e.finish(ctx)
}

// readPlan reads and verifies the planned records in order.
func (r *rewrite) readPlan(ctx context.Context, visit func(rec record, name string, data []byte) error) error {
	f := fetcher{meter: &r.meter}
	err := r.plan.each(ctx, func(rec record) error {
		g := r.source.segments[rec.segment]
		return f.add(g.data, rec.place.offset(), r.source.RecordBytes(rec.place.count()), func(data []byte, readErr error) error {
			var name string
			err := r.source.View(func() (err error) {
				name, err = g.name(int(rec.position))
				return err
			})
			if err = cmp.Or(err, g.data.verify(data, rec.checksum, readErr)); err != nil {
				return repairAdvice(rec.id, name, err)
			}
			return visit(rec, name, data)
		})
	})
	if err != nil {
		return err
	}
	return f.flush()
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
		case <-r.meter.ctx.Done():
		}
	}
}

// rewriteFrom replaces the manifest's segments from r.from on by one with their live records. If it
// fails, it leaves the list as it was and no files behind.
func rewriteFrom(ctx context.Context, t *transaction, r rewrite) (err error) {
	segments := t.manifest.Segments
	r.to = len(segments)
	r.output, err = t.newSegment(segments[len(segments)-1].Newest, nil)
	if err != nil {
		return err
	}
	written, err := r.run(ctx)
	if err != nil {
		return err
	}
	t.manifest.Segments = slices.Concat(segments[:r.from], written)
	return nil
}
