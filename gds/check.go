package gds

import (
	"context"
	"errors"

	"github.com/gdsembed/gdsembed/gds/internal/cache"
	"github.com/gdsembed/gdsembed/gds/internal/fetch"
)

// Check is a quick probe for a service's health checks. It fails with [device.ErrFailed] if the GPU has
// failed for good, and otherwise if a data file is missing or cut short, or the disk gives no sound
// document. One damaged document does not fail it: [index.Store.Verify] finds those.
func (e *Engine) Check(ctx context.Context) error {
	r, err := e.begin(ctx)
	if err != nil {
		return err
	}
	r.Cache.Close()
	r.Cache = cache.View{} // the disk is what is in question
	defer func() {
		r.Cost = fetch.Cost{} // it is no work of the user's, so the Stats leave it out
		r.end(new(error))
	}()
	if err := e.dev.Wait(); err != nil {
		return err
	}
	if err := r.Snapshot.CheckSizes(); err != nil {
		return err
	}
	return r.readAny()
}

// readAny reads documents that lie ever further apart, until one is sound.
func (r *call) readAny() (failure error) {
	const spread, furthest = 16, 1 << 16
	position, next := 0, 1
	for id, err := range r.Snapshot.Store.IDs() {
		position++
		if err != nil || position > furthest {
			return errors.Join(failure, err)
		}
		if position < next {
			continue
		}
		next *= spread
		documents := r.Select([]int64{id}, fetch.Options{})
		failure = r.nameDocument(documents.Fetch(fetch.Discard{}))
		documents.Close()
		if !errors.Is(failure, ErrCorrupt) {
			break
		}
	}
	return failure
}
