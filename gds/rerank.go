package gds

import (
	"cmp"
	"context"
	"slices"

	"github.com/gdsembed/gdsembed/gds/internal/fetch"
	"github.com/gdsembed/gdsembed/gds/internal/ranking"
	"github.com/gdsembed/gdsembed/gds/internal/shortlist"
	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/codec"
	"github.com/gdsembed/gdsembed/internal/invalid"
)

// Hit is a ranked document.
type Hit struct {
	ID    int64   `json:"id"`
	Score float32 `json:"score"`
	// Scored is false beyond RerankOptions.Depth. Score is then just 1 less than the hit above,
	// so that sorting by score keeps the order.
	Scored bool `json:"scored"`
}

// Rerank scores candidates straight from storage and returns them best first: each id once, ties
// in candidate order, and without FAISS's filler id −1.
func (e *Engine) Rerank(ctx context.Context, query Query, ids []int64, options RerankOptions) ([]Hit, error) {
	return only(e.RerankBatch(ctx, []Query{query}, [][]int64{ids}, options))
}

// RerankBatch is Rerank for several queries, each with its own candidates. A document that they
// share is read once.
func (e *Engine) RerankBatch(ctx context.Context, queries []Query, ids [][]int64, options RerankOptions) (_ [][]Hit, err error) {
	job, err := newBatchScoring(ctx, e.shape, queries, ids, options)
	if err != nil {
		return nil, err
	}
	r, err := e.begin(ctx)
	if err != nil {
		return nil, err
	}
	defer r.end(&err)
	return rerank(r, job, ids, nil, hitsOf(ids))
}

// earlierScore returns the score that a document at a location has been given already, if any.
type earlierScore func(id int64, at index.Location) (float32, bool)

// rerank chooses the documents that the lists need, fetches them into scores, and ranks. earlier may be nil.
func rerank[H any](r *request, job *scoring, lists [][]int64, earlier earlierScore, newHit func(int, int, float32, bool) H) ([][]H, error) {
	candidates, err := ranking.New(r.Ctx, lists, job.clsWeight)
	if err != nil {
		return nil, err
	}
	defer candidates.Close()
	if job.Depth > 0 || job.Shortlist != 0 {
		if err := r.cutToDepth(candidates, job); err != nil {
			return nil, err
		}
	}
	if job.Shortlist != 0 {
		if err := r.cutToShortlist(candidates, job); err != nil {
			return nil, err
		}
	}
	if earlier != nil {
		if err := r.restoreScores(candidates, earlier); err != nil {
			return nil, err
		}
	}
	if err := r.score(candidates, job, fetch.Options{SkipMissing: job.SkipMissing}); err != nil {
		return nil, err
	}
	return ranking.Hits(candidates, job.TopK, newHit)
}

// cutToDepth keeps each list's first candidates. Those that the store lacks do not count.
func (r *request) cutToDepth(candidates *ranking.Ranking, job *scoring) error {
	ids := candidates.Documents()
	err := r.Locate(ids, func(doc int, at index.Location) error {
		if at.Segment >= 0 {
			return nil
		}
		if !job.SkipMissing {
			return &fetch.Error{ID: ids[doc], Err: ErrNotFound}
		}
		candidates.Drop(doc)
		return nil
	})
	if err != nil {
		return err
	}
	return candidates.Cut(job.Depth)
}

// cutToShortlist keeps the candidates that the sketch ranks best.
func (r *request) cutToShortlist(candidates *ranking.Ranking, job *scoring) (err error) {
	source, err := r.source(r.Snapshot.Store)
	if err != nil {
		return err
	}
	if source.Sketch == nil {
		return invalid.Errorf("a shortlist needs a sketch, and %s has none; build one with gdsbench sketch or Engine.BuildSketch", r.engine.dir)
	}
	if err := r.useGPU(source); err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, source.Close()) }()
	count := job.shortlistLength(source, job.Shortlist)
	return candidates.Choose(func(query int, ids []int64) ([]int64, error) {
		if len(ids) <= count {
			return ids, nil
		}
		return r.choose(source, job.queries[query], job.clsWeight, shortlist.Filter{}, func(c *shortlist.Chooser) ([]int64, error) { return c.Among(ids, count) })
	})
}

// restoreScores spares one query the documents that have scores already.
func (r *request) restoreScores(candidates *ranking.Ranking, earlier earlierScore) error {
	ids := candidates.Documents()
	err := r.Locate(ids, func(doc int, at index.Location) error {
		if at.Segment < 0 {
			return nil // for the fetch to report or skip
		}
		if value, ok := earlier(ids[doc], at); ok {
			candidates.Restore(candidates.CandidatesOf(doc)[0], value)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return candidates.Narrow()
}

// score fetches the documents that need scores.
func (r *request) score(candidates *ranking.Ranking, job *scoring, options fetch.Options) error {
	documents := r.Select(candidates.Documents(), options)
	defer documents.Close()
	scores := fetch.NewScores(candidates, job.queries, r.Snapshot.Codec)
	err := documents.Fetch(scores)
	return cmp.Or(err, scores.Close())
}

// Score is Rerank for documents that were read already, packed or padded. It does no IO, so it
// ignores Shortlist. In an encoded store it scores the decoded fp16 values, so its scores can differ
// from Rerank's by their rounding.
func (e *Engine) Score(ctx context.Context, query Query, batch *Batch, options RerankOptions) (_ []Hit, err error) {
	if batch == nil || len(batch.IDs) != len(batch.Lengths) {
		return nil, invalid.Errorf("the batch is nil, or does not have a length for each id")
	}
	lists := [][]int64{batch.IDs}
	job, err := newBatchScoring(ctx, e.shape, []Query{query}, lists, options)
	if err != nil {
		return nil, err
	}
	r, err := e.begin(ctx)
	if err != nil {
		return nil, err
	}
	defer r.end(&err)
	if err := r.checkMatrices(&batch.Matrices); err != nil {
		return nil, err
	}
	if len(batch.Lengths) > 0 && batch.PadTo > 0 && int(slices.Max(batch.Lengths)) > batch.PadTo {
		return nil, invalid.Errorf("the batch has a document of more tokens than its PadTo, %d", batch.PadTo)
	}
	candidates, err := ranking.New(r.Ctx, lists, job.clsWeight)
	if err != nil {
		return nil, err
	}
	defer candidates.Close()
	if err := candidates.Cut(job.Depth); err != nil {
		return nil, err
	}
	scores := fetch.NewScores(candidates, job.queries, codec.Plain(e.shape.CLS, e.shape.BOW))
	err = scores.ScoreMatrices(&r.Request, &fetch.Matrices{CLS: batch.CLS, BOW: batch.BOW, Rows: fetch.NewRows(batch.Lengths, batch.PadTo)})
	if err = cmp.Or(err, scores.Close()); err != nil {
		return nil, err
	}
	return only(ranking.Hits(candidates, job.TopK, hitsOf(lists)))
}

func hitsOf(lists [][]int64) func(query, position int, score float32, scored bool) Hit {
	return func(query, position int, score float32, scored bool) Hit {
		return Hit{lists[query][position], score, scored}
	}
}

// only takes the results of a batch of one query.
func only[H any](hits [][]H, err error) ([]H, error) {
	if err != nil {
		return nil, err
	}
	return hits[0], nil
}
