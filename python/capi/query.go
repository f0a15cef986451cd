package main

// #include "private.h"
import "C"

import (
	"cmp"
	"context"

	"github.com/gdsembed/gdsembed/internal/base"
)

func setOf(given *C.ids_in) (*base.IDSet, error) {
	if given == nil {
		return nil, nil
	}
	keys, err := keysOf(given)
	return keys.Set(), err
}

// queryArguments are the parts of a request that come as C's buffers. Only queries cannot be nil.
type queryArguments struct {
	queries                  *C.vectors_in
	only, except, candidates *C.ids_in
	lengths                  *C.buffer_in
}

func (a queryArguments) request(options base.Options) (*base.Request, error) {
	request := &base.Request{Queries: vectorsOf(a.queries), Options: options}
	only, onlyErr := setOf(a.only)
	except, exceptErr := setOf(a.except)
	request.Only, request.Except = only, except
	candidates, err := keysOf(a.candidates)
	if a.candidates != nil && err == nil {
		request.Candidates, err = candidates.Split(copyIn[int32](a.lengths))
	}
	return request, cmp.Or(onlyErr, exceptErr, err)
}

func (a queryArguments) run(c *call, e *engine, options base.Options) error {
	request, err := a.request(options)
	if err != nil {
		return err
	}
	hits, err := e.Query(c.ctx, request)
	if err == nil {
		c.describeHits(hits, options.Metadata.Wanted())
	}
	return c.setHits(hits, err)
}

//export gds_measure_recall
func gds_measure_recall(out *C.gds_call, handle C.gds_handle, queries *C.vectors_in, given *C.text_in, only, except *C.ids_in) C.gds_status {
	return onEngine(out, handle, func(c *call, e *engine) error {
		options, optionsErr := queryOptions(given)
		request, err := queryArguments{queries: queries, only: only, except: except}.request(options)
		if err = cmp.Or(optionsErr, err); err != nil {
			return err
		}
		report, err := e.MeasureRecall(c.ctx, request, c.progress)
		return cmp.Or(err, c.setJSON(report))
	})
}

//export gds_query
func gds_query(out *C.gds_call, handle C.gds_handle, queries *C.vectors_in, given *C.text_in, only, except, candidates *C.ids_in, lengths *C.buffer_in) C.gds_status {
	arguments := queryArguments{queries, only, except, candidates, lengths}
	e, lookupErr := lookup[*engine](handle, "engine")
	options, optionsErr := queryOptions(given)
	if err := cmp.Or(lookupErr, optionsErr); err != nil {
		return start(out, func(*call) error { return err })
	}
	ctx := context.Background()
	if out != nil && (out.wait_ms == C.STAY || out.wait_ms == C.STAY_UNTIL_CTRL_C) {
		if options.Exact || vectorsOf(queries).Len() > 1 || !e.pace.expectsBrief() {
			out.wait_ms = C.POLL_MS
		} else if out.wait_ms == C.STAY_UNTIL_CTRL_C {
			ctx = untilCtrlC()
		}
	}
	return startWithin(ctx, out, func(c *call) error {
		return e.pace.time(func() error { return arguments.run(c, e, options) })
	})
}

// sharedOptions returns the fields of a gds_scoring that both a search and a re-rank use.
func sharedOptions(s *C.scoring_in) base.Options {
	return base.Options{TopK: int(s.top_k), CLSWeight: new(float32(s.cls_weight)), Shortlist: int(s.shortlist)}
}

func rerankOptions(s *C.scoring_in) base.Options {
	options := sharedOptions(s)
	options.Depth, options.SkipMissing = int(s.depth), s.skip_missing != 0
	return options
}

//export gds_search
func gds_search(out *C.gds_call, handle C.gds_handle, queries *C.vectors_in, s *C.scoring_in, only, except *C.ids_in) C.gds_status {
	return onEngine(out, handle, func(c *call, e *engine) error {
		options := sharedOptions(s)
		options.Exact = s.exact != 0
		return queryArguments{queries: queries, only: only, except: except}.run(c, e, options)
	})
}

//export gds_rerank
func gds_rerank(out *C.gds_call, handle C.gds_handle, queries *C.vectors_in, s *C.scoring_in, candidates *C.ids_in, lengths *C.buffer_in) C.gds_status {
	return onEngine(out, handle, func(c *call, e *engine) error {
		arguments := queryArguments{queries: queries, candidates: cmp.Or(candidates, &C.ids_in{}), lengths: lengths}
		return arguments.run(c, e, rerankOptions(s))
	})
}

//export gds_explain
func gds_explain(out *C.gds_call, handle C.gds_handle, query *C.vectors_in, id *C.ids_in) C.gds_status {
	return onIDs(out, handle, id, func(c *call, e *engine, keys base.Keys) error {
		matches, err := base.Explain(c.ctx, e, vectorsOf(query), &base.Lookup{Keys: keys})
		for _, match := range matches {
			c.lengths, c.scores = append(c.lengths, int32(match.Token)), append(c.scores, match.Similarity)
		}
		return err
	})
}
