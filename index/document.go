package index

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"github.com/gdsembed/gdsembed/internal/docname"
	"github.com/gdsembed/gdsembed/internal/half"
	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/internal/view"
	"github.com/x448/float16"
)

// Limits of the format.
const (
	MaxWidth       = 8192             // values in one vector
	MaxTokens      = 65535            // BOW rows in one document
	MaxRecordBytes = 16 << 20         // CLS and BOW of one document together, in fp16
	MaxNameBytes   = docname.MaxBytes // length of a string id
	MaxDocuments   = 1<<32 - 1        // documents in one store
)

// Shape gives the widths of a store's vectors. A width of 0 means that the part is absent.
type Shape struct {
	CLS int `json:"cls"`
	BOW int `json:"bow"`
}

// Document is one CLS vector and a matrix of token vectors.
type Document struct {
	ID   int64             // not negative; assigned by the store if that has string ids
	Name string            // the string id, only in stores that have them
	CLS  []float16.Float16 // Shape.CLS values
	BOW  []float16.Float16 // one row of Shape.BOW values for each token
}

// Validate returns ErrInvalid unless a store can have this shape.
func (s Shape) Validate() error {
	if min(s.CLS, s.BOW) < 0 || max(s.CLS, s.BOW) > MaxWidth {
		return invalid.Errorf("CLS width %d and BOW width %d: each must be from 0 (absent) to %d", s.CLS, s.BOW, MaxWidth)
	}
	if s == (Shape{}) {
		return invalid.Errorf("CLS and BOW widths are both 0: a store needs at least one of them")
	}
	return nil
}

// RecordBytes returns the size in fp16 of a document with so many tokens. In another encoding, its
// size on disk is [Store.RecordBytes].
func (s Shape) RecordBytes(tokens int) int { return half.Bytes * (s.CLS + tokens*s.BOW) }

// Check returns ErrInvalid, naming the document, unless its vectors fit the shape and the limits
// and are all finite.
func (s Shape) Check(doc Document) error {
	if fault := s.fault(doc); fault != "" {
		return invalid.Errorf("document %s: %s", label(doc.ID, doc.Name), fault)
	}
	return nil
}

func (s Shape) fault(doc Document) string {
	tokens := s.tokens(doc)
	switch {
	case len(doc.CLS) != s.CLS:
		return fmt.Sprintf("CLS has %d values, expected %d", len(doc.CLS), s.CLS)
	case len(doc.BOW) != tokens*s.BOW:
		return fmt.Sprintf("BOW has %d values, expected whole rows of width %d", len(doc.BOW), s.BOW)
	case tokens > MaxTokens:
		return fmt.Sprintf("%d tokens are over the limit of %d; split the document", tokens, MaxTokens)
	case s.RecordBytes(tokens) > MaxRecordBytes:
		return fmt.Sprintf("%d bytes are over the limit of %d (16 MiB); split the document", s.RecordBytes(tokens), MaxRecordBytes)
	}
	if i := firstNonFinite(doc.CLS); i >= 0 {
		return fmt.Sprintf("CLS value %d is %v, expected a finite number within fp16's range of ±65504", i, doc.CLS[i].Float32())
	}
	if i := firstNonFinite(doc.BOW); i >= 0 {
		return fmt.Sprintf("value %d of token %d is %v, expected a finite number within fp16's range of ±65504", i%s.BOW, i/s.BOW, doc.BOW[i].Float32())
	}
	return ""
}

func (s Shape) tokens(doc Document) int {
	if s.BOW <= 0 {
		return 0
	}
	return len(doc.BOW) / s.BOW
}

// document views a record as a document.
func (s Shape) document(id int64, name string, record []byte) Document {
	values := view.As[float16.Float16](record)
	return Document{ID: id, Name: name, CLS: values[:s.CLS:s.CLS], BOW: values[s.CLS:]}
}

// firstNonFinite returns the position of the first NaN or infinity, or -1.
func firstNonFinite(values []float16.Float16) int {
	// Four values at a time: adding one to an exponent of all ones carries into the sign bit.
	const exponents, ones, signs = 0x7c007c007c007c00, 0x0400040004000400, 0x8000800080008000
	data := view.Bytes(values)
	for len(data) >= 8 && (binary.LittleEndian.Uint64(data)&exponents+ones)&signs == 0 {
		data = data[8:]
	}
	for i := len(values) - len(data)/half.Bytes; i < len(values); i++ {
		if !values[i].IsFinite() {
			return i
		}
	}
	return -1
}

// Halves appends src to dst as fp16, rounding to nearest even as NumPy does. At a NaN, an infinity
// or a value beyond fp16 it returns ErrInvalid, with the values before that one appended.
func Halves[F float32 | float64](dst []float16.Float16, src []F) ([]float16.Float16, error) {
	if singles, ok := any(src).([]float32); ok {
		start := len(dst)
		dst = slices.Grow(dst, len(src))[:start+len(src)]
		half.Narrow(dst[start:], singles)
		if i := firstNonFinite(dst[start:]); i >= 0 {
			return dst[:start+i], errBeyondHalf(i, src[i])
		}
		return dst, nil
	}
	for i, value := range src {
		single := float32(value)
		if F(single) != value {
			single = roundToOdd(float64(value))
		}
		rounded := float16.Fromfloat32(single)
		if !rounded.IsFinite() {
			return dst, errBeyondHalf(i, value)
		}
		dst = append(dst, rounded)
	}
	return dst, nil
}

func errBeyondHalf[F float32 | float64](i int, value F) error {
	return invalid.Errorf("value %d is %v, expected a finite number within fp16's range of ±65504", i, value)
}

// roundToOdd narrows a value that float32 cannot hold. It truncates and sets the last bit, so that
// the result never looks like an exact tie to the rounding that follows.
func roundToOdd(value float64) float32 {
	single := float32(value)
	bits := math.Float32bits(single)
	if math.Abs(float64(single)) > math.Abs(value) {
		bits--
	}
	return math.Float32frombits(bits | 1)
}
