package gds

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/gdsembed/gdsembed/gds/internal/gpusketch"
	"github.com/gdsembed/gdsembed/gds/internal/search"
	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/internal/store"
)

// SketchOptions configures [Engine.BuildSketch]. The zero value suits most stores. The store keeps
// CLSWeight, Centroids and NoResiduals for every retraining.
type SketchOptions struct {
	// Queries, up to MaxSketchQueries of them, are what the recall is measured with. They have no effect on
	// searches. Without any, a store of up to a million tokens is measured with its own documents as queries,
	// and a larger store is not measured.
	Queries []Query
	// CLSWeight is the weight that those queries are searched with.
	CLSWeight *float32
	// Centroids is the most to train. More of them make a search refine fewer documents, and cost it more time
	// to score them. The default is 32 times the square root of the store's tokens, up to 262,144.
	Centroids int
	// NoResiduals saves 20 bytes of memory for each token of width 128, and makes a search read about 15 times
	// as many records. Stores of 1 or 2 bits never have residuals.
	NoResiduals bool
	// IfDue builds nothing unless Info().Store.SketchDue is set, and takes the options that the store has kept.
	IfDue bool

	// Workers is the most processors to train and assign on. The default is all, up to 16. A GPU
	// engine finds the nearest centroids on the GPU, and those processors feed it.
	Workers int
	// Wait is how long to wait for a transaction, a compaction or another build to end, before giving
	// up with [index.ErrLocked]. The default is Options.WriteWait.
	Wait time.Duration
	// Progress, if set, is called with the work done so far and in all.
	Progress func(done, total int64)
	// Warn, if set, is told of [index.ErrPoorRecall] where the measured recall is under 0.98.
	// Otherwise Options.Logger is.
	Warn func(warning error)
}

// MaxSketchQueries limits SketchOptions.Queries, each of which is scored against the whole store.
const MaxSketchQueries = 1024

const (
	// Documents stand in for queries only where scoring at least leastStandIns of them against the whole store
	// takes no more than standInBudget products of a query with a token.
	standInBudget               = 1 << 24
	leastStandIns, mostStandIns = 16, 64
	// poorRecall is far enough under the default recall that a small sample does not reach it by chance.
	poorRecall = 0.98
)

// BuildSketch gives the store a sketch, or replaces the sketch that it has, damaged or not. It trains
// centroids and assigns every token. It then compares searches with an exact scan, as SketchOptions.Queries
// describes: see Info().Store.Sketch for what it found.
//
// It rewrites no record. Readers and writers carry on, as in a compaction, and what they put meanwhile is
// in the new sketch.
func (e *Engine) BuildSketch(ctx context.Context, options SketchOptions) error {
	if len(options.Queries) > MaxSketchQueries || options.Workers < 0 {
		return invalid.Errorf("%d queries and %d workers: give up to %d queries, and no negative number", len(options.Queries), options.Workers, MaxSketchQueries)
	}
	if e.shape() == (index.Shape{}) {
		return invalid.Errorf("the store is empty, so there is nothing to sketch; put documents first")
	}
	request, err := e.newRequest(options.Queries, SearchOptions{CLSWeight: options.CLSWeight})
	if err != nil {
		return err
	}
	given, err := search.NewJob(ctx, e.shape(), request)
	if err != nil {
		return err
	}
	// stage reports progress as the part of the whole between two percentages.
	stage := func(from, to int64) func(done, total int64) {
		return func(done, total int64) {
			if options.Progress != nil {
				options.Progress(100*from+int64(100*float64(to-from)*min(float64(done)/float64(max(total, 1)), 1)), 100*100)
			}
		}
	}
	build := store.BuildOptions{
		SketchOptions: store.SketchOptions{Centroids: options.Centroids, NoResiduals: options.NoResiduals, CLSWeight: options.CLSWeight},
		IfDue:         options.IfDue, Workers: options.Workers, Wait: cmp.Or(options.Wait, e.options.WriteWait), Training: stage(0, 40), Assigning: stage(40, 90),
	}
	if e.dev.IsGPU() {
		build.NewMatcher = e.runtime.sketchGPU().NewMatcher
	}
	built := true
	err = e.besideWriters(ctx, func(ctx context.Context) error {
		err := store.BuildSketch(ctx, e.files(), e.dir, build)
		if errors.Is(err, store.ErrNotDue) {
			built, err = false, nil
		}
		return err
	})
	if err != nil {
		return err
	}
	if built {
		err = e.measureSketch(ctx, given, build.Wait, stage(90, 100), e.warner(options.Warn))
	}
	stage(0, 100)(1, 1)
	return err
}

// measureSketch compares searches with an exact scan, and commits what it finds.
func (e *Engine) measureSketch(ctx context.Context, given *search.Job, wait time.Duration, progress func(done, total int64), warn func(error)) (err error) {
	r, err := e.begin(ctx)
	if err != nil {
		return err
	}
	r.background = true
	defer r.end(&err)
	info, jobs := r.Snapshot.Info, []*search.Job{given}
	if len(given.Queries) == 0 {
		count := int(min(standInBudget/max(info.Tokens, info.Documents, 1), mostStandIns))
		if count < leastStandIns {
			return nil
		}
		kept := base.Options{CLSWeight: cmp.Or(r.Snapshot.Store.Manifest.SketchOptions, new(store.SketchOptions)).CLSWeight}
		if jobs, err = r.searcher().StandIns(count, kept.Weight(info.Shape)); err != nil {
			return err
		}
	}
	c, err := r.searcher().Compare(jobs, func(documents int) { progress(int64(documents), info.Documents) })
	if err != nil || c.Exact == 0 {
		return err
	}
	if c.Recall() < poorRecall {
		warn(fmt.Errorf("%w: searches found only %.1f%% of the exact top %d; ask for a higher recall, or build the sketch with more centroids",
			index.ErrPoorRecall, 100*c.Recall(), base.DefaultTopK))
	}
	found := store.Measurement{Recall: c.Recall(), Shortlist: int(c.ByRecords) / c.Queries, Queries: c.Queries, GivenQueries: len(given.Queries) > 0}
	return e.inTurn(r.Ctx, e.writeTurn, func(ctx context.Context) error { return e.serve(r.Snapshot.Store.RecordRecall(ctx, found, wait)) })
}

func (rt *Runtime) sketchGPU() gpusketch.GPU {
	return gpusketch.GPU{Device: rt.dev, Alloc: rt.pipeline.Pool.Alloc}
}
