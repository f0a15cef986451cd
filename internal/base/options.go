package base

import (
	"cmp"
	"math"
	"slices"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"github.com/gdsembed/gdsembed/internal/invalid"
)

const (
	// DefaultTopK is the number of hits that a search returns if TopK is 0.
	DefaultTopK = 10
	// AutoShortlist is the Options.Shortlist that lets the engine decide how many documents to read.
	AutoShortlist = -1

	// DefaultRecall is the Options.Recall of a search that does not say.
	DefaultRecall = 0.995

	leastRecall      = 0.9
	defaultCLSWeight = 0.5
)

// Options configures a search or a re-rank. A document's score is
//
//	w · (query CLS · document CLS) + (1 − w) · Σᵢ maxⱼ (query tokenᵢ · document tokenⱼ)
//
// accumulated in fp32. The sum is 0 for a document without tokens. Where the store has only one of the
// two parts, that part is the score.
//
// Every front end reads its options from this struct's tags, so a new field needs no code there. The
// "json" tag is the field's name in JSON, in the proto file and in Python. The "flag" and "help" tags
// describe its command-line flag, and an "in" tag limits it to "search" or to "rerank".
type Options struct {
	// TopK is the most hits to return. The default is 10 for a search, and all for a re-rank.
	TopK int `json:"top_k,omitzero" flag:"top" help:"the most hits to print for each query"`
	// CLSWeight is w, from 0 to 1: 0.5 if nil. At 0 a query needs no CLS vector, and at 1 no tokens.
	CLSWeight *float32 `json:"cls_weight,omitzero" flag:"cls-weight" help:"the CLS vectors' share of the score, from 0 to 1 (default 0.5)"`
	// Recall is the least share of the exact hits that a search finds on average: from 0.9 to 1, and
	// DefaultRecall if 0. Each query reads as many records as that takes. A re-rank uses it with AutoShortlist.
	Recall float64 `json:"recall,omitzero" flag:"recall" help:"the share of the exact hits to find, from 0.9 to 1 (default 0.995)"`
	// Shortlist, if positive, is the exact number of documents to read and score, chosen by the store's sketch.
	// At least TopK are read. A search defaults to AutoShortlist, which follows Recall. A re-rank reads all of its candidates by
	// default, and needs a TopK to take a Shortlist.
	Shortlist int `json:"shortlist,omitzero" flag:"shortlist" help:"the number of documents to read for each query, or auto"`

	// Where leaves out the documents whose metadata does not match. It applies before any list is cut.
	Where *Filter `json:"where,omitzero" flag:"where" help:"a filter on the documents' metadata"`
	// MinScore leaves out the hits with a lower score, and the candidates that Depth leaves unscored.
	MinScore *float32 `json:"min_score,omitzero" flag:"min-score" help:"leave out hits with a lower score"`
	// GroupBy names a field of the metadata. TopK then counts groups of documents that have the same
	// value in that field. The groups come in the order of their best hits, each with its hits together.
	// A document without a single string, number or boolean in the field is a group of its own.
	GroupBy string `json:"group_by,omitzero" flag:"group-by" help:"find the best groups of documents that have the same value in this metadata field"`
	// GroupSize is the most hits of each group: 1 if 0.
	GroupSize int `json:"group_size,omitzero" flag:"group-size" help:"the most hits of each group (default 1)"`
	// Metadata asks for each hit's metadata.
	Metadata *Fields `json:"metadata,omitzero" flag:"metadata" help:"with --json, print these fields of each hit's metadata, or all"`

	// Exact makes a search read and score every document, as it does in a store without a sketch.
	Exact bool `json:"exact,omitzero" in:"search" flag:"exact" help:"read and score the whole store"`
	// Only, unless nil, has the documents that a search may find. Except has the documents that it may not
	// find. Both apply before any list is cut, so a search returns TopK hits if TopK documents are
	// allowed.
	Only   *IDSet `json:"only,omitzero" in:"search" flag:"only" help:"a file of the only ids that may be found"`
	Except *IDSet `json:"exclude,omitzero" in:"search" flag:"except" help:"a file of ids that must not be found"`

	// Depth makes a re-rank score only its first Depth distinct candidates. The others are not read,
	// and follow in their given order. 0 scores all.
	Depth int `json:"depth,omitzero" in:"rerank" flag:"depth" help:"score only this number of each query's first candidates (default all)"`
	// SkipMissing makes a re-rank leave out candidates that the store lacks, instead of failing.
	SkipMissing bool `json:"skip_missing,omitzero" in:"rerank" flag:"skip-missing" help:"leave out candidates that the store lacks, instead of failing"`
}

