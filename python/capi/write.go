package main

// #include "private.h"
import "C"

import (
	"cmp"
	"errors"
	"strings"
	"sync"

	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/invalid"
)

// writer is a new store. The lock makes it safe for any thread.
type writer struct {
	writerMu sync.Mutex
	*index.Writer
}

func (w *writer) Close() error {
	w.writerMu.Lock()
	defer w.writerMu.Unlock()
	return w.Abort()
}

func onWriter(out *C.gds_call, handle C.gds_handle, work func(*call, *index.Writer) error) C.gds_status {
	return start(out, func(c *call) error {
		w, err := lookup[*writer](handle, "writer")
		if err != nil {
			return err
		}
		w.writerMu.Lock()
		defer w.writerMu.Unlock()
		return work(c, w.Writer)
	})
}

//export gds_create
func gds_create(out *C.gds_call, path, options *C.text_in) C.gds_status {
	return start(out, func(c *call) error {
		var o struct {
			Width     int            `json:"width"`
			CLSWidth  int            `json:"cls_width"`
			StringIDs bool           `json:"string_ids"`
			Encoding  index.Encoding `json:"encoding"`
			Cluster   bool           `json:"cluster"`
			Model     string         `json:"model"`
		}
		if err := parseOptions(options, &o); err != nil {
			return err
		}
		w, err := index.Create(C.GoString(path), index.Shape{CLS: o.CLSWidth, BOW: o.Width},
			index.WriteOptions{Named: o.StringIDs, Order: orderOf(o.Cluster), Encoding: o.Encoding, Model: o.Model})
		if err == nil {
			c.handle = register(&writer{Writer: w})
		}
		return err
	})
}

// putOf returns the mutation that puts documents. metadata is JSON lines, or nil. The store checks each
// object, so parsing them here would only cost time.
func putOf(given *C.ids_in, documents *C.vectors_in, metadata *C.text_in) (*base.Mutation, error) {
	keys, err := keysOf(given)
	mutation := &base.Mutation{Puts: keys, Documents: vectorsOf(documents)}
	for line := range strings.Lines(C.GoString(metadata)) {
		mutation.Metadata = append(mutation.Metadata, base.Metadata(strings.TrimSpace(line)))
	}
	return mutation, err
}

//export gds_write
func gds_write(out *C.gds_call, handle C.gds_handle, given *C.ids_in, documents *C.vectors_in) C.gds_status {
	return gds_write_with(out, handle, given, documents, nil)
}

//export gds_write_with
func gds_write_with(out *C.gds_call, handle C.gds_handle, given *C.ids_in, documents *C.vectors_in, metadata *C.text_in) C.gds_status {
	return onWriter(out, handle, func(c *call, w *index.Writer) error {
		mutation, err := putOf(given, documents, metadata)
		if err == nil {
			_, err = mutation.Write(c.ctx, w)
		}
		return err
	})
}

//export gds_commit
func gds_commit(out *C.gds_call, handle C.gds_handle) C.gds_status {
	return onWriter(out, handle, func(c *call, w *index.Writer) error {
		err := w.Commit(c.ctx)
		for _, warning := range w.Warnings() {
			c.warn(warning)
		}
		return err
	})
}

//export gds_remove
func gds_remove(out *C.gds_call, path *C.text_in) C.gds_status {
	return start(out, func(c *call) error { return index.Remove(c.ctx, C.GoString(path)) })
}

// apply makes a mutation, and passes on what the engine has warned of since its last write.
func (c *call) apply(e *engine, mutation *base.Mutation) error {
	receipt, err := e.Apply(c.ctx, mutation)
	c.warnings = e.log.take()
	if err != nil {
		return err
	}
	c.flags = append(receipt.Deleted, receipt.Updated...)
	return c.setJSON(map[string]int64{"count": receipt.Count})
}

//export gds_put
func gds_put(out *C.gds_call, handle C.gds_handle, given *C.ids_in, documents *C.vectors_in) C.gds_status {
	return gds_put_with(out, handle, given, documents, nil, nil)
}

//export gds_put_with
func gds_put_with(out *C.gds_call, handle C.gds_handle, given *C.ids_in, documents *C.vectors_in, metadata, replace *C.text_in) C.gds_status {
	return onEngine(out, handle, func(c *call, e *engine) error {
		mutation, err := putOf(given, documents, metadata)
		if err == nil && replace != nil {
			mutation.DeleteWhere, err = gds.ParseFilter(C.GoString(replace))
		}
		if err != nil {
			return err
		}
		return c.apply(e, mutation)
	})
}

//export gds_delete
func gds_delete(out *C.gds_call, handle C.gds_handle, given *C.ids_in, skipMissing C.int32_t) C.gds_status {
	return onIDs(out, handle, given, func(c *call, e *engine, keys base.Keys) error {
		return c.apply(e, &base.Mutation{Deletes: keys, SkipMissing: skipMissing != 0})
	})
}

//export gds_refresh
func gds_refresh(out *C.gds_call, handle C.gds_handle) C.gds_status {
	return onEngine(out, handle, func(_ *call, e *engine) error { return e.Refresh() })
}

//export gds_compact
func gds_compact(out *C.gds_call, handle C.gds_handle, options *C.text_in) C.gds_status {
	return onEngine(out, handle, func(c *call, e *engine) error {
		var o struct {
			Cluster        bool           `json:"cluster"`
			Encoding       index.Encoding `json:"encoding"`
			BytesPerSecond int64          `json:"bytes_per_second"`
			Force          bool           `json:"force"`
		}
		if err := parseOptions(options, &o); err != nil {
			return err
		}
		err := e.Compact(c.ctx, index.CompactOptions{
			Order: orderOf(o.Cluster), Encoding: o.Encoding, Force: o.Force, BytesPerSecond: o.BytesPerSecond,
			Progress: c.progress, Warn: c.warn,
		})
		if errors.Is(err, index.ErrPoorRecall) {
			return invalid.Errorf(`%w (with the option "force")`, err)
		}
		return err
	})
}

//export gds_build_sketch
func gds_build_sketch(out *C.gds_call, handle C.gds_handle, given *C.vectors_in, options *C.text_in) C.gds_status {
	return onEngine(out, handle, func(c *call, e *engine) error {
		var o struct {
			CLSWeight *float32 `json:"cls_weight"`
			Centroids int      `json:"centroids"`
			Residuals *bool    `json:"residuals"`
			Workers   int      `json:"workers"`
		}
		queries, err := gds.QueriesOf(vectorsOf(given))
		if err = cmp.Or(err, parseOptions(options, &o)); err != nil {
			return err
		}
		return e.BuildSketch(c.ctx, gds.SketchOptions{
			Queries: queries, CLSWeight: o.CLSWeight, Centroids: o.Centroids, Workers: o.Workers, Progress: c.progress, Warn: c.warn,
			NoResiduals: o.Residuals != nil && !*o.Residuals,
		})
	})
}

//export gds_snapshot
func gds_snapshot(out *C.gds_call, handle C.gds_handle, path *C.text_in) C.gds_status {
	return onEngine(out, handle, func(c *call, e *engine) error { return e.Snapshot(c.ctx, C.GoString(path)) })
}
