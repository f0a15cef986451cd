package server

import (
	"context"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/invalid"
)

// The plain JSON routes that read and change metadata alone.

var errNoIDs = invalid.Errorf("ids is missing")

type jsonLookup struct {
	IDs         docIDs       `json:"ids"`
	Fields      *base.Fields `json:"fields"`
	SkipMissing bool         `json:"skip_missing"`
	After       string       `json:"after"`
}

func metadataJSON(ctx context.Context, c base.Collection, r *jsonLookup) (any, error) {
	if r.IDs == nil {
		return nil, errNoIDs
	}
	objects, err := c.GetMetadata(ctx, &base.MetadataLookup{Keys: r.IDs.keys(), Fields: r.Fields, SkipMissing: r.SkipMissing, After: r.After})
	return map[string]any{"metadata": append([]base.Metadata{}, objects...)}, err
}

type jsonCount struct {
	Where *base.Filter `json:"where"`
	After string       `json:"after"`
}

func countJSON(ctx context.Context, c base.Collection, r *jsonCount) (any, error) {
	page, err := c.List(ctx, &base.Listing{Where: r.Where, CountOnly: true, After: r.After})
	if err != nil {
		return nil, err
	}
	return map[string]int64{"count": page.Total}, nil
}

type jsonListing struct {
	jsonCount
	Cursor   string       `json:"cursor"`
	Limit    integer      `json:"limit"`
	Metadata *base.Fields `json:"metadata"`
}

func idsJSON(ctx context.Context, c base.Collection, r *jsonListing) (any, error) {
	page, err := c.List(ctx, &base.Listing{Where: r.Where, Cursor: r.Cursor, Limit: int(r.Limit), Metadata: r.Metadata, After: r.After})
	if err != nil {
		return nil, err
	}
	answer := map[string]any{"ids": page.Keys.Strings(), "next": page.Next, "total": page.Total}
	if r.Metadata.Wanted() {
		answer["metadata"] = append([]base.Metadata{}, page.Metadata...)
	}
	return answer, nil
}

type jsonUpdate struct {
	jsonWrite
	IDs         docIDs      `json:"ids"`
	Changes     jsonChanges `json:"changes"`
	SkipMissing bool        `json:"skip_missing"`
}

// jsonChanges is a list of objects, or one object.
type jsonChanges []base.Metadata

func (c *jsonChanges) UnmarshalJSON(text []byte) error {
	if text[0] != '[' {
		*c = jsonChanges{base.Metadata(text)}
		return nil
	}
	return decodeField(text, (*[]base.Metadata)(c))
}

func updateJSON(ctx context.Context, c base.Collection, r *jsonUpdate) (any, error) {
	if r.IDs == nil {
		return nil, errNoIDs
	}
	m := r.mutation()
	m.Updates, m.Changes, m.SkipMissing = r.IDs.keys(), r.Changes, r.SkipMissing
	receipt, err := c.Apply(ctx, m)
	if err != nil {
		return nil, err
	}
	return jsonReceipt{Present: append([]bool{}, receipt.Updated...), Token: receipt.Token}, nil
}
