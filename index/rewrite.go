package index

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"time"
)

// rewrite replaces the segments of source, starting with from, by one that holds their live
// records. It is how a store is compacted, how small segments are merged, and how records are put
// in cluster order.
type rewrite struct {
	CompactOptions
	tx     *transaction
	source *Store
	from   int
	gentle bool

	output *builder
	plan   spill[record] // the records to copy, in their new order
	meter  meter
	start  time.Time
}

// run changes the transaction's list of segments only if it succeeds. It runs under guard.
func (r *rewrite) run(ctx context.Context) (err error) {
	segments := r.source.segments
	if r.output, err = r.tx.newBuilder(segments[len(segments)-1].Newest, ""); err != nil {
		return err
	}
	defer r.output.close()
	r.output.data.gentle = r.gentle
	r.plan.workspace = r.tx.workspace
	defer r.plan.close()
	r.meter = meter{ctx: ctx, report: r.report}

	for i := r.from; i < len(segments); i++ {
		for position := range segments[i].table.length {
			if err := cmp.Or(r.consider(i, position), ctx.Err()); err != nil {
				return err
			}
		}
	}
	if err := r.arrange(ctx); err != nil {
		return err
	}
	if err := r.readPlan(ctx, func(_ record, doc Document) error { return r.output.put(doc) }); err != nil {
		return err
	}
	kept := r.tx.manifest.Segments[:r.from:r.from]
	if r.output.entries.length > 0 {
		meta, err := r.output.finish(ctx)
		if err != nil {
			return err
		}
		kept = append(kept, meta)
	}
	r.tx.manifest.Segments = kept
	return nil
}

// consider plans to copy an entry if it is a live record. A tombstone is kept if it is the newest
// entry for a document that a remaining segment holds.
func (r *rewrite) consider(segment, position int) error {
	var rec record
	var keep bool
	err := r.source.view(func() (err error) {
		if rec, err = r.source.recordAt(segment, position); err != nil {
			return err
		}
		newest, _, _, err := r.source.newest(len(r.source.segments), rec.id)
		if keep = newest == segment; err != nil || !keep || rec.place != tombstone {
			return err
		}
		_, _, older, err := r.source.newest(r.from, rec.id)
		keep = older.place != tombstone
		return err
	})
	if err != nil || !keep {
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
	r.meter.total += int64(r.source.manifest.Shape.RecordBytes(rec.place.count()))
	return r.plan.add(rec)
}

func inFileOrder(a, b record) int {
	return cmp.Or(cmp.Compare(a.segment, b.segment), cmp.Compare(a.place, b.place))
}

// arrange sorts the plan.
func (r *rewrite) arrange(ctx context.Context) error {
	err := r.plan.sort(ctx, func(a, b record) int { return cmp.Or(cmp.Compare(a.cluster, b.cluster), inFileOrder(a, b)) })
	r.start = time.Now()
	if err != nil || r.Order != OrderCluster {
		return err
	}
	r.meter.total *= 2 // each record is read for its sketch, and again to be copied
	list := spill[sketch]{workspace: r.tx.workspace}
	defer list.close()
	sketcher := newSketcher(r.source.manifest.Shape)
	err = r.readPlan(ctx, func(rec record, doc Document) error { return list.add(sketcher.sketch(rec, doc)) })
	if err != nil {
		return err
	}
	sketches, err := list.slice()
	if err != nil {
		return err
	}
	began := time.Now()
	for cluster := range runs(sketches, func(s sketch) int64 { return s.cluster }) {
		if err := orderBySimilarity(ctx, cluster); err != nil {
			return err
		}
	}
	r.start = r.start.Add(time.Since(began)) // time without IO earns no burst afterwards
	plan, err := r.plan.slice()
	for i := range plan {
		plan[i] = sketches[i].record
	}
	return err
}

// readPlan reads and verifies the planned documents in order.
func (r *rewrite) readPlan(ctx context.Context, visit func(record, Document) error) error {
	shape := r.source.manifest.Shape
	f := fetcher{meter: &r.meter}
	err := r.plan.each(ctx, func(rec record) error {
		g := r.source.segments[rec.segment]
		return f.add(&g.data, rec.place.offset(), shape.RecordBytes(rec.place.count()), func(data []byte, readErr error) error {
			var name string
			err := r.source.view(func() (err error) {
				name, err = g.name(int(rec.position))
				return err
			})
			if err = cmp.Or(err, g.data.verify(data, rec.checksum, readErr)); err != nil {
				return fmt.Errorf("%w; replace or delete the document first", inDocument(rec.id, name, err))
			}
			return visit(rec, shape.document(rec.id, name, data))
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
