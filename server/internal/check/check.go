// Package check applies the limits on one request, with errors that name the field that is wrong.
package check

import (
	"cmp"
	"fmt"

	"github.com/dustin/go-humanize"
	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/docname"
	"github.com/gdsembed/gdsembed/internal/flat"
	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/server/pb"
)

// The limits on one request.
const (
	MaxMessageBytes = 40 << 20 // the largest document fits in fp32
	MaxGetBytes     = 64 << 20

	MaxIDs         = 1 << 18 // also of hits
	maxDocuments   = 1 << 16
	MaxQueries     = 1 << 10
	maxQueryTokens = 1 << 16 // of all its queries
	MaxShortlist   = 1 << 16
	MaxSearchHits  = 10_000 // of one query

	// IDBytes is about what the engine and the answer take for a candidate or a hit.
	IDBytes = 256
	// GetCopies is how many copies of its documents a Get holds: the batch, the message, and two for encoding.
	GetCopies = 4
	// DefaultTop is the number of hits for a search without top_k.
	DefaultTop = 10
)

// InField names the field that an error, if any, is about.
func InField(field string, err error) error {
	if err != nil {
		return fmt.Errorf("%s: %w", field, err)
	}
	return nil
}

// Within checks a number.
func Within(field string, value, least, most int64) error {
	if value < least || value > most {
		return invalid.Errorf("%s is %d, and the limits are %d and %d", field, value, least, most)
	}
	return nil
}

func checkWeight(weight *float32) error {
	if weight == nil || *weight >= 0 && *weight <= 1 {
		return nil
	}
	return invalid.Errorf("cls_weight is %v, outside 0 to 1", *weight)
}

// IDs checks a field of ids.
func IDs(field string, given *pb.Ids) (flat.IDs, error) {
	ids := flat.IDs{Numbers: given.GetNumbers()}
	if len(given.GetNames()) > 0 {
		ids.Names = given.Names
	}
	if len(ids.Numbers) > 0 && ids.Names != nil {
		return ids, invalid.Errorf("%s has both numbers and names", field)
	}
	return ids, Within("the number of "+field, int64(ids.Len()), 0, MaxIDs)
}

// Vectors fills in what a request may leave out: the length of a single item, and the width of no tokens.
func Vectors(given *pb.Vectors, shape index.Shape) flat.Vectors {
	matrix := func(m *pb.Matrix) flat.Matrix {
		return flat.Matrix{Values: m.GetValues(), Width: int(m.GetWidth()), Half: m.GetHalf()}
	}
	v := flat.Vectors{CLS: matrix(given.GetCls()), BOW: matrix(given.GetBow()), Lengths: given.GetLengths()}
	if given.GetBow() != nil && v.BOW.Width == 0 && len(v.BOW.Values) == 0 {
		if v.BOW.Width = shape.BOW; shape.BOW == 0 {
			v.Lengths = nil
		}
	}
	if v.BOW.Width > 0 && len(v.Lengths) == 0 {
		v.Lengths = []int32{int32(v.BOW.Rows())}
	}
	return v
}

// Queries checks queries against a store's shape.
func Queries(given *pb.Vectors, shape index.Shape, clsWeight *float32) ([]gds.Query, error) {
	if given == nil {
		return nil, invalid.Errorf("there are no queries")
	}
	v := Vectors(given, shape)
	needsCLS := shape.CLS > 0 && (v.CLS.Width > 0 || shape.BOW == 0 || clsWeight == nil || *clsWeight > 0)
	switch {
	case v.Len() > 0 && needsCLS && v.CLS.Width != shape.CLS:
		return nil, invalid.Errorf("cls has width %d, and the store's have %d", v.CLS.Width, shape.CLS)
	case shape.BOW > 0 && v.BOW.Width > 0 && v.BOW.Width != shape.BOW:
		return nil, invalid.Errorf("bow has width %d, and the store's have %d", v.BOW.Width, shape.BOW)
	}
	err := cmp.Or(checkWeight(clsWeight), Within("the number of queries", int64(v.Len()), 0, MaxQueries), Within("the number of rows of bow", int64(v.BOW.Rows()), 0, maxQueryTokens))
	if err != nil {
		return nil, err
	}
	queries, err := v.Queries()
	if err != nil {
		return nil, err
	}
	return queries, cmp.Or(InField("cls", v.CLS.CheckRange()), InField("bow", v.BOW.CheckRange()))
}

// Documents checks all that a commit would, so that a bad document cannot fail those of other requests.
func Documents(ids flat.IDs, given *pb.Vectors, shape index.Shape, named bool) ([]index.Document, error) {
	v := Vectors(given, shape)
	if err := Within("the number of documents", int64(v.Len()), 0, maxDocuments); err != nil {
		return nil, err
	}
	docs, err := v.Documents(ids, shape, named)
	if err != nil {
		return nil, err
	}
	seen := map[string]bool{}
	for i, name := range ids.Strings() {
		if err := InField("id", docname.Check(name)); err != nil {
			return nil, err
		}
		if seen[name] {
			return nil, invalid.Errorf("id %q is given twice", name)
		}
		seen[name] = true
		if !named && docs[i].ID < 0 {
			return nil, invalid.Errorf("id %s is negative", name)
		}
		if err := InField("documents", shape.Check(docs[i])); err != nil {
			return nil, err
		}
	}
	return docs, nil
}

// GetBytes returns the size of documents of some lengths, unless it is over the limit.
func GetBytes(shape index.Shape, lengths []int32) (bytes int64, err error) {
	for _, tokens := range lengths {
		bytes += int64(shape.RecordBytes(int(tokens)))
	}
	if bytes > MaxGetBytes {
		return 0, invalid.Errorf("the documents take %s, and the limit is %s: ask for fewer", humanize.IBytes(uint64(bytes)), humanize.IBytes(MaxGetBytes))
	}
	return bytes, nil
}

// SearchHits checks the number of hits that a search asks for.
func SearchHits(top int64, queries int) error {
	return cmp.Or(Within("top_k", top, 0, MaxSearchHits), Within("top_k times the number of queries", cmp.Or(top, DefaultTop)*int64(queries), 0, MaxIDs))
}

// CandidateLengths returns how many candidates each query has. A single query may leave that out.
func CandidateLengths(r *pb.RerankRequest, queries int) []int32 {
	if len(r.Lengths) == 0 && queries == 1 {
		return []int32{int32(len(r.Candidates.GetNumbers()) + len(r.Candidates.GetNames()))}
	}
	return r.Lengths
}

// UnknownCandidate says what to do about a candidate that was not found.
func UnknownCandidate(err error) error {
	return fmt.Errorf("candidates: %w; skip_missing leaves those out", err)
}
