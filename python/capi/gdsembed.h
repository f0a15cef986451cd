// The C ABI of gdsembed. Each function is the Go call of the same name: see "go doc" for package gds.
//
//   gds_call call = {.wait_ms = -1};
//   if (gds_open(&call, "store", "{}") != GDS_OK) fprintf(stderr, "%s\n", call.message);
//   gds_handle engine = call.handle;
//   gds_end(&call);
//
// Any thread may call any function. The library can never be unloaded, and does not work in a process
// that was forked after it was loaded. "options" is a JSON object; its keys are the keyword arguments of
// the Python call. Sizes are in bytes and times in seconds.
#ifndef GDSEMBED_H
#define GDSEMBED_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// Later libraries of one version only add functions, statuses and options.
#define GDS_ABI_VERSION 1
int32_t gds_abi_version(void);

typedef int32_t gds_status;
enum {
	GDS_OK,
	GDS_PENDING, // the call goes on: see gds_wait
	GDS_INVALID,
	GDS_NOT_FOUND,
	GDS_NOT_CACHED,
	GDS_CORRUPT,
	GDS_CLOSED, // also for a handle that is unknown, or of another kind
	GDS_TIMEOUT,
	GDS_CANCELLED,
	GDS_LOCKED,
	GDS_EXISTS,
	GDS_NOT_STORE,
	GDS_REPLACED,
	GDS_WRONG_MODEL,
	GDS_VERSION,
	GDS_NO_GPU,
	GDS_OUT_OF_MEMORY,
	GDS_DEVICE,
	GDS_SYSTEM, // see gds_call.error_number, which is ENOSPC for a full disk
	GDS_OTHER,
};

// An engine, a writer or a prefetch. No handle is 0, and none is used twice.
typedef uint64_t gds_handle;

typedef struct {
	const void *data;
	int64_t bytes;
} gds_buffer;

// Either int64_t numbers, or UTF-8 strings that each end with a zero byte. 7 and "7" are the same id.
typedef struct {
	gds_buffer buffer;
	int32_t strings;
} gds_ids;

// Rows of fp32, or of fp16 if half is set, in host memory. With a width of 0 it is absent.
typedef struct {
	gds_buffer values;
	int32_t width, half;
} gds_matrix;

// Queries or documents: a row of cls for each, all their tokens, and an int32_t count of tokens for each.
typedef struct {
	gds_matrix cls, bow;
	gds_buffer lengths;
} gds_vectors;

// The most common options of a search or a re-rank. 0 is the default, except for cls_weight.
typedef struct {
	int64_t top_k, shortlist, depth;
	float cls_weight;
	int32_t exact, skip_missing;
} gds_scoring;

// DLPack's DLManagedTensor. Call the deleter once, from any thread, when you have queued your last work
// on it. It stays valid after its engine is closed.
typedef struct gds_tensor {
	void *data;
	int32_t device_type, device_id;
	int32_t ndim;
	uint8_t type_code, type_bits;
	uint16_t type_lanes;
	int64_t *shape, *strides;
	uint64_t byte_offset;
	void *context;
	void (*deleter)(struct gds_tensor *);
} gds_tensor;

// Returns another reference to a tensor of this library's, with its own deleter to call. NULL without memory.
gds_tensor *gds_share(const gds_tensor *tensor);

// One call and its results. Zero it and set wait_ms, pass it to one function, and then to gds_end.
// That function's arguments must stay valid until it has a result.
typedef struct {
	// How long a function waits for the result before it returns GDS_PENDING. Negative is for ever.
	int32_t wait_ms;

	int32_t error_number;
	const char *message;  // the cause of a failure
	const char *warnings; // faults that did not stop the call, one a line, or NULL
	int64_t done, total;  // the progress of a pending call

	gds_handle handle;
	const char *json;
	gds_ids ids;
	gds_buffer lengths; // int32_t
	gds_buffer scores;  // float
	gds_buffer flags;   // a byte each, 0 or 1
	gds_tensor *cls, *bow;

	gds_handle running; // the library's own
} gds_call;

// Waits wait_ms longer for a pending call.
gds_status gds_wait(gds_call *call);
// Cancels the call if it is pending, waits for that, and frees its results. To keep a tensor, share it first.
void gds_end(gds_call *call);

// A comment says which results a function gives. Hits are ids, scores, flags for whether each was scored,
// and lengths for how many each query has. Their json is an object of lists. "metadata", if that option is given,
// has an object for each hit. After a search, "by_centroids", "by_residuals" and "by_records" say how many documents
// each stage scored for each query.

gds_status gds_open(gds_call *, const char *path, const char *options); // handle
// Closes an engine, aborts a writer or cancels a prefetch. Closing again does nothing.
gds_status gds_close(gds_call *, gds_handle);
gds_status gds_info(gds_call *, gds_handle engine);  // json
gds_status gds_stats(gds_call *, gds_handle engine); // json

// Hits of a search, or of a re-rank if candidates is not NULL. Then lengths has an int32_t for each query:
// how many of the candidates are its own. only and except may be NULL. A shortlist of "auto" is -1 here.
gds_status gds_query(gds_call *, gds_handle engine, const gds_vectors *queries, const char *options, const gds_ids *only, const gds_ids *except, const gds_ids *candidates, const gds_buffer *lengths);
// These two are gds_query with a gds_scoring for its options.
gds_status gds_search(gds_call *, gds_handle engine, const gds_vectors *queries, const gds_scoring *, const gds_ids *only, const gds_ids *except);
gds_status gds_rerank(gds_call *, gds_handle engine, const gds_vectors *queries, const gds_scoring *, const gds_ids *candidates, const gds_buffer *lengths);
// json, which compares a search with an exact scan.
gds_status gds_measure_recall(gds_call *, gds_handle engine, const gds_vectors *queries, const char *options, const gds_ids *only, const gds_ids *except);
// For each query token, its best document token in lengths, and their similarity in scores.
gds_status gds_explain(gds_call *, gds_handle engine, const gds_vectors *query, const gds_ids *id);

