package base

import (
	"context"
	"encoding/json"
)

// Collection is a set of documents that can be searched and changed. An engine is a Collection, and so is
// a cluster, which is made of other collections. A collection checks what it is given, and keeps no
// reference to a request's or a mutation's memory after the call.
type Collection interface {
	// Schema says which vectors and ids the collection takes. It costs nothing.
	Schema() Schema
	// Query searches or re-ranks.
	Query(context.Context, *Request) (*Result, error)
	// Get returns documents in fp16, in the order of the keys.
	Get(context.Context, *Lookup) (Vectors, error)
	// GetMetadata returns documents' metadata, in the order of the keys. A document without any has "{}".
	GetMetadata(context.Context, *MetadataLookup) ([]Metadata, error)
	// List lists or counts the documents that match a filter.
	List(context.Context, *Listing) (*Page, error)
	// Apply returns once the mutation is durable and visible.
	Apply(context.Context, *Mutation) (*Receipt, error)
	// Describe reports the collection's state.
	Describe(context.Context) (*Description, error)
}

// Schema is what all the documents of a collection have in common. It is zero for a store that was created
// empty, until the first put fixes it.
type Schema struct {
	Shape Shape
	Named bool // the ids are strings
}

// Lookup asks for documents by key.
type Lookup struct {
	Keys Keys
	// LengthsOnly reads no vectors, and fills in only Vectors.Lengths.
	LengthsOnly bool
	// SkipMissing, with LengthsOnly, gives an unknown key the length -1 instead of failing.
	SkipMissing bool
	// After is the Token of a write to a cluster. The answer then includes that write.
	After string
}

// Description is a collection's state.
type Description struct {
	Schema
	Documents  int64
	Generation uint64
	// Info and Stats are a gds.Info and a gds.Stats, which front ends pass on as they are.
	Info, Stats json.RawMessage
}
