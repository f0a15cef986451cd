package index

import (
	"github.com/gdsembed/gdsembed/internal/base"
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

// Halves appends src to dst as fp16, rounding to nearest even as NumPy does. At a NaN, an infinity
// or a value beyond fp16 it returns ErrInvalid, with the values before that one appended.
func Halves[F float32 | float64](dst []float16.Float16, src []F) ([]float16.Float16, error) {
	return base.Halves(dst, src)
}
