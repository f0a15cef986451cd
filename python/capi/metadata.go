package main

// #include "private.h"
import "C"

import (
	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/internal/base"
)

//export gds_metadata
func gds_metadata(out *C.gds_call, handle C.gds_handle, given *C.ids_in, options *C.text_in) C.gds_status {
	return onIDs(out, handle, given, func(c *call, e *engine, keys base.Keys) error {
		var o struct {
			Fields      *base.Fields `json:"fields"`
			SkipMissing bool         `json:"skip_missing"`
		}
		if err := parseOptions(options, &o); err != nil {
			return err
		}
		objects, err := e.GetMetadata(c.ctx, &base.MetadataLookup{Keys: keys, Fields: o.Fields, SkipMissing: o.SkipMissing})
		c.json = append(appendList([]byte("{"), "metadata", objects, appendObject), '}')
		return err
	})
}

//export gds_list
func gds_list(out *C.gds_call, handle C.gds_handle, options *C.text_in) C.gds_status {
	return onEngine(out, handle, func(c *call, e *engine) error {
		var o struct {
			Where     *base.Filter `json:"where"`
			Cursor    string       `json:"cursor"`
			Limit     int          `json:"limit"`
			CountOnly bool         `json:"count_only"`
		}
		if err := parseOptions(options, &o); err != nil {
			return err
		}
		page, err := e.List(c.ctx, &base.Listing{Where: o.Where, Cursor: o.Cursor, Limit: o.Limit, CountOnly: o.CountOnly})
		if err != nil {
			return err
		}
		c.keys = page.Keys
		return c.setJSON(map[string]any{"next": page.Next, "total": page.Total})
	})
}

//export gds_contains
func gds_contains(out *C.gds_call, handle C.gds_handle, given *C.ids_in) C.gds_status {
	return onIDs(out, handle, given, func(c *call, e *engine, keys base.Keys) error {
		found, err := e.Get(c.ctx, &base.Lookup{Keys: keys, LengthsOnly: true, SkipMissing: true})
		for _, length := range found.Lengths {
			c.flags = append(c.flags, length >= 0)
		}
		return err
	})
}

//export gds_update_metadata
func gds_update_metadata(out *C.gds_call, handle C.gds_handle, given *C.ids_in, options *C.text_in) C.gds_status {
	return onIDs(out, handle, given, func(c *call, e *engine, keys base.Keys) error {
		var o struct {
			Changes     []base.Metadata `json:"changes"`
			SkipMissing bool            `json:"skip_missing"`
		}
		if err := parseOptions(options, &o); err != nil {
			return err
		}
		return c.apply(e, &base.Mutation{Updates: keys, Changes: o.Changes, SkipMissing: o.SkipMissing})
	})
}

//export gds_delete_where
func gds_delete_where(out *C.gds_call, handle C.gds_handle, where *C.text_in) C.gds_status {
	return onEngine(out, handle, func(c *call, e *engine) error {
		filter, err := gds.ParseFilter(C.GoString(where))
		if err != nil {
			return err
		}
		return c.apply(e, &base.Mutation{DeleteWhere: filter})
	})
}
