package gds

import (
	"context"
	"slices"

	"github.com/gdsembed/gdsembed/internal/base"
)

// A store of string ids gives each document a number of its own, which calls such as [Engine.Read] and
// [Engine.Rerank] take. A [Key] is never such a number: there, the key 7 means the string id "7".

// Resolve returns the numbers of the documents with these string ids, and -1, which Rerank skips, for each
// id that the store lacks. In a store of numeric ids, a name is the id in decimal. A commit may come
// between Resolve and the next call: [Engine.RerankNames] and [Engine.ReadNames] leave no such gap.
func (e *Engine) Resolve(names []string) (_ []int64, err error) {
	r, err := e.begin(context.Background())
	if err != nil {
		return nil, err
	}
	defer r.end(&err)
	return r.Snapshot.Resolve(r.Ctx, names)
}

// Names is the inverse of Resolve. A number that a store of string ids lacks is an error.
func (e *Engine) Names(ids []int64) (_ []string, err error) {
	r, err := e.begin(context.Background())
	if err != nil {
		return nil, err
	}
	defer r.end(&err)
	return r.Snapshot.Names(r.Ctx, ids)
}

// Numbers is Resolve for keys. Keys that are the store's own numbers come back unchecked.
func (e *Engine) Numbers(keys Keys) ([]int64, error) {
	if keys = e.ownKind(keys); keys.Names == nil {
		return keys.Numbers, nil
	}
	return e.Resolve(keys.Names)
}

// KnownNumbers is Numbers, except that a string id which the store lacks is a [DocumentError].
func (e *Engine) KnownNumbers(keys Keys) (_ []int64, err error) {
	r, err := e.begin(context.Background())
	if err != nil {
		return nil, err
	}
	defer r.end(&err)
	return r.Snapshot.KnownNumbers(r.Ctx, e.ownKind(keys))
}

// ownKind turns numeric keys into strings if the store has string ids, so that they are not taken for the
// store's own numbers. It also does so for an empty store that has not yet fixed its kind of id, since
// strings suit both kinds.
func (e *Engine) ownKind(keys Keys) Keys {
	if schema := e.Schema(); schema.Named || schema == (base.Schema{}) {
		return Keys{Names: keys.Strings()}
	}
	return keys
}

// withNames does what ownKind does, for all the keys in a request to a store of string ids.
func withNames(request Request) *Request {
	request.Candidates = slices.Clone(request.Candidates)
	for i, keys := range request.Candidates {
		request.Candidates[i] = Keys{Names: keys.Strings()}
	}
	for _, set := range []**IDSet{&request.Only, &request.Except} {
		if *set != nil && (len((*set).IDs) > 0 || (*set).Bitmap != nil) {
			*set = &IDSet{Names: (*set).Keys().Strings()}
		}
	}
	return &request
}

// keepOwnKind leaves a result with only the kind of id that the store's user knows.
func (e *Engine) keepOwnKind(result *Result) {
	switch {
	case !e.Schema().Named:
		result.Keys.Names = nil
	case result.Keys.Names == nil:
		result.Keys = Keys{Names: []string{}}
	default:
		result.Keys.Numbers = nil
	}
}
