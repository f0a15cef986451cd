package wire

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/server/pb"
)

// names maps a message's fields to the value's fields, for the few whose names differ.
type names map[string]string

// byHand, in place of a name, marks a field of a message that is converted elsewhere.
const byHand = "-"

// pairing matches the fields of a message's generated struct with the fields of a value's struct.
type pairing struct {
	matched []match
	// onlyInMessage and onlyInValue have the fields without a counterpart, by name.
	onlyInMessage, onlyInValue map[string]reflect.StructField
	// isAnswer means that the message may leave out parts of the value.
	isAnswer bool
}

type match struct {
	name           string
	message, value reflect.StructField
}

func pair[Message, Value any](renamed names) *pairing {
	p := &pairing{onlyInMessage: fieldsByName[Message](), onlyInValue: fieldsByName[Value]()}
	for _, name := range slices.Sorted(maps.Keys(p.onlyInMessage)) {
		counterpart := cmp.Or(renamed[name], name)
		field, found := p.onlyInValue[counterpart]
		if found {
			p.matched = append(p.matched, match{name, p.onlyInMessage[name], field})
			delete(p.onlyInValue, counterpart)
		}
		if found || counterpart == byHand {
			delete(p.onlyInMessage, name)
		}
	}
	return p
}

func (p *pairing) answer() *pairing {
	p.isAnswer = true
	return p
}

var wordStart = regexp.MustCompile(`([a-z])([A-Z])`)

// fieldsByName names each exported field by its json tag, or else by its Go name in snake case.
func fieldsByName[Struct any]() map[string]reflect.StructField {
	fields := map[string]reflect.StructField{}
	for _, field := range reflect.VisibleFields(reflect.TypeFor[Struct]()) {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == "" || name == "-" {
			name = strings.ToLower(wordStart.ReplaceAllString(field.Name, "${1}_$2"))
		}
		if field.IsExported() && !field.Anonymous {
			fields[name] = field
		}
	}
	return fields
}

func (p *pairing) decode(message, value any, shape base.Shape) error {
	from, to := reflect.ValueOf(message).Elem(), reflect.ValueOf(value).Elem()
	for _, m := range p.matched {
		if err := convert(to.FieldByIndex(m.value.Index), from.FieldByIndex(m.message.Index), shape); err != nil {
			return invalid.Errorf("%s: %w", m.name, err)
		}
	}
	return p.checkUnset(from, p.onlyInMessage)
}

func (p *pairing) encode(message, value any) error {
	from, to := reflect.ValueOf(value).Elem(), reflect.ValueOf(message).Elem()
	for _, m := range p.matched {
		if err := convert(to.FieldByIndex(m.message.Index), from.FieldByIndex(m.value.Index), base.Shape{}); err != nil {
			return fmt.Errorf("%s: %w", m.name, err)
		}
	}
	return p.checkUnset(from, p.onlyInValue)
}

// checkUnset fails if a request has set a field that the conversion would drop.
func (p *pairing) checkUnset(request reflect.Value, dropped map[string]reflect.StructField) error {
	for name, field := range dropped {
		if !p.isAnswer && !request.FieldByIndex(field.Index).IsZero() {
			return invalid.Errorf("%s does not apply to this call", name)
		}
	}
	return nil
}

// convert sets a message's field from a value's field, or the other way round.
func convert(to, from reflect.Value, shape base.Shape) (err error) {
	var converted any
	switch given := from.Interface().(type) {
	case base.Keys:
		converted = encodeKeys(given)
	case []base.Metadata:
		converted = convertStrings[string](given)
	case []string:
		if _, isMetadata := to.Interface().([]base.Metadata); !isMetadata {
			return convertPlain(to, from)
		}
		converted = convertStrings[base.Metadata](given)
	case base.Vectors:
		if converted = new(pb.Vectors); given.Len() > 0 { // a bow without lengths would mean one item
			converted = EncodeVectors(given)
		}
	case *pb.Vectors:
		converted = DecodeVectors(given, shape)
	case *base.IDSet:
		if given != nil {
			converted = encodeKeys(given.Keys())
		}
	case *pb.Ids:
		var keys base.Keys
		if keys, err = decodeKeys(given); to.Kind() != reflect.Pointer {
			converted = keys
		} else if given != nil {
			converted = keys.Set()
		}
	default:
		return convertPlain(to, from)
	}
	if converted != nil {
		to.Set(reflect.ValueOf(converted))
	}
	return err
}

func convertStrings[To, From ~string](from []From) (to []To) {
	for _, text := range from {
		to = append(to, To(text))
	}
	return to
}

// convertPlain handles numbers, strings, and lists of them. A value of any other type travels in a string, as JSON.
func convertPlain(to, from reflect.Value) error {
	switch {
	case from.IsZero():
	case isAlike(to.Type(), from.Type()):
		to.Set(from.Convert(to.Type()))
	case from.Kind() == reflect.String:
		return json.Unmarshal([]byte(from.String()), to.Addr().Interface())
	default:
		text, err := json.Marshal(from.Interface())
		to.SetString(string(text))
		return err
	}
	return nil
}

func isAlike(a, b reflect.Type) bool {
	return a.ConvertibleTo(b) && (a.Kind() == b.Kind() || reflect.Zero(a).CanInt() && reflect.Zero(b).CanInt())
}
