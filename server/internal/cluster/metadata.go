package cluster

import (
	"context"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/invalid"
)

var errNoMetadataYet = invalid.Errorf("a cluster does not support metadata yet")

// GetMetadata refuses the call.
func (r *Router) GetMetadata(context.Context, *base.MetadataLookup) ([]base.Metadata, error) {
	return nil, errNoMetadataYet
}

// List refuses the call.
func (r *Router) List(context.Context, *base.Listing) (*base.Page, error) {
	return nil, errNoMetadataYet
}

func (s *shardClient) GetMetadata(context.Context, *base.MetadataLookup) ([]base.Metadata, error) {
	return nil, errNoMetadataYet
}

func (s *shardClient) List(context.Context, *base.Listing) (*base.Page, error) {
	return nil, errNoMetadataYet
}
