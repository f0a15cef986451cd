package server

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"math"
	"reflect"
	"strconv"
	"unicode/utf8"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/go-json-experiment/json/jsontext"
)

// decodeJSON decodes a body that holds exactly one JSON value.
func decodeJSON(body io.Reader, request any) error {
	text, err := io.ReadAll(body)
	if err = cmp.Or(err, checkJSONItems(text)); err != nil {
		return err
	}
	if !utf8.Valid(text) { // the decoder would replace the bad bytes, and so change an id
		return invalid.Errorf("the body is not UTF-8")
	}
	text = bytes.TrimPrefix(text, []byte("\ufeff"))
	// The decoder would keep only the last of two filters, for example.
	if err := jsontext.NewDecoder(bytes.NewBuffer(text)).SkipValue(); errors.Is(err, jsontext.ErrDuplicateName) {
		return invalid.Errorf("the body: %w", err)
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(request); err != nil {
		return invalid.Errorf("the body: %w", err)
	}
	if _, err := decoder.Token(); err != io.EOF {
		return invalid.Errorf("the body has more text after its JSON value")
	}
	return nil
}

// decodeField decodes one value. It reads an int as an integer, and a set of ids as a list.
func decodeField(text json.RawMessage, field any) error {
	switch into := field.(type) {
	case json.Unmarshaler:
		return into.UnmarshalJSON(text)
	case *int:
		return (*integer)(into).UnmarshalJSON(text)
	case **base.IDSet:
		var ids docIDs
		err := ids.UnmarshalJSON(text)
		if ids != nil {
			*into = ids.keys().Set()
		}
		return err
	}
	return json.Unmarshal(text, field)
}

// numbers is an array of numbers, or of arrays of numbers. It refuses null as an element: JavaScript
// writes NaN as null, and the decoder would turn it into 0.
type numbers[T float32 | []float32] []T

func (n *numbers[T]) UnmarshalJSON(text []byte) error {
	if bytes.Index(text, []byte("null")) > 0 {
		return &json.UnmarshalTypeError{Value: "null", Type: reflect.TypeFor[float32]()}
	}
	return json.Unmarshal(text, (*[]T)(n))
}

// integer is a whole number, which may also be written as a float: 2, 2.0 or 2e0.
type integer int

func (n *integer) UnmarshalJSON(text []byte) error {
	// From 2^53 on, the program that wrote a float may have rounded it.
	if value, err := strconv.ParseFloat(string(text), 64); err == nil && value == math.Trunc(value) && math.Abs(value) < 1<<53 {
		*n = integer(value)
		return nil
	}
	return json.Unmarshal(text, (*int)(n))
}

// docID is a JSON string or a whole number.
type docID string

func (d *docID) UnmarshalJSON(text []byte) error {
	if text[0] == '"' {
		return json.Unmarshal(text, (*string)(d))
	}
	if len(bytes.TrimLeft(text, "-0123456789")) == 0 { // as a string id, it may be of any length
		*d = docID(text)
		return nil
	}
	var number integer
	if text[0] == 'n' || number.UnmarshalJSON(text) != nil {
		return &json.UnmarshalTypeError{Value: string(text[:min(len(text), 40)]), Type: reflect.TypeFor[docID]()}
	}
	*d = docID(strconv.FormatInt(int64(number), 10))
	return nil
}

// putID is a docID that remembers its kind, because the first put into an empty store fixes the store's kind of id.
type putID struct {
	text     docID
	isString bool
}

func (p *putID) UnmarshalJSON(text []byte) error {
	p.isString = text[0] == '"'
	return p.text.UnmarshalJSON(text)
}

func (p putID) key() base.Key {
	key := base.Name(string(p.text))
	if number, isNumber := key.AsNumber(); isNumber && !p.isString {
		return base.Number(number)
	}
	return key
}

type docIDs []docID

func (d *docIDs) UnmarshalJSON(text []byte) error {
	if bytes.Count(text, []byte(",")) > maxItems {
		return errTooManyItems
	}
	return json.Unmarshal(text, (*[]docID)(d))
}

func (d docIDs) keys() base.Keys {
	names := make([]string, len(d))
	for i, id := range d {
		names[i] = string(id)
	}
	return base.Keys{Names: names}
}
