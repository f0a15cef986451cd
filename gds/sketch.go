package gds

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/gdsembed/gdsembed/gds/internal/gpusketch"
	"github.com/gdsembed/gdsembed/gds/internal/search"
	"github.com/gdsembed/gdsembed/gds/internal/workers"
	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/internal/store"
)

// SketchOptions configures [Engine.BuildSketch]. The zero value suits most stores.
type SketchOptions struct {
	// Queries, up to MaxSketchQueries of them, are what the recall is measured with. Without any,
	// documents that are left out of the training stand in for them.
	Queries []Query
	// CLSWeight is that of the searches to come. See [RerankOptions].
	CLSWeight *float32
	// Centroids is the most to train. More of them make a search read less, and cost it more time on
	// the processor. The default is 32 times the square root of the store's tokens, up to 262,144.
	Centroids int
	// Workers is the most processors to train and assign on. The default is all, up to 16. A GPU
	// engine finds the nearest centroids on the GPU, and by default Options.Workers of them feed it.
	Workers int
	// Wait is limits the wait for a transaction, a compaction or another build to end. The default is
	// Options.WriteWait.
	Wait time.Duration
	// Progress, if set, is called with the work done so far and in all.
	Progress func(done, total int64)
	// Warn, if set, is told of [index.ErrPoorRecall] where the sketch suits the vectors badly.
	// Otherwise Options.Logger is.
	Warn func(warning error)
}

// MaxSketchQueries limits SketchOptions.Queries, each of which is scored against the whole store.
const MaxSketchQueries = 1024

// BuildSketch gives the store a sketch, or replaces the one that it has, damaged or not. It trains
// centroids, assigns every token, and compares searches with an exact scan to set the default
// shortlist: see Info().Store.Sketch for what it found.
//
// It rewrites no record, and is one commit. Readers and writers carry on, as in a compaction, and
// what they put meanwhile is in the new sketch.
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
	job, err := search.NewJob(ctx, e.shape(), request)
	if err != nil {
		return err
	}
	return e.besideWriters(ctx, func(ctx context.Context) error {
		return e.buildSketch(ctx, job, options)
	})
}

func (e *Engine) buildSketch(ctx context.Context, job *search.Job, options SketchOptions) (err error) {
	r, err := e.begin(ctx)
	if err != nil {
		return err
	}
	r.background = true
	defer r.end(&err)
	// stage reports progress as the part of the whole between two percentages.
	stage := func(from, to int64) func(done, total int64) {
		return func(done, total int64) {
			if options.Progress != nil {
				options.Progress(100*from+int64(100*float64(to-from)*min(float64(done)/float64(max(total, 1)), 1)), 100*100)
			}
		}
	}
	var found store.Measurement
	build := store.BuildOptions{
		Centroids: options.Centroids, Workers: options.Workers, Wait: cmp.Or(options.Wait, e.options.WriteWait), Training: stage(0, 20), Assigning: stage(20, 40),
		Measure: func(trial *store.Store, heldOut []int64) (_ store.Measurement, err error) {
			found, err = r.searcher().Measure(trial, job, heldOut, len(e.runtime.workspaces), stage(40, 100))
			return found, err
		},
	}
	if e.dev.IsGPU() {
		build.NewMatcher, build.Workers = e.sketchGPU().NewMatcher, cmp.Or(options.Workers, len(e.runtime.workspaces))
	}
	if err := store.BuildSketch(r.Ctx, e.dir, build); err != nil {
		return err
	}
	stage(0, 100)(1, 1)
	if found.Recall < search.WantedRecall {
		e.warner(options.Warn)(fmt.Errorf("%w: the sketch suits these vectors badly: a shortlist of %d holds only %.1f%% of the exact top %d; use a longer one, more centroids or an exact search",
			index.ErrPoorRecall, found.Shortlist, 100*found.Recall, base.DefaultTopK))
	}
	return nil
}

func (e *Engine) sketchGPU() gpusketch.GPU {
	return gpusketch.GPU{Device: e.dev, Alloc: e.runtime.pipeline.Pool.Alloc}
}

const (
	// stallingGrowth is how outgrown a sketch may be before writers wait for its retraining. They could
	// otherwise outrun it for good, and searches would read ever more.
	stallingGrowth = 3
	// retrainingPause follows a failure, whose cause is likely to last.
	retrainingPause = time.Minute
)

// retrainer builds an outgrown sketch again, in the background.
type retrainer struct {
	runMu     sync.Mutex
	done      chan struct{} // nil while it is not running
	notBefore time.Time
}

// keepSketchFit follows a commit. It starts a retraining if one is due.
func (e *Engine) keepSketchFit(ctx context.Context) {
	outgrown := e.outgrown()
	if outgrown < 1 || e.options.ManualRetraining {
		return
	}
	t := &e.retrainer
	t.runMu.Lock()
	if t.done == nil && time.Now().After(t.notBefore) {
		t.done = make(chan struct{})
		go e.retrain()
	}
	done := t.done
	t.runMu.Unlock()
	if done != nil && outgrown >= stallingGrowth {
		select {
		case <-done:
		case <-ctx.Done(): // the commit has been made, so this is no failure
		}
	}
}

func (e *Engine) outgrown() float64 { return e.snapshots.Peek().Info.Sketch.Outgrown }

func (e *Engine) retrain() {
	t := &e.retrainer
	for {
		e.options.Logger.Info("retraining the sketch", "outgrown", e.outgrown())
		// Half of the processors are left to searches.
		err := e.BuildSketch(context.Background(), SketchOptions{Workers: max(workers.Available()/2, 1), Wait: time.Second})
		t.runMu.Lock()
		if err == nil && e.outgrown() >= 1 { // by what was put meanwhile
			t.runMu.Unlock()
			continue
		}
		if err != nil && !errors.Is(err, ErrClosed) && !errors.Is(err, index.ErrLocked) {
			t.notBefore = time.Now().Add(retrainingPause)
			e.reportWarnings([]error{fmt.Errorf("retraining the sketch: %w", err)})
		}
		close(t.done)
		t.done = nil
		t.runMu.Unlock()
		return
	}
}
