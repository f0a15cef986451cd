package gds

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/gdsembed/gdsembed/internal/cpus"
)

const (
	// retrainingDelay lets a short-lived engine close without starting work that it would only give up.
	retrainingDelay = 250 * time.Millisecond
	// retrainingPause follows a failure, whose cause is likely to last.
	retrainingPause = time.Minute
)

// retrainer builds the sketch in the background whenever one is due. That is written in the manifest, so an
// engine also takes up a build that another engine began and did not finish.
type retrainer struct{ running atomic.Bool }

// retrainIfDue starts the background build, unless it is running. It is called for each new snapshot.
func (e *Engine) retrainIfDue(due bool) {
	if due && !e.options.ManualRetraining && !e.retrainer.running.Swap(true) {
		e.inBackground(e.retrain)
	}
}

// inBackground runs work that Close ends and waits for. It does nothing in a closed engine.
func (e *Engine) inBackground(work func(context.Context)) {
	if ctx, leave, err := e.enter(context.Background()); err == nil {
		go func() {
			defer leave()
			work(ctx)
		}()
	}
}

func (e *Engine) retrain(ctx context.Context) {
	for pause := retrainingDelay; sleep(ctx, pause) && e.snapshots.Peek().Info.SketchDue; {
		if e.runtime.retrainingTurn.Acquire(ctx, 1) != nil {
			break
		}
		e.options.Logger.Info("building the sketch, which is due", "store", e.dir)
		// Half of the processors are left to searches.
		err := e.BuildSketch(ctx, SketchOptions{IfDue: true, Workers: cpus.Half()})
		e.runtime.retrainingTurn.Release(1)
		switch pause = retrainingDelay; {
		case err == nil || ctx.Err() != nil:
		case errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS):
			e.options.Logger.Info("the sketch is due, but this engine cannot write the store", "cause", err)
			return // and it stays marked as running, so that it is not tried again
		default:
			e.reportWarnings([]error{fmt.Errorf("building the sketch: %w", err)})
			pause = retrainingPause
		}
	}
	e.retrainer.running.Store(false)
	if ctx.Err() == nil {
		e.retrainIfDue(e.snapshots.Peek().Info.SketchDue) // a commit may have come since the last look
	}
}

// sleep reports whether the whole time passed before ctx ended.
func sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-time.After(duration):
		return true
	case <-ctx.Done():
		return false
	}
}
