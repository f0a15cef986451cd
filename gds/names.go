package gds

import (
	"cmp"
	"context"
	"fmt"
	"strconv"

	"github.com/gdsembed/gdsembed/gds/internal/fetch"
	"github.com/gdsembed/gdsembed/gds/internal/ranking"
)

// NamedHit is a ranked document with its string id, or the name that it was asked for by.
type NamedHit struct {
	Name string `json:"doc"`
	Hit
}

// ReadNames is Read by string id. The names are resolved in the commit that is read, and an unknown
// one is a [DocumentError]. In a store of numeric ids, a name is the id in decimal.
func (e *Engine) ReadNames(ctx context.Context, names []string) (_ *Batch, err error) {
	r, err := e.begin(ctx)
	if err != nil {
		return nil, err
	}
	defer r.end(&err)
	ids, err := r.resolve(names, func(string) bool { return false })
	if err != nil {
		return nil, err
	}
	return r.read(ids, false, fetch.Options{})
}

// RerankNames is Rerank by string id, as ReadNames is Read. An unknown name is an error unless
// SkipMissing is set, or it is FAISS's filler "-1".
func (e *Engine) RerankNames(ctx context.Context, query Query, names []string, options RerankOptions) ([]NamedHit, error) {
	return only(e.RerankBatchNames(ctx, []Query{query}, [][]string{names}, options))
}

// RerankBatchNames is RerankBatch by string id.
func (e *Engine) RerankBatchNames(ctx context.Context, queries []Query, names [][]string, options RerankOptions) (_ [][]NamedHit, err error) {
	job, err := newBatchScoring(ctx, e.shape, queries, names, options)
	if err != nil {
		return nil, err
	}
	r, err := e.begin(ctx)
	if err != nil {
		return nil, err
	}
	defer r.end(&err)
	ids := make([][]int64, len(names))
	for i, list := range names {
		ids[i], err = r.resolve(list, func(name string) bool { return options.SkipMissing || name == strconv.Itoa(ranking.Filler) })
		if err != nil {
			return nil, err
		}
	}
	return rerank(r, job, ids, nil, func(query, position int, score float32, scored bool) NamedHit {
		return NamedHit{names[query][position], Hit{ids[query][position], score, scored}}
	})
}

// nameHits gives hits their names.
func (r *request) nameHits(hits [][]Hit) ([][]NamedHit, error) {
	named := make([][]NamedHit, len(hits))
	for query, list := range hits {
		named[query] = make([]NamedHit, len(list))
		for i, hit := range list {
			name, err := r.Snapshot.Store.Name(hit.ID)
			if err = cmp.Or(err, context.Cause(r.Ctx)); err != nil {
				return nil, err
			}
			named[query][i] = NamedHit{name, hit}
		}
	}
	return named, nil
}

// resolve returns the ids of names, and -1 for each unknown one that may be missing.
func (r *request) resolve(names []string, mayBeMissing func(name string) bool) ([]int64, error) {
	if err := checkCount(names); err != nil {
		return nil, err
	}
	ids, err := r.Snapshot.Resolve(r.Ctx, names)
	for i, id := range ids {
		if id < 0 && !mayBeMissing(names[i]) {
			return nil, &DocumentError{ID: id, Name: names[i], Err: ErrNotFound}
		}
	}
	return ids, err
}

// Resolve returns the ids of documents with these string ids, and -1, which Rerank skips, for each
// that the store lacks. In a store of numeric ids, a name is the id in decimal. A commit may come
// between Resolve and the next call: [Engine.RerankNames] and [Engine.ReadNames] leave no such gap.
func (e *Engine) Resolve(names []string) (_ []int64, err error) {
	r, err := e.begin(context.Background())
	if err != nil {
		return nil, err
	}
	defer r.end(&err)
	return r.Snapshot.Resolve(r.Ctx, names)
}

// Names is the inverse of Resolve. An id that a store of string ids lacks is an error.
func (e *Engine) Names(ids []int64) (_ []string, err error) {
	r, err := e.begin(context.Background())
	if err != nil {
		return nil, err
	}
	defer r.end(&err)
	names := make([]string, len(ids))
	for i, id := range ids {
		if names[i], err = r.Snapshot.Store.Name(id); err != nil {
			return nil, fmt.Errorf("names: %w", err)
		}
	}
	return names, nil
}
