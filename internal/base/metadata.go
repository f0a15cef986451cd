package base

import (
	"cmp"
	"context"

	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/internal/metadata"
)

// The types of package metadata that requests and mutations hold.
type (
	// Metadata is the text of a JSON object. The empty string means that none was given or asked for.
	Metadata = metadata.Object
	// Filter is a condition on metadata, or a list with one condition for each query of a batch.
	Filter = metadata.Filter
	// Fields says which metadata a call returns.
	Fields = metadata.Fields
)

// The number of documents in a [Page].
const (
	DefaultPageLength = 1000
	MaxPageLength     = 1 << 16
)

// PageBytes is the amount of metadata at which a page ends early.
const PageBytes = 8 << 20

type reserveKey struct{}

// WithReserve returns a context in which a collection calls reserve with the size of each object that it
// adds to an answer. An error from reserve ends the call. A server bounds its memory in this way, because
// a request does not show how large its answer will be.
func WithReserve(ctx context.Context, reserve func(bytes int) error) context.Context {
	return context.WithValue(ctx, reserveKey{}, reserve)
}

// Reserve calls the function that WithReserve gave the context, if there is one.
func Reserve(ctx context.Context, bytes int) error {
	if reserve, found := ctx.Value(reserveKey{}).(func(int) error); found {
		return reserve(bytes)
	}
	return nil
}

// MetadataLookup asks for documents' metadata by key.
type MetadataLookup struct {
	Keys Keys
	// Fields, if it has Names, limits the answer to those fields.
	Fields *Fields
	// SkipMissing gives an unknown key the empty string instead of failing.
	SkipMissing bool
	// After is the Token of a write to a cluster. The answer then includes that write.
	After string
}

// Check returns ErrInvalid for a lookup that is over the limits.
func (l *MetadataLookup) Check() error { return cmp.Or(CheckCount(l.Keys.Len()), l.Fields.Check()) }

// Listing asks for one page of the documents that match a filter. Each page is read from the latest
// commit. A document that exists and matches throughout a listing comes exactly once.
type Listing struct {
	Where *Filter // nil lists every document
	// Cursor is empty for the first page, and afterwards the Next of the page before.
	Cursor string
	// Limit is the most documents in the page: DefaultPageLength if 0.
	Limit int
	// Metadata asks for each document's metadata too.
	Metadata *Fields
	// CountOnly lists nothing, and fills in only Page.Total.
	CountOnly bool
	// After is the Token of a write to a cluster. The answer then includes that write.
	After string
}

// Check returns ErrInvalid, naming the field, for a listing that no collection can answer.
func (l *Listing) Check() error {
	if l.Limit < 0 || l.Limit > MaxPageLength {
		return invalid.Errorf("limit is %d, outside 1 to %d", l.Limit, MaxPageLength)
	}
	return cmp.Or(l.Where.CheckSingle(), l.Metadata.Check())
}

// Page is a part of a listing. It may have fewer documents than the Limit although more follow.
type Page struct {
	Keys     Keys       // of the store's own kind
	Metadata []Metadata // for each key, if the listing asked for it
	// Next is the Cursor of the next page. It is empty on the last page.
	Next string
	// Total counts the documents that match, on all pages together.
	Total int64
}
