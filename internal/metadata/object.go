// Package metadata defines what a document's metadata is, and what a filter on it means. An object
// is indexed as a set of terms, and a filter is parsed into spans of terms. Package metafile keeps the
// objects and their terms on disk.
package metadata

import (
	"cmp"
	"encoding/json"
	"strings"

	"github.com/gdsembed/gdsembed/internal/invalid"
	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Limits on one object.
const (
	MaxBytes = 1 << 20 // without the spaces between its tokens
	MaxDepth = 32      // of objects and lists inside each other; it is also a filter's limit
)

// Object is the text of a JSON object. The empty string means that none was given or asked for.
type Object string

// Empty is the metadata of a document that has none.
const Empty Object = "{}"

// Of returns a map or a struct as an object.
func Of(value any) (Object, error) {
	text, err := marshal(value)
	if err == nil {
		text, err = Object(text).AppendCompact(nil)
	}
	return Object(text), err
}

// marshal is json.Marshal, except that it refuses invalid UTF-8 instead of replacing it.
func marshal(value any) ([]byte, error) {
	text, err := jsonv2.Marshal(value, jsonv2.Deterministic(true))
	if err != nil {
		return nil, invalid.Errorf("%w", err)
	}
	return text, nil
}

// Decode unmarshals the object into a map or a struct. A number in an interface becomes a json.Number,
// which keeps all 64 bits of an integer.
func (o Object) Decode(into any) error {
	decoder := json.NewDecoder(strings.NewReader(string(cmp.Or(o, Empty))))
	decoder.UseNumber()
	return decoder.Decode(into)
}

// MarshalJSON returns the object's text, or null if there is no object.
func (o Object) MarshalJSON() ([]byte, error) { return []byte(cmp.Or(o, "null")), nil }

// UnmarshalJSON keeps the text as it is. It takes null for no object.
func (o *Object) UnmarshalJSON(text []byte) error {
	if *o = Object(text); *o == "null" {
		*o = ""
	}
	return nil
}

// AppendCompact checks the object, and appends it to a buffer without the spaces between its tokens.
// Strings and numbers keep their spelling.
func (o Object) AppendCompact(buffer []byte) ([]byte, error) {
	grown, err := jsontext.AppendFormat(buffer, o, jsontext.PreserveRawStrings(true))
	text := jsontext.Value(grown[len(buffer):])
	switch {
	case err != nil:
		return buffer, invalid.Errorf("the metadata is not valid JSON: %w", err)
	case text.Kind() != '{':
		return buffer, invalid.Errorf("the metadata is %.40s, and must be a JSON object", text)
	case len(text) > MaxBytes:
		return buffer, invalid.Errorf("the metadata has %d bytes, and the limit is %d (1 MiB)", len(text), MaxBytes)
	case tooDeep(text):
		return buffer, invalid.Errorf("the metadata is nested more than %d levels deep", MaxDepth)
	}
	return grown, nil
}

// Change returns the object with each top-level field of changes set, or removed if its value is null.
// The fields keep their order, and new fields come last. The receiver must be compact, as stored objects are.
func (o Object) Change(changes Object) (Object, error) {
	compact, err := changes.AppendCompact(nil)
	if err != nil {
		return "", err
	}
	unused := map[string]jsontext.Value{}
	for field := range members(compact) {
		unused[field.name] = field.value
	}
	var fields [][]byte
	for field := range members(jsontext.Value(o)) {
		if value, changed := unused[field.name]; !changed {
			fields = append(fields, field.with(field.value))
		} else if delete(unused, field.name); value.Kind() != 'n' {
			fields = append(fields, field.with(value))
		}
	}
	for field := range members(compact) {
		if unused[field.name] != nil && field.value.Kind() != 'n' {
			fields = append(fields, field.with(field.value))
		}
	}
	result := enclose('{', fields, '}')
	if len(result) > MaxBytes {
		return "", invalid.Errorf("the changed metadata would have %d bytes, and the limit is %d (1 MiB)", len(result), MaxBytes)
	}
	return Object(result), nil
}
