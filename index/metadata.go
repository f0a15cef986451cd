package index

import "github.com/gdsembed/gdsembed/internal/metadata"

// Metadata is the text of a document's JSON object, of up to 1 MiB. Its Decode method unmarshals it. The
// empty string means that no metadata was given or asked for.
type Metadata = metadata.Object

// MetadataOf returns a map or a struct as metadata.
func MetadataOf(value any) (Metadata, error) { return metadata.Of(value) }

// Filter is a condition on metadata, as docs/metadata.md describes. It never changes, so calls may share
// it. A nil filter matches every document.
type Filter = metadata.Filter

// ParseFilter reads a filter from JSON. A JSON list gives one filter for each query of a batch.
func ParseFilter(text string) (*Filter, error) { return metadata.ParseFilter(text) }

// FilterOf is ParseFilter for maps, slices and other filters. Use it when a value comes from a user, because
// it needs no quoting.
func FilterOf(value any) (*Filter, error) { return metadata.FilterOf(value) }
