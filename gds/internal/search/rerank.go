package search

import (
	"cmp"

	"github.com/gdsembed/gdsembed/gds/internal/fetch"
	"github.com/gdsembed/gdsembed/gds/internal/ranking"
	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/codec"
	"github.com/gdsembed/gdsembed/internal/invalid"
)

// EarlierScore returns the score that a prefetch has already given the document at a location, if any.
type EarlierScore func(id int64, at index.Location) (float32, bool)

// Rerank scores each query's candidates. If the candidates are names, the hits have those names beside
// their numbers. earlier may be nil.
func (r Searcher) Rerank(job *Job, candidates []base.Keys, earlier EarlierScore) (_ *base.Result, err error) {
	lists := make([][]int64, len(candidates))
	var names [][]string
	for i, keys := range candidates {
		if lists[i], err = r.numbers(keys, job.Options.SkipMissing); err != nil {
			return nil, err
		}
		if keys.Names != nil {
			names = make([][]string, len(candidates))
		}
	}
	for i := range names {
		names[i] = candidates[i].Strings()
	}
	result := new(base.Result)
	return result, r.rerank(result, job, lists, names, earlier)
}

// numbers returns the store's numbers for candidates. An unknown name that may be skipped becomes the filler.
func (r Searcher) numbers(keys base.Keys, skipMissing bool) ([]int64, error) {
	if keys.Names == nil {
		return keys.Numbers, nil
	}
	ids, err := r.Snapshot.Resolve(r.Ctx, keys.Names)
	for i, id := range ids {
		if id < 0 && !skipMissing && !keys.At(i).IsFiller() {
			return nil, base.NotFound(keys.At(i))
		}
	}
	return ids, err
}

// rerank chooses the documents that the lists need, fetches them into scores, and appends the hits.
func (r Searcher) rerank(result *base.Result, job *Job, lists [][]int64, names [][]string, earlier EarlierScore) error {
	candidates, err := ranking.New(r.Ctx, lists, job.CLSWeight)
	if err != nil {
		return err
	}
	defer candidates.Close()
	if job.Options.Depth > 0 || job.Options.Shortlist != 0 {
		if err := r.cutToDepth(candidates, job); err != nil {
			return err
		}
	}
	var outcomes []outcome
	if job.Options.Shortlist != 0 {
		outcomes, err = r.scoreShortlist(candidates, job, earlier)
	} else if err = r.restoreScores(candidates, earlier); err == nil {
		err = r.Score(candidates, job, fetch.Options{SkipMissing: job.Options.SkipMissing})
	}
	if err != nil {
		return err
	}
	for _, o := range outcomes {
		o.countIn(result)
	}
	return candidates.AppendHits(result, job.Top, names)
}

// cutToDepth keeps each list's first candidates. Candidates that the store lacks do not count.
func (r Searcher) cutToDepth(candidates *ranking.Ranking, job *Job) error {
	ids := candidates.Documents()
	err := r.Locate(ids, func(doc int, at index.Location) error {
		if at.Segment >= 0 {
			return nil
		}
		if !job.Options.SkipMissing {
			return base.NotFound(base.Number(ids[doc]))
		}
		candidates.Drop(doc)
		return nil
	})
	if err != nil {
		return err
	}
	return candidates.Cut(job.Options.Depth)
}

// scoreShortlist searches among each query's candidates, and drops the candidates that the search does not read.
func (r Searcher) scoreShortlist(candidates *ranking.Ranking, job *Job, earlier EarlierScore) ([]outcome, error) {
	if !r.Snapshot.Info.HasSketch() {
		return nil, invalid.Errorf("a shortlist needs a sketch, and the store has none; build one with gdsbench sketch or Engine.BuildSketch")
	}
	lists, err := candidates.Wanted()
	if err != nil {
		return nil, err
	}
	outcomes, err := r.seek(job, func(query int) (allowedSet, error) {
		ordinals, err := r.ordinalsOf(&base.IDSet{IDs: lists[query]})
		if err != nil {
			return allowedSet{}, err
		}
		return r.liveAmong(ordinals)
	}, false, earlier)
	for query, o := range outcomes {
		for _, hit := range o.hits {
			candidates.Restore(candidates.CandidateOf(query, hit.Tie), hit.Score)
		}
	}
	return outcomes, err
}

// restoreScores takes the documents that have scores already out of one query's work. earlier may be nil.
func (r Searcher) restoreScores(candidates *ranking.Ranking, earlier EarlierScore) error {
	if earlier == nil {
		return nil
	}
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

// Score fetches the documents that a ranking needs scores for, and gives it those scores.
func (r Searcher) Score(candidates *ranking.Ranking, job *Job, options fetch.Options) error {
	documents := r.Select(candidates.Documents(), options)
	defer documents.Close()
	scores := fetch.NewScores(candidates, job.Queries, r.Snapshot.Codec)
	err := documents.Fetch(scores)
	return cmp.Or(err, scores.Close())
}

// RerankMatrices is Rerank for one query, and for documents that lie in matrices on the device already.
func (r Searcher) RerankMatrices(job *Job, ids []int64, matrices *fetch.Matrices) (*base.Result, error) {
	candidates, err := ranking.New(r.Ctx, [][]int64{ids}, job.CLSWeight)
	if err != nil {
		return nil, err
	}
	defer candidates.Close()
	if err := candidates.Cut(job.Options.Depth); err != nil {
		return nil, err
	}
	shape := r.Snapshot.Info.Shape
	scores := fetch.NewScores(candidates, job.Queries, codec.Plain(shape.CLS, shape.BOW))
	if err := cmp.Or(scores.ScoreMatrices(r.Request, matrices), scores.Close()); err != nil {
		return nil, err
	}
	result := new(base.Result)
	return result, candidates.AppendHits(result, job.Top, nil)
}
