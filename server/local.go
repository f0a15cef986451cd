package server

import (
	"context"
	"encoding/json"

	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/index"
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

// Describe adds the state of the disk to the engine's Info.
func (c localCollection) Describe(ctx context.Context) (*base.Description, error) {
	e := c.store.use()
	defer e.done()
	description, err := e.Describe(ctx)
	if err != nil {
		return nil, err
	}
	description.Info, err = json.Marshal(struct {
		gds.Info
		Disk index.Space `json:"disk"`
	}{e.Info(), c.store.disk()})
	return description, err
}
