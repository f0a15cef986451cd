package metadata

import (
	"fmt"
	"slices"

	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/go-json-experiment/json/jsontext"
)

// Limits on one filter. MaxFilterBytes and MaxValues are for all the filters of a batch together.
const (
	MaxFilterBytes = 16 << 20
	MaxValues      = 1_000_000 // in the lists of $in and $nin
	MaxConditions  = 4096      // operators, fields and nested filters
)

// Filter is a parsed filter, or a list with one filter for each query of a batch. It never changes, so
// calls may share it. A nil pointer matches every document.
type Filter struct {
	text jsontext.Value
	root Condition
	each []*Filter // nil unless the filter is a list
	// hasEmpty says that the filter is {}, or has {} inside.
	hasEmpty bool
	values   int
}

// ParseFilter reads a filter from JSON. A list gives one filter for each query, where null matches everything.
func ParseFilter(text string) (*Filter, error) {
	if len(text) > MaxFilterBytes {
		return nil, invalid.Errorf("the filter has %d bytes, and the limit is %d (16 MiB)", len(text), MaxFilterBytes)
	}
	compact, err := jsontext.AppendFormat(nil, text, jsontext.PreserveRawStrings(true))
	if err != nil {
		return nil, invalid.Errorf("the filter is not valid JSON: %w", err)
	}
	if tooDeep(compact) {
		return nil, invalid.Errorf("the filter is nested more than %d levels deep", MaxDepth)
	}
	p := new(parser)
	if jsontext.Value(compact).Kind() != '[' {
		return p.whole(compact)
	}
	list := &Filter{text: compact, each: []*Filter{}}
	for element := range elements(compact) {
		var f *Filter
		if element.Kind() != 'n' {
			if f, err = p.whole(element); err != nil {
				return nil, fmt.Errorf("the filter of query %d: %w", len(list.each), err)
			}
		}
		list.each = append(list.each, f)
	}
	list.values = p.values
	return list, nil
}

// FilterOf is ParseFilter for maps, slices and other filters, so that no value has to be quoted by hand.
func FilterOf(value any) (*Filter, error) {
	text, err := marshal(value)
	if err != nil {
		return nil, err
	}
	return ParseFilter(string(text))
}

// String returns the filter as JSON.
func (f *Filter) String() string {
	if f == nil || f.text == nil {
		return string(Empty)
	}
	return string(f.text)
}

// MarshalJSON implements json.Marshaler.
func (f *Filter) MarshalJSON() ([]byte, error) { return []byte(f.String()), nil }

// UnmarshalJSON implements json.Unmarshaler.
func (f *Filter) UnmarshalJSON(text []byte) error {
	parsed, err := ParseFilter(string(text))
	if err == nil {
		*f = *parsed
	}
	return err
}

// Values counts the values that the filter gives to $eq, $ne, $in and $nin.
func (f *Filter) Values() int {
	if f == nil {
		return 0
	}
	return f.values
}

// IsList reports whether there is one filter for each query.
func (f *Filter) IsList() bool { return f != nil && f.each != nil }

// For returns the filter of the query at a position of a batch.
func (f *Filter) For(query int) *Filter {
	if f.IsList() {
		return f.each[query]
	}
	return f
}

// Condition returns what a document must meet. It is nil for a nil filter. The filter must not be a list.
func (f *Filter) Condition() *Condition {
	if f == nil {
		return nil
	}
	return &f.root
}

// CheckBatch refuses a list of filters whose length is not the number of queries.
func (f *Filter) CheckBatch(queries int) error {
	if f.IsList() && len(f.each) != queries {
		return invalid.Errorf("where is a list of %d filters for %d queries; give one filter, or one for each query", len(f.each), queries)
	}
	return nil
}

// CheckSingle refuses a list of filters.
func (f *Filter) CheckSingle() error {
	if f.IsList() {
		return invalid.Errorf("the filter is a list, which only a batch of queries takes; join its parts with $and or $or")
	}
	return nil
}

// CheckForDelete refuses a list of filters. It also refuses a filter that is empty or has an empty part, which is
// more likely a mistake than a wish to delete everything.
func (f *Filter) CheckForDelete() error {
	if f == nil || f.text == nil || f.hasEmpty {
		return invalid.Errorf("the filter is empty, or has an empty filter inside it; a delete or a replace needs a condition")
	}
	return f.CheckSingle()
}

// Kind says how a condition is decided.
type Kind int

// The kinds of condition.
const (
	And Kind = iota // all of Parts hold, of which there may be none
	Or              // any of Parts holds
	Not             // Parts[0] does not hold
	Has             // the document has a term in one of Spans, which ascend
	// LongText holds if the document has a term in Spans[0] whose whole text passes Accepts.
	LongText
	// Between is an And of ranges on one field. Spans[1] marks the documents in which the field has several values.
	// In a file without such documents, it is enough to look for a term in Spans[0], where the ranges overlap.
	Between
)

// Condition is a filter, or a part of one.
type Condition struct {
	Kind    Kind
	Parts   []Condition
	Spans   []Span
	Accepts func(text string) bool
}

// HoldsWithoutFields reports whether a document without metadata meets the condition.
func (c *Condition) HoldsWithoutFields() bool {
	holds := func(part Condition) bool { return part.HoldsWithoutFields() }
	switch c.Kind {
	case And:
		return !slices.ContainsFunc(c.Parts, func(part Condition) bool { return !holds(part) })
	case Or:
		return slices.ContainsFunc(c.Parts, holds)
	case Not:
		return !holds(c.Parts[0])
	default:
		return false
	}
}
