package gds

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/gds/internal/fetch"
	"github.com/gdsembed/gdsembed/gds/internal/search"
	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/base"
)

// The types of the interface that the command line, Python and the service use. They hold flat buffers,
// and know documents by the user's keys. [Engine.Search], [Engine.Rerank] and [Engine.Put] are short
// forms of the same calls.
type (
	// Collection is a set of documents that can be searched and changed: an [Engine], or a cluster.
	Collection = base.Collection
	// Key is a document's id, as a number or a string.
	Key = base.Key
	// Keys is a list of keys: Numbers, or Names.
	Keys = base.Keys
	// Matrix is rows of fp16 or fp32 values in one buffer.
	Matrix = base.Matrix
	// Vectors holds the embeddings of some queries or documents.
	Vectors = base.Vectors
	// Request is everything that a search or a re-rank asks for.
	Request = base.Request
	// Result has the hits of a request's queries.
	Result = base.Result
	// Lookup asks for documents by key.
	Lookup = base.Lookup
	// Mutation is the puts and deletes of one commit.
	Mutation = base.Mutation
	// Receipt says what a mutation did.
	Receipt = base.Receipt
)

var _ Collection = (*Engine)(nil)

// Query searches or re-ranks.
func (e *Engine) Query(ctx context.Context, request *Request) (*Result, error) {
	schema := e.Schema()
	if schema.Named {
		request = withNames(*request)
	}
	result, err := e.query(ctx, schema.Shape, request, schema.Named)
	if err != nil {
		return nil, err
	}
	e.keepOwnKind(result)
	return result, nil
}

// query takes the numbers in a request for the store's own numbers, and returns those numbers too. With
// named, it also returns the hits' names. The shape is the one that the request was made for.
func (e *Engine) query(ctx context.Context, shape index.Shape, request *Request, named bool) (result *Result, err error) {
	if shape == (index.Shape{}) {
		if err := cmp.Or(context.Cause(e.life), context.Cause(ctx)); err != nil {
			return nil, err
		}
		return answerWithoutDocuments(request)
	}
	job, err := search.NewJob(ctx, shape, request)
	if err != nil {
		return nil, err
	}
	r, err := e.begin(ctx)
	if err != nil {
		return nil, err
	}
	defer r.end(&err)
	if request.IsRerank() {
		result, err = r.rerank(job, request.Candidates, nil)
	} else {
		result, err = r.search(job)
		if err == nil && e.options.MonitorRecall && r.Snapshot.Info.HasSketch() {
			e.offerToMonitor(job)
		}
	}
	if err == nil && named && result.Keys.Names == nil {
		result.Keys.Names, err = r.Snapshot.Names(r.Ctx, result.Keys.Numbers)
	}
	if err != nil {
		return nil, err
	}
	return result, r.addMetadata(result, &job.Options)
}

// Get copies documents to host memory.
func (e *Engine) Get(ctx context.Context, lookup *Lookup) (_ Vectors, err error) {
	r, err := e.begin(ctx)
	if err != nil {
		return Vectors{}, err
	}
	defer r.end(&err)
	keys := e.ownKind(lookup.Keys)
	if lookup.LengthsOnly && lookup.SkipMissing {
		lengths, err := r.lengthsIfPresent(keys)
		return Vectors{Lengths: lengths}, err
	}
	ids, err := r.Snapshot.KnownNumbers(r.Ctx, keys)
	if err != nil {
		return Vectors{}, err
	}
	if lookup.LengthsOnly {
		lengths, err := r.lengths(ids)
		return Vectors{Lengths: lengths}, err
	}
	batch, err := r.read(ids, false, fetch.Options{})
	if err != nil {
		return Vectors{}, err
	}
	return batch.moveToHost(e.shape())
}

// lengthsIfPresent returns documents' token counts, and -1 for each document that the store lacks.
func (r *call) lengthsIfPresent(keys Keys) (_ []int32, err error) {
	ids := keys.Numbers
	if keys.Names != nil {
		ids, err = r.Snapshot.Resolve(r.Ctx, keys.Names)
	}
	if err = errors.Join(err, base.CheckCount(len(ids))); err != nil {
		return nil, err
	}
	lengths := slices.Repeat([]int32{-1}, len(ids))
	return lengths, r.Locate(ids, func(doc int, at index.Location) error {
		if at.Segment >= 0 {
			lengths[doc] = at.Tokens
		}
		return nil
	})
}

// moveToHost copies a packed batch, and releases it.
func (b *Batch) moveToHost(shape index.Shape) (Vectors, error) {
	download := func(buffer device.Buffer, width int) (Matrix, error) {
		m := Matrix{Values: make([]byte, buffer.Size()), Width: width, Half: true}
		return m, buffer.Download(m.Values)
	}
	cls, clsErr := download(b.CLS, shape.CLS)
	bow, bowErr := download(b.BOW, shape.BOW)
	v := Vectors{CLS: cls, BOW: bow}
	if shape.BOW > 0 {
		v.Lengths = b.Lengths
	}
	return v, errors.Join(clsErr, bowErr, b.Release())
}

// Apply makes a mutation in one commit, as [Engine.Put] does.
func (e *Engine) Apply(ctx context.Context, mutation *Mutation) (receipt *Receipt, err error) {
	err = e.transact(ctx, func(ctx context.Context, w *index.Writer) (err error) {
		receipt, err = mutation.Write(ctx, w)
		return err
	})
	if err != nil {
		return nil, err
	}
	return receipt, nil
}

// Describe returns [Engine.Info] and [Engine.Stats] as JSON.
func (e *Engine) Describe(context.Context) (*base.Description, error) {
	info := e.Info()
	infoJSON, infoErr := json.Marshal(info)
	statsJSON, statsErr := json.Marshal(e.Stats())
	return &base.Description{
		Schema: e.Schema(), Documents: info.Store.Documents, Generation: info.Store.Generation, Info: infoJSON, Stats: statsJSON,
	}, errors.Join(infoErr, statsErr)
}
