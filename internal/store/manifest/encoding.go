package manifest

import (
	"bytes"
	"fmt"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/codec"
	"github.com/gdsembed/gdsembed/internal/half"
	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/internal/store/damage"
	"github.com/gdsembed/gdsembed/internal/view"
	"github.com/x448/float16"
)

// Encoding says how a store keeps its token vectors. CLS vectors are always fp16. Every encoding but
// fp16 loses precision: reads give the decoded values, and scores come from the decoded values.
type Encoding string

// The encodings, with the bytes that a token of width 128 takes.
const (
	EncodingFP16 Encoding = "fp16" // 256
	EncodingInt8 Encoding = "int8" // 130
	Encoding4Bit Encoding = "4bit" // 66
	Encoding2Bit Encoding = "2bit" // 34
	Encoding1Bit Encoding = "1bit" // 18
)

// rotationSeed is fixed, so that the same input gives the same records. The manifest has it, so it
// can change.
const rotationSeed = 1

// EncodingInfo is the manifest's description of an encoding other than fp16.
type EncodingInfo struct {
	Name Encoding `json:"name"`
	Seed uint64   `json:"seed"`
	// Centre is fp16. The first commit that has tokens, or a conversion, sets it, and it never changes.
	Centre []byte `json:"centre,omitempty"`
	// Recall is set by the first commit that has enough documents to measure it.
	Recall float64 `json:"recall,omitempty"`
}

// NewEncodingInfo returns nil for fp16, which the empty encoding also means.
func NewEncodingInfo(name Encoding, shape base.Shape) (*EncodingInfo, error) {
	e, err := codec.Lookup(string(name))
	if err != nil || e.Name == codec.FP16 {
		return nil, err
	}
	if shape.BOW == 0 {
		return nil, invalid.Errorf("the encoding %s is for token vectors, and the store has none", name)
	}
	return &EncodingInfo{Name: name, Seed: rotationSeed}, nil
}

// OrFP16 returns the name, or fp16 if e is nil.
func (e *EncodingInfo) OrFP16() Encoding {
	if e == nil {
		return EncodingFP16
	}
	return e.Name
}

// check refuses an encoding that this build does not know, or that cannot be a store's of this shape.
func (e *EncodingInfo) check(path string, shape base.Shape) error {
	if e == nil {
		return nil
	}
	if _, err := codec.Lookup(string(e.Name)); err != nil {
		return fmt.Errorf("%w: %s has the encoding %.40q, which this build does not read; upgrade gdsembed", base.ErrVersion, path, e.Name)
	}
	centreFits := len(e.Centre) == 0 || len(e.Centre) == shape.BOW*half.Bytes && base.FirstNonFinite(e.centre()) < 0
	if e.Name == "" || e.Name == EncodingFP16 || shape.BOW == 0 || !centreFits {
		return damage.Errorf(path, "its encoding is impossible")
	}
	return nil
}

func (e *EncodingInfo) centre() []float16.Float16 { return view.As[float16.Float16](e.Centre) }

// SameCodec reports whether two encodings give the same bytes the same meaning.
func (e *EncodingInfo) SameCodec(other *EncodingInfo) bool {
	if e == nil || other == nil {
		return e == other
	}
	return e.Name == other.Name && e.Seed == other.Seed && bytes.Equal(e.Centre, other.Centre)
}

// Codec returns the codec of an encoding that has been checked.
func (e *EncodingInfo) Codec(shape base.Shape) *codec.Codec {
	if e == nil {
		return codec.Plain(shape.CLS, shape.BOW)
	}
	known, _ := codec.Lookup(string(e.Name))
	return codec.New(known, shape.CLS, shape.BOW, e.Seed, e.centre())
}
