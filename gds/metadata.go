package gds

import (
	"cmp"
	"context"
	"iter"
	"math"
	"slices"
	"strconv"

	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/invalid"
)

// The types of the calls on metadata, which docs/metadata.md describes.
type (
	// Metadata is the text of a document's JSON object. Its Decode method unmarshals it.
	Metadata = index.Metadata
	// Filter is a condition on metadata. A nil filter matches every document.
	Filter = index.Filter
	// Fields asks for All of the metadata, or for the fields in Names.
	Fields = base.Fields
	// MetadataLookup asks for documents' metadata by key.
	MetadataLookup = base.MetadataLookup
	// Listing asks for one page of the documents that match a filter.
	Listing = base.Listing
	// Page is a part of a listing.
	Page = base.Page
)

// MetadataOf returns a map or a struct as metadata.
func MetadataOf(value any) (Metadata, error) { return index.MetadataOf(value) }

// ParseFilter reads a filter from JSON. A JSON list gives one filter for each query of a batch.
func ParseFilter(text string) (*Filter, error) { return index.ParseFilter(text) }

// FilterOf is ParseFilter for maps, slices and other filters. Use it when a value comes from a user, because
// it needs no quoting.
func FilterOf(value any) (*Filter, error) { return index.FilterOf(value) }

// Replace puts documents, and in the same commit deletes every other document that matches a filter. It
// returns the number that it deleted. An empty filter is refused.
func (e *Engine) Replace(ctx context.Context, docs []index.Document, where *Filter) (deleted int64, err error) {
	if err := where.CheckForDelete(); err != nil {
		return 0, err
	}
	err = e.transact(ctx, func(ctx context.Context, w *index.Writer) (err error) {
		for _, doc := range docs {
			if err := cmp.Or(ctx.Err(), w.Put(doc)); err != nil {
				return err
			}
		}
		deleted, err = w.DeleteWhere(ctx, where)
		return err
	})
	if err != nil {
		return 0, err
	}
	return deleted, nil
}

// DeleteWhere removes the documents that match a filter, and returns their number. An empty filter is refused.
func (e *Engine) DeleteWhere(ctx context.Context, where *Filter) (int64, error) {
	return e.Replace(ctx, nil, where)
}

// UpdateMetadata changes documents' metadata in one commit, without rewriting their vectors. It takes one
// object of changes for each key, or one for all. Each top-level field of the changes is set, or removed
// if its value is null.
func (e *Engine) UpdateMetadata(ctx context.Context, keys Keys, changes ...Metadata) error {
	_, err := e.Apply(ctx, &Mutation{Updates: keys, Changes: changes})
	return err
}

// GetMetadata returns documents' metadata, in the order of the keys. A document without any has "{}".
func (e *Engine) GetMetadata(ctx context.Context, lookup *MetadataLookup) (_ []Metadata, err error) {
	if err := lookup.Check(); err != nil {
		return nil, err
	}
	r, err := e.begin(ctx)
	if err != nil {
		return nil, err
	}
	defer r.end(&err)
	ids, err := r.Snapshot.Resolve(r.Ctx, lookup.Keys.Strings())
	if err != nil {
		return nil, err
	}
	if i := slices.Index(ids, -1); i >= 0 && !lookup.SkipMissing {
		return nil, base.NotFound(lookup.Keys.At(i))
	}
	return r.metadata(ids, lookup.Fields, math.MaxInt)
}

// metadata reads each document's object. The id -1 gets the empty string. It stops early once it has enoughBytes.
func (r *call) metadata(ids []int64, fields *Fields, enoughBytes int) ([]Metadata, error) {
	catalog, selection, objects := r.Snapshot.Store.Catalog(), fields.Selection(), make([]Metadata, 0, len(ids))
	for _, id := range ids {
		if enoughBytes <= 0 {
			break
		}
		var object Metadata
		if id >= 0 {
			whole, err := catalog.Object(id)
			if err != nil {
				return nil, err
			}
			object = selection.Of(whole)
		}
		if err := cmp.Or(base.Reserve(r.Ctx, len(object)), context.Cause(r.Ctx)); err != nil {
			return nil, err
		}
		objects, enoughBytes = append(objects, object), enoughBytes-len(object)
	}
	return objects, nil
}

// addMetadata gives hits their metadata, if the options ask for it.
func (r *call) addMetadata(result *Result, options *base.Options) (err error) {
	if options.Metadata.Wanted() {
		result.Metadata, err = r.metadata(result.Keys.Numbers, options.Metadata, math.MaxInt)
	}
	return err
}

// Count returns the number of documents that match a filter.
func (e *Engine) Count(ctx context.Context, where *Filter) (int64, error) {
	page, err := e.List(ctx, &Listing{Where: where, CountOnly: true})
	if err != nil {
		return 0, err
	}
	return page.Total, nil
}

// IDs yields the keys of the documents that match a filter, a page at a time. Writes may go on meanwhile:
// a document that exists and matches throughout comes exactly once. After an error it stops.
func (e *Engine) IDs(ctx context.Context, where *Filter) iter.Seq2[Key, error] {
	return func(yield func(Key, error) bool) {
		for listing := (Listing{Where: where, Limit: base.MaxPageLength}); ; {
			page, err := e.List(ctx, &listing)
			if err != nil {
				yield(Key{}, err)
				return
			}
			for i := range page.Keys.Len() {
				if !yield(page.Keys.At(i), nil) {
					return
				}
			}
			if listing.Cursor = page.Next; page.Next == "" {
				return
			}
		}
	}
}

// List returns one page of the documents that match a filter. Numeric ids ascend, and string ids come in
// the order in which they were first put.
func (e *Engine) List(ctx context.Context, listing *Listing) (_ *Page, err error) {
	from, err := strconv.ParseUint(cmp.Or(listing.Cursor, "0"), 10, 63) // the cursor is the next page's first number
	if err != nil {
		return nil, invalid.Errorf("the cursor %.100q does not come from a page of this store", listing.Cursor)
	}
	if err := listing.Check(); err != nil {
		return nil, err
	}
	r, err := e.begin(ctx)
	if err != nil {
		return nil, err
	}
	defer r.end(&err)
	if listing.CountOnly && listing.Where == nil {
		return &Page{Total: r.Snapshot.Info.Documents}, nil
	}
	catalog, length := r.Snapshot.Store.Catalog(), cmp.Or(listing.Limit, base.DefaultPageLength)
	matches, err := catalog.Matching(r.Ctx, listing.Where)
	if err != nil {
		return nil, err
	}
	page := &Page{Total: int64(matches.Count())}
	if listing.CountOnly {
		return page, nil
	}
	ids, err := catalog.IDs(matches, int64(from), length+1)
	if err != nil {
		return nil, err
	}
	return page, r.fillPage(page, ids, min(length, len(ids)), listing.Metadata)
}

// fillPage puts the first ids into a page, up to length of them. The id after those becomes the page's cursor.
func (r *call) fillPage(page *Page, ids []int64, length int, fields *Fields) (err error) {
	if fields.Wanted() {
		if page.Metadata, err = r.metadata(ids[:length], fields, base.PageBytes); err != nil {
			return err
		}
		length = len(page.Metadata)
	}
	if length < len(ids) {
		page.Next = strconv.FormatInt(ids[length], 10)
	}
	if r.Snapshot.Info.Named {
		page.Keys.Names, err = r.Snapshot.Names(r.Ctx, ids[:length])
	} else {
		page.Keys.Numbers = ids[:length]
	}
	return err
}
