package server

import (
	"context"
	"encoding/json"

	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/internal/base"
)

// localCollection is the server's own store as a base.Collection. Each call uses whichever store has the
// path, and concurrent writes share their commits.
type localCollection struct {
	store   *followedStore
	commits *committer
}

func (c localCollection) Schema() base.Schema {
	e := c.store.use()
	defer e.done()
	return e.Schema()
}

func (c localCollection) Query(ctx context.Context, request *base.Request) (*base.Result, error) {
	e := c.store.use()
	defer e.done()
	return e.Query(ctx, request)
}

func (c localCollection) Get(ctx context.Context, lookup *base.Lookup) (base.Vectors, error) {
	e := c.store.use()
	defer e.done()
	return e.Get(ctx, lookup)
}

func (c localCollection) GetMetadata(ctx context.Context, lookup *base.MetadataLookup) ([]base.Metadata, error) {
	e := c.store.use()
	defer e.done()
	return e.GetMetadata(ctx, lookup)
}

func (c localCollection) List(ctx context.Context, listing *base.Listing) (*base.Page, error) {
	e := c.store.use()
	defer e.done()
	return e.List(ctx, listing)
}

func (c localCollection) Apply(ctx context.Context, m *base.Mutation) (*base.Receipt, error) {
	return c.commits.commit(ctx, m)
}

// Describe adds the state of the disk and the measured recall to the engine's Info. A token that is limited to
// some collections gets no figure that depends on the other collections.
func (c localCollection) Describe(ctx context.Context) (_ *base.Description, err error) {
	e := c.store.use()
	defer e.done()
	description, err := e.Describe(ctx)
	if err != nil {
		return nil, err
	}
	space, stats := c.store.disk(), e.Stats()
	var disk any = space
	if t, isRequest := ctx.Value(ticketKey{}).(*ticket); isRequest && t.collection != wholeServer && !t.grant.reads.has(wholeServer) {
		disk, stats.PooledBytes, stats.Cache.Evictions, stats.Cache.Bypassed = map[string]bool{"full": space.Full}, 0, 0, false
		if description.Stats, err = json.Marshal(stats); err != nil {
			return nil, err
		}
	}
	description.Info, err = json.Marshal(struct {
		gds.Info
		Disk   any             `json:"disk"`
		Recall gds.RecallStats `json:"recall"`
	}{e.Info(), disk, stats.Recall})
	return description, err
}
