package main

// #include "private.h"
import "C"

import (
	"cmp"
	"context"

	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/internal/flat"
)

func (e *engine) filter(given *C.ids_in) (*gds.IDSet, error) {
	if given == nil {
		return nil, nil
	}
	ids, err := idsOf(given)
	return e.Set(ids), err
}

//export gds_search
func gds_search(out *C.gds_call, handle C.gds_handle, given *C.vectors_in, s *C.scoring_in, only, except *C.ids_in) C.gds_status {
	return onEngine(out, handle, func(c *call, e *engine) error {
		queries, queriesErr := vectorsOf(given).Queries()
		allowed, onlyErr := e.filter(only)
		excluded, exceptErr := e.filter(except)
		if err := cmp.Or(queriesErr, onlyErr, exceptErr); err != nil {
			return err
		}
		return c.setHits(e.Search(c.ctx, queries, gds.SearchOptions{
			TopK: int(s.top_k), CLSWeight: new(float32(s.cls_weight)), Shortlist: int(s.shortlist), Exact: s.exact != 0,
			Only: allowed, Except: excluded,
		}))
	})
}

//export gds_rerank
func gds_rerank(out *C.gds_call, handle C.gds_handle, given *C.vectors_in, s *C.scoring_in, candidates *C.ids_in, lengths *C.buffer_in) C.gds_status {
	return onIDs(out, handle, candidates, func(c *call, e *engine, ids flat.IDs) error {
		queries, err := vectorsOf(given).Queries()
		if err != nil {
			return err
		}
		return c.setHits(e.Rerank(c.ctx, queries, ids, copyIn[int32](lengths), rerankOptions(s)))
	})
}

//export gds_explain
func gds_explain(out *C.gds_call, handle C.gds_handle, given *C.vectors_in, id *C.ids_in) C.gds_status {
	return onIDs(out, handle, id, func(c *call, e *engine, ids flat.IDs) error {
		query, err := vectorsOf(given).Query()
		if err != nil {
			return err
		}
		c.lengths, c.scores, err = e.Explain(c.ctx, query, ids)
		return err
	})
}

type prefetch struct {
	*gds.Prefetch
	engine  *engine
	options gds.RerankOptions
}

func (p *prefetch) Close() error {
	p.Cancel()
	return nil
}

//export gds_prefetch
func gds_prefetch(out *C.gds_call, handle C.gds_handle, given *C.vectors_in, s *C.scoring_in) C.gds_status {
	return onEngine(out, handle, func(c *call, e *engine) error {
		query, err := vectorsOf(given).Query()
		if err != nil {
			return err
		}
		p := &prefetch{engine: e, options: rerankOptions(s)}
		if p.Prefetch, err = e.Prefetch(context.Background(), query, p.options); err != nil {
			return err
		}
		c.handle = register(p)
		return nil
	})
}

func onPrefetch(out *C.gds_call, handle C.gds_handle, given *C.ids_in, work func(*call, *prefetch, flat.IDs) error) C.gds_status {
	return start(out, func(c *call) error {
		p, lookupErr := lookup[*prefetch](handle, "prefetch")
		ids, idsErr := idsOf(given)
		if err := cmp.Or(lookupErr, idsErr); err != nil {
			return err
		}
		return work(c, p, ids)
	})
}

//export gds_prefetch_add
func gds_prefetch_add(out *C.gds_call, handle C.gds_handle, given *C.ids_in) C.gds_status {
	return onPrefetch(out, handle, given, func(_ *call, p *prefetch, ids flat.IDs) error {
		numbers, err := p.engine.Numbers(ids)
		if err != nil {
			return err
		}
		return p.Add(numbers)
	})
}

//export gds_prefetch_finish
func gds_prefetch_finish(out *C.gds_call, handle C.gds_handle, given *C.ids_in) C.gds_status {
	return onPrefetch(out, handle, given, func(c *call, p *prefetch, ids flat.IDs) error {
		hits, report, err := p.engine.Finish(c.ctx, p.Prefetch, ids, p.options)
		return cmp.Or(c.setHits(hits, err), c.setJSON(report))
	})
}