gds_status gds_prefetch_query(gds_call *, gds_handle engine, const gds_vectors *query, const char *options); // handle
gds_status gds_prefetch(gds_call *, gds_handle engine, const gds_vectors *query, const gds_scoring *); // handle
gds_status gds_prefetch_add(gds_call *, gds_handle prefetch, const gds_ids *);
gds_status gds_prefetch_finish(gds_call *, gds_handle prefetch, const gds_ids *); // hits, and the report in json

enum {
	GDS_READ_PACKED,
	GDS_READ_PADDED,
	GDS_READ_NO_EVICT,     // Cache.ReadNoEvict
	GDS_READ_CACHE_LOOKUP, // Cache.Lookup
	GDS_READ_CACHE_QUERY,  // Cache.Query; flags says which of the ids were cached
};
gds_status gds_read(gds_call *, gds_handle engine, const gds_ids *, int32_t how); // cls, bow and lengths
gds_status gds_lengths(gds_call *, gds_handle engine, const gds_ids *);           // lengths

gds_status gds_contains(gds_call *, gds_handle engine, const gds_ids *); // flags
// json is {"metadata": [an object for each id]}.
gds_status gds_metadata(gds_call *, gds_handle engine, const gds_ids *, const char *options);
// A page of ids, with the options "where", "limit", "cursor" and "count_only". json is {"total": the number of
// matches, "next": the cursor of the next page, or "" after the last page}.
gds_status gds_list(gds_call *, gds_handle engine, const char *options);

// Functions that take your tensors first wait for all work on their GPU, and finish theirs before they
// have a result. They call no deleter.

// lengths. A bow of three dimensions is padded. Pass NULL for a part that the store lacks.
gds_status gds_read_into(gds_call *, gds_handle engine, const gds_ids *, const gds_tensor *cls, const gds_tensor *bow);
// These give a new tensor in bow. pad_to may be 0 for the greatest length.
gds_status gds_pack(gds_call *, const gds_tensor *padded, const gds_buffer *lengths);
gds_status gds_pad(gds_call *, const gds_tensor *packed, const gds_buffer *lengths, int64_t pad_to);
// At start, or if indices is not NULL, at those int64_t indices.
gds_status gds_update(gds_call *, const gds_tensor *resident, const gds_tensor *rows, int64_t start, const gds_buffer *indices);
// Copies a dense tensor to host memory.
gds_status gds_download(gds_call *, const gds_tensor *, void *destination, int64_t bytes);

gds_status gds_create(gds_call *, const char *path, const char *options); // handle
gds_status gds_write(gds_call *, gds_handle writer, const gds_ids *, const gds_vectors *documents);
gds_status gds_write_with(gds_call *, gds_handle writer, const gds_ids *, const gds_vectors *documents, const char *metadata); // see gds_put_with
gds_status gds_commit(gds_call *, gds_handle writer);
// Deletes a store's own files, and then its folder if that is empty.
gds_status gds_remove(gds_call *, const char *path);

gds_status gds_put(gds_call *, gds_handle engine, const gds_ids *, const gds_vectors *documents);
gds_status gds_delete(gds_call *, gds_handle engine, const gds_ids *, int32_t skip_missing); // flags
// gds_put with metadata and a filter, either of which may be NULL. metadata has a line for each document: a JSON
// object, or an empty line to keep what the document has. The same commit deletes the other matches of replace.
gds_status gds_put_with(gds_call *, gds_handle engine, const gds_ids *, const gds_vectors *documents, const char *metadata, const char *replace);
// json is {"count": the number of documents that matched the filter}.
gds_status gds_delete_where(gds_call *, gds_handle engine, const char *filter);
// flags. The option "changes" is a list of an object for each id, or of one object for all.
gds_status gds_update_metadata(gds_call *, gds_handle engine, const gds_ids *, const char *options);
gds_status gds_refresh(gds_call *, gds_handle engine);
gds_status gds_compact(gds_call *, gds_handle engine, const char *options);
gds_status gds_build_sketch(gds_call *, gds_handle engine, const gds_vectors *queries, const char *options);
gds_status gds_snapshot(gds_call *, gds_handle engine, const char *path);

gds_status gds_cache_resize(gds_call *, gds_handle engine, int64_t bytes);
gds_status gds_cache_clear(gds_call *, gds_handle engine);
gds_status gds_cache_set_auto_bypass(gds_call *, gds_handle engine, int32_t on);
gds_status gds_cache_reset_bypass(gds_call *, gds_handle engine);
gds_status gds_cache_contains(gds_call *, gds_handle engine, const gds_ids *);   // flags
gds_status gds_cache_invalidate(gds_call *, gds_handle engine, const gds_ids *); // flags
// flags. Without values (NULL), it reads the store's.
gds_status gds_cache_prefill(gds_call *, gds_handle engine, const gds_ids *, const gds_vectors *values, int32_t no_evict);
gds_status gds_cache_replace(gds_call *, gds_handle engine, const gds_ids *, const gds_vectors *values);
// flags, for the documents that were changed.
gds_status gds_cache_apply_gradient(gds_call *, gds_handle engine, const gds_ids *, const gds_tensor *cls, const gds_tensor *bow, float rate, int32_t skip_missing);

#ifdef __cplusplus
}
#endif
#endif
