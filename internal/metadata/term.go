package metadata

import (
	"crypto/sha256"
	"encoding/binary"
	"math"
	"math/bits"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// A term is one value of one field, as bytes that sort by field, then by type, then by value:
//
//	length of the path 1 | path | type 1 | value
//
// A path is the length and the bytes of each key, from the outside in. Paths and texts are cut short and
// end in a hash once they are long, so a term has at most MaxTermBytes. Terms are stored, so a change
// to them is a change of format.
const (
	maxPathBytes = 64
	headBytes    = 128 // the part of a text that a term holds
	hashBytes    = 20  // of SHA-256
	hashedPath   = 0xff

	// MaxTermBytes is the length of the longest term.
	MaxTermBytes = 1 + maxPathBytes + 1 + headBytes + hashBytes
)

// The types of a term.
const (
	// compoundType has no value. It marks a field that is an object or a list, or lies inside a list.
	// Any other field has a single term.
	compoundType = iota + 1
	boolType
	numberType
	textType
	endOfTypes
)

// Span is a range of terms. It includes From and excludes To.
type Span struct{ From, To string }

// spanOf returns the span that holds only one term.
func spanOf(term []byte) Span {
	to := string(append(term, 0))
	return Span{to[:len(term)], to}
}

// spanOfPrefix returns the terms that start with a prefix.
func spanOfPrefix(prefix []byte) Span {
	return Span{string(prefix), string(prefix) + afterAnyEnding}
}

var afterAnyEnding = strings.Repeat("\xff", headBytes+hashBytes+1)

// path is the way from the top of an object to a field, as a term has it.
type path []byte

// child returns the path of a field inside p. It may overwrite the memory that follows p.
func (p path) child(key []byte) path {
	p = append(append(p, byte(min(len(key), maxPathBytes))), key...)
	if len(p) > maxPathBytes {
		hash := sha256.Sum256(p)
		return append(path{hashedPath}, hash[:hashBytes]...)
	}
	return p
}

// start appends the beginning of a term.
func (p path) start(term []byte, valueType byte) []byte {
	return append(append(append(term, byte(len(p))), p...), valueType)
}

// term appends the term of a string, a number or a boolean.
func (p path) term(term []byte, value jsontext.Value) []byte {
	switch value.Kind() {
	case '"':
		return appendText(p.start(term, textType), unquote(value))
	case 't':
		return append(p.start(term, boolType), 1)
	case 'f':
		return append(p.start(term, boolType), 0)
	}
	return appendNumber(p.start(term, numberType), string(value))
}

// types returns the span of the field's terms whose type is at least first and less than end.
func (p path) types(first, end byte) Span {
	return Span{string(p.start(nil, first)), string(p.start(nil, end))}
}

// appendText keeps the order of texts, except among long texts that have the same head.
func appendText(term, text []byte) []byte {
	if len(text) <= headBytes {
		return append(term, text...)
	}
	hash := sha256.Sum256(text)
	return append(append(term, text[:headBytes]...), hash[:hashBytes]...)
}

// appendNumber writes the greatest float64 that does not exceed a number, and then the remainder, which only
// a large 64-bit integer has. So all numbers share one order, and 1 and 1.0 have one term.
func appendNumber(term []byte, number string) []byte {
	const signBit = 1 << 63
	digits, negative := strings.CutPrefix(number, "-")
	var floor float64
	var excess uint64
	if whole, ok := parseMagnitude(digits); ok {
		floor, excess = splitInteger(whole, negative)
	} else {
		floor, _ = strconv.ParseFloat(digits, 64) // beyond float64 it gives infinity, which sorts last
	}
	ordered := math.Float64bits(floor)
	if negative {
		ordered = -ordered
	}
	start := len(term)
	term = binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint64(term, signBit+ordered), uint16(excess))
	for len(term) > start && term[len(term)-1] == 0 {
		term = term[:len(term)-1]
	}
	return term
}

func parseMagnitude(digits string) (uint64, bool) {
	if strings.ContainsAny(digits, ".eE") { // a failed ParseUint would allocate
		return 0, false
	}
	whole, err := strconv.ParseUint(digits, 10, 64)
	return whole, err == nil
}

// splitInteger takes the magnitude of an integer. It returns the magnitude of the greatest float64 that
// does not exceed the integer, and the distance between the two.
func splitInteger(magnitude uint64, negative bool) (floor float64, excess uint64) {
	const mantissaBits = 53
	step := uint64(1) << max(bits.Len64(magnitude)-mantissaBits, 0)
	floor, excess = float64(magnitude&^(step-1)), magnitude&(step-1)
	if negative && excess > 0 {
		return floor + float64(step), step - excess
	}
	return floor, excess
}

// Walker lists the terms of objects, and reuses its memory. It is for one goroutine at a time.
type Walker struct {
	path  [2 * maxPathBytes]byte
	term  []byte
	visit func(term, value []byte)
}

// Terms calls visit for each term of an object that AppendCompact wrote. A term may come more than once,
// and is valid only during the call. The value is JSON, or nil for the term that marks an object or a list.
func (w *Walker) Terms(object []byte, visit func(term, value []byte)) {
	r := reader(object)
	w.visit = visit
	w.object(&r, w.path[:0], false)
}

func (w *Walker) object(r *reader, at path, inList bool) {
	for r.skip(); r.more(); {
		field := at.child(unquote(r.name()))
		kind := r.kind()
		if kind == '{' || kind == '[' || inList && kind != 'n' {
			w.term = field.start(w.term[:0], compoundType)
			w.visit(w.term, nil)
		}
		if kind != '[' {
			w.value(r, field, inList)
			continue
		}
		for r.skip(); r.more(); {
			w.value(r, field, true)
		}
	}
}

func (w *Walker) value(r *reader, at path, inList bool) {
	switch r.kind() {
	case '{':
		w.object(r, at, inList)
	case 'n', '[': // as in MongoDB, a filter does not look into a list that lies directly in a list
		r.value()
	default:
		value := r.value()
		w.term = at.term(w.term[:0], value)
		w.visit(w.term, value)
	}
}

// TextOf returns the whole text that a term of an object stands for.
func TextOf(object, term []byte) (text string) {
	new(Walker).Terms(object, func(other, value []byte) {
		if string(other) == string(term) {
			text = string(unquote(value))
		}
	})
	return text
}
