package index

import (
	"fmt"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/x448/float16"
)

// Limits of the format.
const (
	MaxWidth       = base.MaxWidth       // values in one vector
	MaxTokens      = base.MaxTokens      // BOW rows in one document
	MaxRecordBytes = base.MaxRecordBytes // CLS and BOW of one document together, in fp16
	MaxNameBytes   = base.MaxNameBytes   // length of a string id
	MaxDocuments   = base.MaxDocuments   // documents in one store
)

// Shape gives the widths of a store's CLS and BOW vectors. A width of 0 means that the part is absent.
type Shape = base.Shape

// Document is one CLS vector and a matrix of token vectors, with an ID or a Name.
type Document = base.Document

// NewDocument rounds vectors to fp16, and records the width of the tokens for Put to check. For a
// store of string ids, set the result's Name. The error is ErrInvalid if the tokens differ in width,
// or if a value is not finite in fp16.
func NewDocument[F float32 | float64](id int64, cls []F, tokens [][]F) (doc Document, err error) {
	doc.ID = id
	if doc.CLS, err = Halves(nil, cls); err != nil {
		return Document{}, fmt.Errorf("document %d, CLS vector: %w", id, err)
	}
	if len(tokens) > 0 {
		doc.TokenWidth = len(tokens[0])
		doc.BOW = make([]float16.Float16, 0, len(tokens)*doc.TokenWidth)
	}
	for i, token := range tokens {
		if len(token) == 0 || len(token) != doc.TokenWidth {
			return Document{}, invalid.Errorf("document %d: token %d has %d values and token 0 has %d, expected one width above 0", id, i, len(token), doc.TokenWidth)
		}
		if doc.BOW, err = Halves(doc.BOW, token); err != nil {
			return Document{}, fmt.Errorf("document %d, token %d: %w", id, i, err)
		}
	}
	return doc, nil
}

// Halves appends src to dst as fp16, rounding to nearest even as NumPy does. At a NaN, an infinity or a
// value beyond fp16 it returns ErrInvalid, and has appended only the earlier values.
func Halves[F float32 | float64](dst []float16.Float16, src []F) ([]float16.Float16, error) {
	return base.Halves(dst, src)
}
