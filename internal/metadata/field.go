package metadata

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/go-json-experiment/json/jsontext"
)

// MaxFields is the most fields that a call may ask for by name.
const MaxFields = 1024

// keysOf splits a field's name at its dots. A backslash makes a following dot, dollar sign or
// backslash part of the key.
func keysOf(name string) (keys []string) {
	var key []byte
	for i := 0; i < len(name); i++ {
		switch {
		case name[i] == '.':
			keys, key = append(keys, string(key)), key[:0]
			continue
		case name[i] == '\\' && i+1 < len(name) && strings.IndexByte(`.$\`, name[i+1]) >= 0:
			i++
		}
		key = append(key, name[i])
	}
	return append(keys, string(key))
}

func pathOf(name string) (p path) {
	for _, key := range keysOf(name) {
		p = p.child([]byte(key))
	}
	return p
}

// GroupSpans returns two spans of a field's terms. A term in values puts a document into a group, unless the
// document also has the term in compound. So only a single string, number or boolean makes a group.
func GroupSpans(field string) (values, compound Span) {
	p := pathOf(field)
	return p.types(boolType, endOfTypes), p.types(compoundType, boolType)
}

// InGroups returns the condition that a document belongs to any of the given groups. A group is named by its term.
func InGroups(field string, groups []string) Condition {
	var spans []Span
	for _, term := range slices.Sorted(slices.Values(groups)) {
		spans = append(spans, spanOf([]byte(term)))
	}
	_, compound := GroupSpans(field)
	return join(And, []Condition{has(spans...), not(has(compound))})
}

// Group returns the group of a stored object, and the field's value as JSON. Equal values give equal
// groups. The group is "" if the document belongs to none.
func (o Object) Group(field string) (group string, value json.RawMessage) {
	values, compound := GroupSpans(field)
	single := true
	new(Walker).Terms([]byte(o), func(term, given []byte) {
		single = single && string(term) != compound.From
		if string(term) >= values.From && string(term) < values.To {
			group, value = string(term), given
		}
	})
	if !single {
		return "", nil
	}
	return group, value
}

// Fields says which metadata a call returns: the fields in Names if that is not nil, and otherwise all or
// none. In JSON it is true, false or a list of names. A nil pointer asks for no metadata.
type Fields struct {
	All   bool
	Names []string
}

// Wanted reports whether the call returns metadata.
func (f *Fields) Wanted() bool { return f != nil && (f.All || f.Names != nil) }

// Check refuses a list of names that is too long.
func (f *Fields) Check() error {
	if f != nil && len(f.Names) > MaxFields {
		return invalid.Errorf("metadata names %d fields, and the limit is %d", len(f.Names), MaxFields)
	}
	return nil
}

// MarshalJSON implements json.Marshaler.
func (f *Fields) MarshalJSON() ([]byte, error) {
	if f.Names != nil {
		return json.Marshal(f.Names)
	}
	return json.Marshal(f.All)
}

// UnmarshalJSON implements json.Unmarshaler.
func (f *Fields) UnmarshalJSON(text []byte) error {
	if *f = (Fields{}); json.Unmarshal(text, &f.All) != nil && json.Unmarshal(text, &f.Names) != nil {
		return invalid.Errorf("metadata is %.40s, and must be true, false or a list of field names", text)
	}
	return nil
}

// Selection lists fields, each as the keys that lead to it. A nil selection selects every field.
type Selection [][]string

// Selection returns the fields in Names.
func (f *Fields) Selection() Selection {
	if f == nil || f.Names == nil {
		return nil
	}
	paths := Selection{}
	for _, name := range f.Names {
		paths = append(paths, keysOf(name), []string{name}) // so a key that has a dot can be selected without a backslash
	}
	return paths
}

// Of cuts a stored object down to the selected fields.
func (s Selection) Of(object Object) Object {
	if s == nil {
		return object
	}
	return Object(project(jsontext.Value(object), s))
}

// project cuts a value down to the given paths. It returns nil for a value that is not an object or a list.
func project(value jsontext.Value, paths [][]string) []byte {
	var items [][]byte
	switch value.Kind() {
	case '[':
		for element := range elements(value) {
			if kept := project(element, paths); kept != nil {
				items = append(items, kept)
			}
		}
		return enclose('[', items, ']')
	case '{':
		for field := range members(value) {
			if kept := projectField(field, paths); kept != nil {
				items = append(items, field.with(kept))
			}
		}
		return enclose('{', items, '}')
	}
	return nil
}

func projectField(field member, paths [][]string) []byte {
	var inside [][]string
	for _, keys := range paths {
		if keys[0] == field.name {
			inside = append(inside, keys[1:])
		}
	}
	switch {
	case inside == nil:
		return nil
	case slices.ContainsFunc(inside, func(keys []string) bool { return len(keys) == 0 }):
		return field.value
	}
	return project(field.value, inside)
}
