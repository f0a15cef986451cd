package server

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/server/internal/failure"
)

// The limits on one request.
const (
	maxMessageBytes = 40 << 20 // the largest document fits in fp32
	maxGetBytes     = 64 << 20 // also the limit on the metadata of one answer

	maxIDs         = 1 << 18 // also the limit on hits
	maxDocuments   = 1 << 16
	maxQueries     = 1 << 10
	maxQueryTokens = 1 << 16 // of all its queries together
	maxShortlist   = 1 << 16 // of a search
	maxSearchHits  = 10_000  // of one query
)

const (
	// idBytes is about the memory that the engine and the answer take for a candidate or a hit.
	idBytes = 256
	// getCopies is how many copies of its documents a Get holds: the batch, the message, and two for encoding.
	getCopies = 4
	// logCopies is how many copies of its documents a cluster's put makes: each shard's part, and its log entry.
	logCopies = 2
)

// limited is a collection as the front ends see it. It refuses a call that is over the service's limits, and
// reserves the call's memory on the request's ticket. The collection below it checks everything else.
type limited struct {
	base.Collection
	// shards is the number of shards whose answers the collection merges, or 0 for a single store.
	shards int
}

func atMost(what string, value, limit int) error {
	if value > limit {
		return invalid.Errorf("%s is %d, and the limit is %d", what, value, limit)
	}
	return nil
}

func (c limited) Query(ctx context.Context, r *base.Request) (*base.Result, error) {
	ids, hits, shortlist := 0, 0, 0
	for _, list := range r.Candidates {
		ids += list.Len()
	}
	err := cmp.Or(atMost("the number of queries", r.Queries.Len(), maxQueries), atMost("the number of rows of bow", r.Queries.BOW.Rows(), maxQueryTokens),
		atMost("the number of candidates", ids, maxIDs), atMost("the number of ids in only", sizeOf(r.Only), maxIDs), atMost("the number of ids in exclude", sizeOf(r.Except), maxIDs))
	if err == nil && !r.IsRerank() {
		each := max(r.Top(), 0) * min(max(r.GroupSize, 1), maxIDs)
		hits, shortlist = each*r.Queries.Len(), max(r.Shortlist, 0)
		err = cmp.Or(atMost("top_k", r.TopK, maxSearchHits), atMost("top_k times group_size", each, maxSearchHits),
			atMost("top_k times the number of queries", hits, maxIDs), atMost("shortlist", shortlist, maxShortlist))
	}
	if err == nil {
		err = ticketOf(ctx).reserve(idBytes * int64(ids+sizeOf(r.Only)+sizeOf(r.Except)+shortlist+hits*max(c.shards, 1)))
	}
	if err != nil {
		return nil, err
	}
	if r.Metadata.Wanted() || r.GroupBy != "" {
		ctx = limitMetadata(ctx)
	}
	result, err := c.Collection.Query(ctx, r)
	return result, explainNotFound("candidates", err)
}

// limitMetadata returns a context in which the metadata of an answer is limited, and reserved on the ticket.
func limitMetadata(ctx context.Context) context.Context {
	var mu sync.Mutex // a cluster reads from its shards at once
	total := 0
	return base.WithReserve(ctx, func(bytes int) error {
		mu.Lock()
		defer mu.Unlock()
		if total += bytes; total > maxGetBytes {
			return invalid.Errorf("the answer would have over %s of metadata; ask for fewer documents or fields", humanize.IBytes(maxGetBytes))
		}
		return ticketOf(ctx).reserve(getCopies * int64(bytes))
	})
}

func (c limited) GetMetadata(ctx context.Context, lookup *base.MetadataLookup) ([]base.Metadata, error) {
	if err := atMost("the number of ids", lookup.Keys.Len(), maxIDs); err != nil {
		return nil, err
	}
	objects, err := c.Collection.GetMetadata(limitMetadata(ctx), lookup)
	return objects, explainNotFound("ids", err)
}

func (c limited) List(ctx context.Context, listing *base.Listing) (*base.Page, error) {
	if err := listing.Check(); err != nil {
		return nil, err
	}
	if err := ticketOf(ctx).reserve(idBytes * int64(listing.Limit)); err != nil {
		return nil, err
	}
	return c.Collection.List(limitMetadata(ctx), listing)
}

func sizeOf(set *base.IDSet) int {
	if set == nil {
		return 0
	}
	return len(set.IDs) + len(set.Names)
}

// explainNotFound tells the client what to do about an unknown id in a field.
func explainNotFound(field string, err error) error {
	if failure.OutcomeOf(err).Status == http.StatusNotFound {
		return fmt.Errorf("%s: %w; skip_missing leaves unknown ids out", field, err)
	}
	return err
}

// Get first asks for the documents' lengths, which decide how much memory the call needs.
func (c limited) Get(ctx context.Context, lookup *base.Lookup) (base.Vectors, error) {
	if err := atMost("the number of ids", lookup.Keys.Len(), maxIDs); err != nil {
		return base.Vectors{}, err
	}
	sizes, err := c.Collection.Get(ctx, &base.Lookup{Keys: lookup.Keys, LengthsOnly: true, SkipMissing: lookup.LengthsOnly && lookup.SkipMissing, After: lookup.After})
	if err != nil || lookup.LengthsOnly {
		return sizes, err
	}
	shape, bytes := c.Schema().Shape, 0
	for _, tokens := range sizes.Lengths {
		bytes += shape.RecordBytes(int(tokens))
	}
	if bytes > maxGetBytes {
		return base.Vectors{}, invalid.Errorf("the documents of these ids take %s, and the limit is %s; ask for fewer", humanize.IBytes(uint64(bytes)), humanize.IBytes(maxGetBytes))
	}
	if err := ticketOf(ctx).reserve(getCopies * int64(bytes)); err != nil {
		return base.Vectors{}, err
	}
	return c.Collection.Get(ctx, lookup)
}

func (c limited) Apply(ctx context.Context, m *base.Mutation) (*base.Receipt, error) {
	bytes := idBytes * (m.Puts.Len() + m.Updates.Len() + m.Deletes.Len())
	vectors, metadata := len(m.Documents.CLS.Values)+len(m.Documents.BOW.Values), 0
	for _, object := range slices.Concat(m.Metadata, m.Changes) {
		metadata += len(object)
	}
	if c.shards > 0 {
		bytes += logCopies * (vectors + metadata)
	} else if m.IdempotencyKey != "" {
		bytes += metadata // writeID copies it
	}
	err := cmp.Or(atMost("the number of documents", max(m.Puts.Len(), m.Documents.Len(), m.Updates.Len()), maxDocuments), atMost("the number of ids", m.Deletes.Len(), maxIDs))
	if err == nil {
		err = ticketOf(ctx).reserve(int64(bytes))
	}
	if err != nil {
		return nil, err
	}
	if m.Deadline != 0 {
		left := m.Deadline - unixNow()
		if !(left > 0) {
			return nil, fmt.Errorf("the write's deadline passed %.3f s ago by the server's clock: %w", -left, context.DeadlineExceeded)
		}
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Duration(min(left, math.MaxInt32)*float64(time.Second)))
		defer cancel()
	}
	receipt, err := c.Collection.Apply(ctx, m)
	return receipt, explainNotFound("ids", err)
}

// unixNow returns the time in seconds since 1970, as deadlines give it.
func unixNow() float64 { return float64(time.Now().UnixMicro()) / 1e6 }
