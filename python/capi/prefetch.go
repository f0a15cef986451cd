package main

// #include "private.h"
import "C"

import (
	"cmp"
	"context"

	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/internal/base"
)

type prefetch struct {
	*gds.Prefetch
	engine *engine
}

func (p *prefetch) Close() error {
	p.Cancel()
	return nil
}

func (c *call) startPrefetch(e *engine, query *C.vectors_in, options base.Options) error {
	started, err := e.PrefetchRequest(context.Background(), &base.Request{Queries: vectorsOf(query), Options: options})
	if err == nil {
		c.handle = register(&prefetch{started, e})
	}
	return err
}

//export gds_prefetch_query
func gds_prefetch_query(out *C.gds_call, handle C.gds_handle, query *C.vectors_in, given *C.text_in) C.gds_status {
	return onEngine(out, handle, func(c *call, e *engine) error {
		options, err := queryOptions(given)
		if err != nil {
			return err
		}
		return c.startPrefetch(e, query, options)
	})
}

//export gds_prefetch
func gds_prefetch(out *C.gds_call, handle C.gds_handle, query *C.vectors_in, s *C.scoring_in) C.gds_status {
	return onEngine(out, handle, func(c *call, e *engine) error { return c.startPrefetch(e, query, rerankOptions(s)) })
}

func onPrefetch(out *C.gds_call, handle C.gds_handle, given *C.ids_in, work func(*call, *prefetch, base.Keys) error) C.gds_status {
	return start(out, func(c *call) error {
		p, lookupErr := lookup[*prefetch](handle, "prefetch")
		keys, keysErr := keysOf(given)
		if err := cmp.Or(lookupErr, keysErr); err != nil {
			return err
		}
		return work(c, p, keys)
	})
}

//export gds_prefetch_add
func gds_prefetch_add(out *C.gds_call, handle C.gds_handle, given *C.ids_in) C.gds_status {
	return onPrefetch(out, handle, given, func(_ *call, p *prefetch, keys base.Keys) error {
		numbers, err := p.engine.Numbers(keys)
		if err != nil {
			return err
		}
		return p.Add(numbers)
	})
}

//export gds_prefetch_finish
func gds_prefetch_finish(out *C.gds_call, handle C.gds_handle, given *C.ids_in) C.gds_status {
	return onPrefetch(out, handle, given, func(c *call, p *prefetch, keys base.Keys) error {
		hits, report, err := p.FinishKeys(c.ctx, keys)
		if err := c.setHits(hits, err); err != nil {
			return err
		}
		return c.setJSON(struct {
			gds.PrefetchReport
			Metadata []base.Metadata `json:"metadata,omitzero"`
		}{report, hits.Metadata})
	})
}
