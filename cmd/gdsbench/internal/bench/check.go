package bench

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/view"
	"github.com/x448/float16"
)

// checkedProducts bounds the multiplications spent on checking one query's scores in float64.
const checkedProducts = 200e6

// check repeats a request, and compares its result with documents that the store reads by itself.
// It returns the number of documents that it compared.
func (r *runner) check(ctx context.Context, store *index.Store, q request) (int, error) {
	batch, hits, _, err := r.one(ctx, q)
	if err != nil {
		return 0, err
	}
	if batch != nil {
		return len(q.ids), errors.Join(checkBytes(store, batch), batch.Release())
	}
	if distinct := len(slices.Compact(slices.Sorted(slices.Values(q.ids)))); len(hits) != distinct && !r.hasRecall() {
		return 0, fmt.Errorf("the engine returned %d hits for %d documents", len(hits), distinct)
	}
	checked, tolerance := 0, 1e-3
	if store.Info().Encoding != index.EncodingFP16 {
		tolerance = 2e-3 // decoded values are rounded to fp16
	}
	for products := 0; checked < len(hits) && products < checkedProducts; checked++ {
		hit := hits[checked]
		doc, err := store.Get(hit.ID)
		if err != nil {
			return 0, err
		}
		if want := exactScore(q.query, doc, store.Info().Shape, float64(*cmp.Or(r.CLSWeight, new(float32(0.5))))); !(math.Abs(float64(hit.Score)-want) <= tolerance*max(1, math.Abs(want))) {
			return 0, fmt.Errorf("the engine scored document %d %v, and float64 gives %v", hit.ID, hit.Score, want)
		}
		products += len(q.query.BOW) * len(doc.BOW)
	}
	return checked, nil
}

func checkBytes(store *index.Store, batch *gds.Batch) error {
	cls, bow := make([]byte, batch.CLS.Size()), make([]byte, batch.BOW.Size())
	if err := errors.Join(batch.CLS.Download(cls), batch.BOW.Download(bow)); err != nil {
		return err
	}
	for _, id := range batch.IDs {
		doc, err := store.Get(id)
		if err != nil {
			return err
		}
		padding := make([]float16.Float16, max(batch.PadTo*store.Info().Shape.BOW-len(doc.BOW), 0))
		var sameCLS, sameBOW bool
		cls, sameCLS = bytes.CutPrefix(cls, view.Bytes(doc.CLS))
		bow, sameBOW = bytes.CutPrefix(bow, view.Bytes(slices.Concat(doc.BOW, padding)))
		if !sameCLS || !sameBOW {
			return fmt.Errorf("the engine returned wrong bytes for document %d", id)
		}
	}
	return nil
}

func exactScore(q gds.Query, doc index.Document, shape index.Shape, clsWeight float64) float64 {
	dot := func(query []float32, stored []float16.Float16) (sum float64) {
		for i, value := range stored {
			sum += float64(query[i]) * float64(value.Float32())
		}
		return sum
	}
	var cls, maxSim float64
	if len(q.CLS) > 0 {
		cls = dot(q.CLS, doc.CLS)
	}
	for i := 0; len(doc.BOW) > 0 && i < len(q.BOW); i++ {
		best := math.Inf(-1)
		for token := range slices.Chunk(doc.BOW, shape.BOW) {
			best = max(best, dot(q.BOW[i], token))
		}
		maxSim += best
	}
	if shape.CLS > 0 && shape.BOW > 0 {
		return clsWeight*cls + (1-clsWeight)*maxSim
	}
	return cls + maxSim
}
