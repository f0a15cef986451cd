package base

import (
	"fmt"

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
	// TokenWidth, if not 0, is the width of the rows in BOW. Put refuses the document unless that is
	// the store's width. Without it, Put can tell only whether BOW divides into whole rows.
	TokenWidth int
	// Metadata is a JSON object. If it is empty, a document that is replaced keeps its metadata, and
	// "{}" removes that. Reading a document's vectors leaves this field empty.
	Metadata Metadata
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

// RecordBytes returns the size in fp16 of a document with the given number of tokens. In another
// encoding, ask the store for the size on disk.
func (s Shape) RecordBytes(tokens int) int { return half.Bytes * (s.CLS + tokens*s.BOW) }

// Check returns ErrInvalid, naming the document, unless its vectors fit the shape and the limits
// and are all finite.
func (s Shape) Check(doc Document) error {
	if fault := s.fault(doc); fault != "" {
		return invalid.Errorf("document %s: %s", Label(doc.ID, doc.Name), fault)
	}
	return nil
}

func (s Shape) fault(doc Document) string {
	tokens := s.Tokens(doc)
	switch {
	case len(doc.CLS) != s.CLS:
		return fmt.Sprintf("CLS has %d values, expected %d", len(doc.CLS), s.CLS)
	case doc.TokenWidth != 0 && doc.TokenWidth != s.BOW:
		return fmt.Sprintf("its tokens have width %d, expected %d", doc.TokenWidth, s.BOW)
	case len(doc.BOW) != tokens*s.BOW:
		return fmt.Sprintf("BOW has %d values, expected whole rows of width %d", len(doc.BOW), s.BOW)
	case tokens > MaxTokens:
		return fmt.Sprintf("%d tokens are over the limit of %d; split the document", tokens, MaxTokens)
	case s.RecordBytes(tokens) > MaxRecordBytes:
		return fmt.Sprintf("%d bytes are over the limit of %d (16 MiB); split the document", s.RecordBytes(tokens), MaxRecordBytes)
	}
	if i := FirstNonFinite(doc.CLS); i >= 0 {
		return fmt.Sprintf("CLS value %d is %v, expected a finite number within fp16's range of ±65504", i, doc.CLS[i].Float32())
	}
	if i := FirstNonFinite(doc.BOW); i >= 0 {
		return fmt.Sprintf("value %d of token %d is %v, expected a finite number within fp16's range of ±65504", i%s.BOW, i/s.BOW, doc.BOW[i].Float32())
	}
	return ""
}

// Tokens returns the number of whole rows in the document's BOW.
func (s Shape) Tokens(doc Document) int {
	if s.BOW <= 0 {
		return 0
	}
	return len(doc.BOW) / s.BOW
}

// Document returns a document whose vectors lie in the memory of an fp16 record.
func (s Shape) Document(id int64, name string, record []byte) Document {
	values := view.As[float16.Float16](record)
	return Document{ID: id, Name: name, CLS: values[:s.CLS:s.CLS], BOW: values[s.CLS:]}
}

// Label is how messages refer to a document: by its string id if it has one, and otherwise by number.
func Label(id int64, name string) string {
	if name != "" {
		return fmt.Sprintf("%.100q", name)
	}
	return fmt.Sprint(id)
}
