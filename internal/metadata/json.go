package metadata

import (
	"bytes"
	"iter"
	"slices"
	"sync"

	"github.com/go-json-experiment/json/jsontext"
)

// The functions of this file take JSON that has been checked, so they have no errors to report.

// reader is a decoder that reads from memory without copying it.
type reader struct {
	jsontext.Decoder
	text bytes.Buffer
}

var readers = sync.Pool{New: func() any { return new(reader) }}

func newReader(text []byte) *reader {
	r := readers.Get().(*reader)
	r.text = *bytes.NewBuffer(text)
	r.Reset(&r.text, jsontext.AllowDuplicateNames(true)) // looking for duplicates again would only cost time
	return r
}

func (r *reader) close() {
	r.text = bytes.Buffer{}
	r.Reset(&r.text)
	readers.Put(r)
}

// value returns the next whole value, in the memory of the reader's text.
func (r *reader) value() jsontext.Value {
	value, _ := r.ReadValue()
	return value
}

// enter passes the bracket that opens an object or a list.
func (r *reader) enter() { _, _ = r.ReadToken() }

// more reports whether the object or list has another item. Otherwise it passes the closing bracket.
func (r *reader) more() bool {
	if kind := r.PeekKind(); kind != '}' && kind != ']' && kind != 0 {
		return true
	}
	_, _ = r.ReadToken()
	return false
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
		r := newReader(object)
		defer r.close()
		for r.enter(); r.more(); {
			quoted := bytes.Clone(r.value()) // the next read overwrites it
			if !yield(member{string(unquote(quoted)), quoted, bytes.Clone(r.value())}) {
				return
			}
		}
	}
}

// elements yields the items of a list. Each is valid until the next is yielded.
func elements(list jsontext.Value) iter.Seq[jsontext.Value] {
	return func(yield func(jsontext.Value) bool) {
		r := newReader(list)
		defer r.close()
		for r.enter(); r.more(); {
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
	r := newReader(text)
	defer r.close()
	for r.StackDepth() <= MaxDepth {
		if _, err := r.ReadToken(); err != nil {
			return false
		}
	}
	return true
}
