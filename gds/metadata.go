package gds

import (
	"context"

	"github.com/gdsembed/gdsembed/gds/internal/search"
	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/invalid"
)

var errNoMetadataYet = invalid.Errorf("this engine does not read metadata yet")

func (e *Engine) newJob(ctx context.Context, request *Request) (*search.Job, error) {
	if request.Where != nil || request.MinScore != nil || request.GroupBy != "" || request.Metadata.Wanted() {
		return nil, errNoMetadataYet
	}
	return search.NewJob(ctx, e.shape, request)
}

// GetMetadata returns documents' metadata, in the order of the keys.
func (e *Engine) GetMetadata(context.Context, *base.MetadataLookup) ([]base.Metadata, error) {
	return nil, errNoMetadataYet
}

// List lists or counts the documents that match a filter.
func (e *Engine) List(context.Context, *base.Listing) (*base.Page, error) {
	return nil, errNoMetadataYet
}
