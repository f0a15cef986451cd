package main

// #include "private.h"
import "C"

import (
	"cmp"
	"encoding/json"
	"strconv"
	"strings"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/errclass"
	"github.com/gdsembed/gdsembed/internal/view"
)

// result is what a call gives back, before it is copied to C's memory.
type result struct {
	keys     base.Keys
	lengths  []int32
	scores   []float32
	flags    []bool
	handle   C.gds_handle
	json     []byte
	cls, bow *C.gds_tensor
	warnings []string
}

func (r *result) setHits(hits *base.Result, err error) error {
	if err == nil {
		r.keys, r.lengths, r.scores, r.flags = hits.Keys, hits.Counts, hits.Scores, hits.Scored
	}
	return err
}

// describeHits sets the JSON of hits. It is written by hand, because json.Marshal would add microseconds to
// every search, and would check each object of metadata again.
func (r *result) describeHits(hits *base.Result, withMetadata bool) {
	text := append(make([]byte, 0, 128), '{')
	if withMetadata {
		text = appendList(text, "metadata", hits.Metadata, appendObject)
	}
	if hits.ByRecords != nil {
		text = appendList(text, "by_centroids", hits.ByCentroids, appendCount)
		text = appendList(text, "by_residuals", hits.ByResiduals, appendCount)
		text = appendList(text, "by_records", hits.ByRecords, appendCount)
	}
	r.json = append(text, '}')
}

// appendList adds a field to the text of an object that is still open.
func appendList[T any](text []byte, name string, items []T, appendItem func([]byte, T) []byte) []byte {
	if len(text) > len("{") {
		text = append(text, ',')
	}
	text = append(append(append(text, '"'), name...), `":[`...)
	for i, item := range items {
		if i > 0 {
			text = append(text, ',')
		}
		text = appendItem(text, item)
	}
	return append(text, ']')
}

func appendCount(text []byte, count int64) []byte { return strconv.AppendInt(text, count, 10) }

func appendObject(text []byte, object base.Metadata) []byte {
	return append(text, cmp.Or(object, "null")...)
}

func (r *result) setJSON(value any) (err error) {
	r.json, err = json.Marshal(value)
	return err
}

func (r *result) warn(warning error) { r.warnings = append(r.warnings, warning.Error()) }

var statuses = map[errclass.Class]C.gds_status{
	errclass.Invalid: C.GDS_INVALID, errclass.NotFound: C.GDS_NOT_FOUND, errclass.NotCached: C.GDS_NOT_CACHED,
	errclass.Corrupt: C.GDS_CORRUPT, errclass.Closed: C.GDS_CLOSED, errclass.Timeout: C.GDS_TIMEOUT,
	errclass.Cancelled: C.GDS_CANCELLED, errclass.Locked: C.GDS_LOCKED, errclass.Exists: C.GDS_EXISTS,
	errclass.NotStore: C.GDS_NOT_STORE, errclass.Replaced: C.GDS_REPLACED, errclass.WrongModel: C.GDS_WRONG_MODEL,
	errclass.Version: C.GDS_VERSION, errclass.NoGPU: C.GDS_NO_GPU, errclass.OutOfMemory: C.GDS_OUT_OF_MEMORY,
	errclass.Device: C.GDS_DEVICE, errclass.System: C.GDS_SYSTEM,
}

func (r *result) deliver(out *C.gds_call, err error) C.gds_status {
	out.cls, out.bow = r.cls, r.bow // also after a failure, for gds_end to free
	if len(r.warnings) > 0 {
		out.warnings = C.CString(strings.Join(r.warnings, "\n"))
	}
	if err != nil {
		class, errno := errclass.Of(err)
		out.message, out.error_number = C.CString(err.Error()), C.int32_t(errno)
		return cmp.Or(statuses[class], C.GDS_OTHER)
	}
	out.handle = r.handle
	if r.json != nil {
		out.json = C.CString(string(r.json))
	}
	out.ids = C.gds_ids{buffer: copyOut(r.keys.Numbers)}
	if r.keys.Names != nil {
		var text []byte
		for _, name := range r.keys.Names {
			text = append(append(text, name...), nameEnd...)
		}
		out.ids = C.gds_ids{buffer: copyOut(text), strings: 1}
	}
	out.lengths, out.scores, out.flags = copyOut(r.lengths), copyOut(r.scores), copyOut(r.flags)
	return C.GDS_OK
}

func copyOut[T any](values []T) C.gds_buffer {
	if len(values) == 0 {
		return C.gds_buffer{}
	}
	bytes := view.Bytes(values)
	return C.gds_buffer{data: C.CBytes(bytes), bytes: C.int64_t(len(bytes))}
}
