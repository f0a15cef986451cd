package metadata

import (
	"bytes"
	"iter"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
)

// The functions of this file take JSON that has been checked and compacted, so they have no errors to report.

// reader is the unread rest of some JSON. It only looks for the end of each value, and so indexes a text
// several times as fast as a jsontext.Decoder, which would check every byte again.
type reader []byte

// kind returns the first byte of the next value, or 0 at the end.
func (r *reader) kind() byte {
	if len(*r) == 0 {
		return 0
	}
	return (*r)[0]
}

// skip passes a bracket, a comma or a colon.
func (r *reader) skip() { *r = (*r)[min(1, len(*r)):] }

// more reports whether the object or list has another item. Otherwise it passes the closing bracket.
func (r *reader) more() bool {
	kind := r.kind()
	if kind == ',' || kind == '}' || kind == ']' {
		r.skip()
	}
	return kind != '}' && kind != ']' && kind != 0
}

// name reads a field's quoted name, and the colon after it.
func (r *reader) name() jsontext.Value {
	defer r.skip()
	return r.value()
}

// value reads the next whole value. It always moves on, so that damaged text cannot cause an endless loop.
func (r *reader) value() jsontext.Value {
	text, end := *r, 0
	for depth := 0; end < len(text); end++ {
		switch c := text[end]; {
		case c == '"':
			end += closingQuote(text[end:])
		case c == '{' || c == '[':
			depth++
		case depth == 0 && end > 0 && (c == ',' || c == ':' || c == '}' || c == ']'):
			*r = text[end:]
			return jsontext.Value(text[:end:end])
		case c == '}' || c == ']':
			depth--
		}
	}
	*r = nil
	return jsontext.Value(text)
}

// closingQuote returns the position of the quote that ends the string with which text starts.
func closingQuote(text []byte) (end int) {
	for {
		distance := bytes.IndexByte(text[end+1:], '"')
		if distance < 0 {
			return len(text)
		}
		end += 1 + distance
		if backslashes := end - len(bytes.TrimRight(text[:end], `\`)); backslashes%2 == 0 {
			return end
		}
	}
}

// member is one field of an object.
type member struct {
	name          string
	quoted, value jsontext.Value
}

// with returns the text of the field with another value.
func (m member) with(value []byte) []byte { return slices.Concat([]byte(m.quoted), []byte(":"), value) }

func members(object jsontext.Value) iter.Seq[member] {
	return func(yield func(member) bool) {
		r := reader(object)
		for r.skip(); r.more(); {
			quoted := r.name()
			if !yield(member{string(unquote(quoted)), quoted, r.value()}) {
				return
			}
		}
	}
}

func elements(list jsontext.Value) iter.Seq[jsontext.Value] {
	return func(yield func(jsontext.Value) bool) {
		r := reader(list)
		for r.skip(); r.more(); {
			if !yield(r.value()) {
				return
			}
		}
	}
}

// unquote returns the bytes of a JSON string, which may share its memory.
func unquote(quoted jsontext.Value) []byte {
	if len(quoted) >= 2 && bytes.IndexByte(quoted, '\\') < 0 {
		return quoted[1 : len(quoted)-1]
	}
	text, _ := jsontext.AppendUnquote(nil, quoted)
	return text
}

// enclose returns the text of an object or a list.
func enclose(opening byte, items [][]byte, closing byte) []byte {
	return slices.Concat([]byte{opening}, bytes.Join(items, []byte(",")), []byte{closing})
}

func tooDeep(text jsontext.Value) bool {
	depth := 0
	for i := 0; i < len(text) && depth <= MaxDepth; i++ {
		switch text[i] {
		case '"':
			i += closingQuote(text[i:])
		case '{', '[':
			depth++
		case '}', ']':
			depth--
		}
	}
	return depth > MaxDepth
}