// IDSet is the documents that any of its fields names. Ids that the store lacks do no harm. The engine
// only reads the set, so calls may share it.
type IDSet struct {
	IDs []int64
	// Names are string ids. They are resolved in the commit that is searched.
	Names []string
	// Bitmap suits a large set that many calls use.
	Bitmap *roaring64.Bitmap
}

// Set returns the keys as a set.
func (k Keys) Set() *IDSet {
	if k.Names != nil {
		return &IDSet{Names: k.Names}
	}
	return &IDSet{IDs: k.Numbers}
}

// Keys lists the set.
func (s *IDSet) Keys() Keys {
	keys := Keys{Numbers: s.IDs[:len(s.IDs):len(s.IDs)]}
	if s.Bitmap != nil {
		for id := range roaring64.Values(s.Bitmap) {
			keys.Numbers = append(keys.Numbers, int64(id))
		}
	}
	if len(s.Names) > 0 {
		keys = Keys{Names: append(keys.Strings(), s.Names...)}
	}
	return keys
}

// Len is the number of ids in the set, with any repeats. A nil set has none.
func (s *IDSet) Len() int {
	if s == nil || s.Bitmap == nil {
		return s.listed()
	}
	return s.listed() + int(s.Bitmap.GetCardinality())
}

// Clone returns a set that shares no memory with s, or nil for nil.
func (s *IDSet) Clone() *IDSet {
	if s == nil {
		return nil
	}
	own := &IDSet{IDs: slices.Clone(s.IDs), Names: slices.Clone(s.Names)}
	if s.Bitmap != nil {
		own.Bitmap = s.Bitmap.Clone()
	}
	return own
}

func (s *IDSet) listed() int {
	if s == nil {
		return 0
	}
	return len(s.IDs) + len(s.Names)
}

// Weight returns the CLS vectors' share of the score in a store of the given shape.
func (o *Options) Weight(shape Shape) float32 {
	switch {
	case shape.CLS == 0:
		return 0
	case shape.BOW == 0:
		return 1
	case o.CLSWeight == nil:
		return defaultCLSWeight
	}
	return *o.CLSWeight
}

// WantedRecall returns Recall, or its default.
func (o *Options) WantedRecall() float64 { return cmp.Or(o.Recall, DefaultRecall) }

// hasWeight reports whether the user has set the CLS weight to exactly weight.
func (o *Options) hasWeight(weight float32) bool { return o.CLSWeight != nil && *o.CLSWeight == weight }

func (o *Options) check(rerank bool) error {
	switch {
	case o.TopK < 0:
		return invalid.Errorf("top_k is %d, and cannot be negative", o.TopK)
	case o.Depth < 0:
		return invalid.Errorf("depth is %d, and cannot be negative", o.Depth)
	case o.GroupSize < 0 || o.GroupSize > MaxIDs:
		return invalid.Errorf("group_size is %d, outside 1 to %d", o.GroupSize, MaxIDs)
	case o.GroupSize > 0 && o.GroupBy == "":
		return invalid.Errorf("group_size needs group_by")
	case o.MinScore != nil && math.IsNaN(float64(*o.MinScore)):
		return invalid.Errorf("min_score is NaN")
	case o.CLSWeight != nil && !(*o.CLSWeight >= 0 && *o.CLSWeight <= 1):
		return invalid.Errorf("cls_weight is %v, outside 0 to 1", *o.CLSWeight)
	case o.Shortlist < AutoShortlist || o.Shortlist > MaxIDs:
		return invalid.Errorf("shortlist is %d: give a number of documents up to %d, or -1 to let the engine decide", o.Shortlist, MaxIDs)
	case o.Recall != 0 && !(o.Recall >= leastRecall && o.Recall <= 1):
		return invalid.Errorf("recall is %v, outside %v to 1", o.Recall, leastRecall)
	case o.Recall != 0 && o.Shortlist > 0:
		return invalid.Errorf("a shortlist fixes how many documents are read, so it cannot promise a recall: give only one of the two")
	case o.Exact && o.Shortlist > 0:
		return invalid.Errorf("an exact search has no shortlist: give only one of the two")
	case rerank && o.Shortlist != 0 && o.TopK == 0:
		return invalid.Errorf("a shortlist needs a top_k")
	case rerank && (o.Exact || o.Only != nil || o.Except != nil):
		return invalid.Errorf("exact, only and exclude are options of a search, and this is a re-rank")
	case !rerank && (o.Depth != 0 || o.SkipMissing):
		return invalid.Errorf("depth and skip_missing are options of a re-rank, and this is a search")
	}
	return cmp.Or(CheckCount(o.Only.listed()), CheckCount(o.Except.listed()), o.Metadata.Check())
}
