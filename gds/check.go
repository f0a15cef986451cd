package gds

import (
	"context"
	"errors"

	"github.com/gdsembed/gdsembed/gds/internal/cache"
	"github.com/gdsembed/gdsembed/gds/internal/fetch"
)

// Check is a quick probe for a service's health checks. It fails with [device.ErrFailed] if the GPU has
// failed for good, and otherwise if a data file is missing or cut short, or no intact document can be read
// from the disk. One damaged document does not fail it: [index.Store.Verify] finds those.
func (e *Engine) Check(ctx context.Context) error {
	r, err := e.begin(ctx)
	if err != nil {
		return err
	}
	r.Cache.Close()
	r.Cache = cache.View{} // a cached document would say nothing about the disk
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

// readAny reads the 1st, 16th, 256th document and so on, until it finds an intact document.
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
