// Package search answers a request on one snapshot of a store. It chooses the documents that are worth
// reading, has package fetch read and score them, and collects the hits.
package search

import (
	"context"
	"fmt"
	"slices"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/score"
)

// Job is a request that has been checked, with its queries in the form that the kernels take. It shares
// the request's memory.
type Job struct {
	Options   base.Options
	Queries   []score.Query
	CLSWeight float32
	Top       int
}

// NewJob checks a request against a store's shape, and rounds its query tokens to fp16.
func NewJob(ctx context.Context, shape base.Shape, request *base.Request) (*Job, error) {
	if err := request.Check(shape); err != nil {
		return nil, err
	}
	job := &Job{request.Options, make([]score.Query, request.Queries.Len()), request.Weight(shape), request.Top()}
	for i, given := range request.Queries.Items() {
		if i > 0 && ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		query := &job.Queries[i]
		if _, err := given.CLS.Halves(); err != nil { // within fp16's range, no score can overflow
			return nil, fmt.Errorf("the cls of %s: %w", request.QueryLabel(i), err)
		}
		if query.CLS = given.CLS.Singles(); len(query.CLS) != shape.CLS { // it has no weight
			query.CLS = make([]float32, shape.CLS)
		}
		tokens, err := given.BOW.Halves()
		if err != nil {
			return nil, fmt.Errorf("the bow of %s: %w", request.QueryLabel(i), err)
		}
		if shape.BOW > 0 {
			query.Tokens = tokens
		}
	}
	return job, nil
}

// FollowsRule reports whether the stopping rule decides how much a search reads.
func (j *Job) FollowsRule() bool {
	return !j.Options.Exact && j.Options.Shortlist <= 0 && j.Options.WantedRecall() < 1 && j.Options.GroupBy == ""
}

// ListedIDs is the number of ids in the job's Only and Except, and of values in its Where.
func (j *Job) ListedIDs() int {
	return j.Options.Only.Len() + j.Options.Except.Len() + j.Options.Where.Values()
}

// CopyOf returns a job for one of the queries, which shares no memory with the request.
func (j *Job) CopyOf(query int) *Job {
	own := *j
	own.Queries = []score.Query{{CLS: slices.Clone(j.Queries[query].CLS), Tokens: slices.Clone(j.Queries[query].Tokens)}}
	own.Options.Only, own.Options.Except = j.Options.Only.Clone(), j.Options.Except.Clone()
	own.Options.Where, own.Options.Metadata = j.Options.Where.For(query), nil
	if least := j.Options.MinScore; least != nil {
		own.Options.MinScore = new(*least)
	}
	return &own
}
