// Package wire converts between the messages of gdsembed.proto and the types of package base. It matches
// their fields by name, so a new option needs a field on each side and no code here.
package wire

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/server/pb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// pairings says which type of package base each message stands for.
var pairings = map[reflect.Type]*pairing{
	reflect.TypeFor[*pb.SearchRequest]():         pair[pb.SearchRequest, base.Request](nil),
	reflect.TypeFor[*pb.RerankRequest]():         pair[pb.RerankRequest, base.Request](names{"candidates": byHand, "lengths": byHand}),
	reflect.TypeFor[*pb.GetRequest]():            pair[pb.GetRequest, base.Lookup](names{"ids": "keys"}),
	reflect.TypeFor[*pb.ExplainRequest]():        pair[pb.ExplainRequest, base.Lookup](names{"id": "keys", "query": byHand}),
	reflect.TypeFor[*pb.PutRequest]():            pair[pb.PutRequest, base.Mutation](names{"ids": "puts", "replace": "delete_where"}),
	reflect.TypeFor[*pb.DeleteRequest]():         pair[pb.DeleteRequest, base.Mutation](names{"ids": "deletes", "where": "delete_where"}),
	reflect.TypeFor[*pb.UpdateMetadataRequest](): pair[pb.UpdateMetadataRequest, base.Mutation](names{"ids": "updates"}),
	reflect.TypeFor[*pb.GetMetadataRequest]():    pair[pb.GetMetadataRequest, base.MetadataLookup](names{"ids": "keys"}),
	reflect.TypeFor[*pb.ListRequest]():           pair[pb.ListRequest, base.Listing](nil),
	reflect.TypeFor[*pb.Mutation]():              pair[pb.Mutation, base.Mutation](nil),

	reflect.TypeFor[*pb.Hits]():                   pair[pb.Hits, base.Result](names{"ids": "keys", "lengths": "counts"}).answer(),
	reflect.TypeFor[*pb.PutResponse]():            pair[pb.PutResponse, base.Receipt](nil).answer(),
	reflect.TypeFor[*pb.DeleteResponse]():         pair[pb.DeleteResponse, base.Receipt](names{"present": "deleted"}).answer(),
	reflect.TypeFor[*pb.UpdateMetadataResponse](): pair[pb.UpdateMetadataResponse, base.Receipt](names{"present": "updated"}).answer(),
	reflect.TypeFor[*pb.GetMetadataResponse]():    pair[pb.GetMetadataResponse, base.Page](nil).answer(),
	reflect.TypeFor[*pb.Page]():                   pair[pb.Page, base.Page](names{"ids": "keys"}).answer(),
}

// Decode returns the value that a message stands for, in a collection of the given shape. The value shares
// the message's memory.
func Decode[Value any](message proto.Message, shape base.Shape) (*Value, error) {
	value := new(Value)
	if err := pairings[reflect.TypeOf(message)].decode(message, value, shape); err != nil {
		return nil, err
	}
	return value, finishDecoding(message, value)
}

// finishDecoding does what cannot be done field by field.
func finishDecoding(message proto.Message, value any) error {
	if m, isQuery := message.(interface{ GetQueries() *pb.Vectors }); isQuery && m.GetQueries() == nil {
		return invalid.Errorf("there are no queries")
	}
	switch m := message.(type) {
	case *pb.RerankRequest:
		request, lengths := value.(*base.Request), m.Lengths
		candidates, err := decodeKeys(m.Candidates)
		if err != nil {
			return fmt.Errorf("candidates: %w", err)
		}
		if len(lengths) == 0 && request.Queries.Len() == 1 {
			lengths = []int32{int32(candidates.Len())}
		}
		if len(lengths) != request.Queries.Len() { // before Split allocates a list for each length
			return invalid.Errorf("%d queries with %d lengths", request.Queries.Len(), len(lengths))
		}
		request.Candidates, err = candidates.Split(lengths)
		return err
	case *pb.Hits:
		if result := value.(*base.Result); len(m.Scored) == 0 {
			result.Scored = slices.Repeat([]bool{true}, len(m.Scores))
		}
	}
	return nil
}

// Encode fills in a message from the value that it stands for, and returns the message. It refuses a
// request with a setting that the message cannot carry.
func Encode[Message proto.Message](message Message, value any) (Message, error) {
	if hits, ok := any(message).(*pb.Hits); ok && !slices.Contains(value.(*base.Result).Scored, false) {
		defer func() { hits.Scored = nil }()
	}
	if m, ok := any(message).(*pb.RerankRequest); ok {
		request := *value.(*base.Request)
		var all base.Keys
		for _, list := range request.Candidates {
			for i := range list.Len() {
				all.Append(list.At(i))
			}
			m.Lengths = append(m.Lengths, int32(list.Len()))
		}
		m.Candidates, request.Candidates, value = encodeKeys(all), nil, &request
	}
	return message, pairings[reflect.TypeOf(message)].encode(message, value)
}

var requestFields = fieldsByName[base.Request]()

// Field returns a pointer to the request's field that has the given name in JSON, or nil if there is none.
func Field(request *base.Request, name string) any {
	field, found := requestFields[name]
	if !found || field.Tag.Get("json") == "-" {
		return nil
	}
	return reflect.ValueOf(request).Elem().FieldByIndex(field.Index).Addr().Interface()
}

// Marshal returns a value as the bytes of an empty message's type.
func Marshal(message proto.Message, value any) ([]byte, error) {
	if _, err := Encode(message, value); err != nil {
		return nil, err
	}
	return proto.Marshal(message)
}

// ErrNewer means that a newer release of gdsserve has sent or logged something that this release does not know.
var ErrNewer = errors.New("it comes from a newer release, so upgrade this node")

// Unmarshal is the inverse of Marshal. It returns ErrNewer for a request with an unknown field, because
// ignoring a field such as a filter would give a wrong answer. An answer may have unknown fields.
func Unmarshal[Value any](data []byte, message proto.Message, shape base.Shape) (*Value, error) {
	if err := proto.Unmarshal(data, message); err != nil {
		return nil, err
	}
	if err := checkKnown(message.ProtoReflect()); err != nil && !pairings[reflect.TypeOf(message)].isAnswer {
		return nil, err
	}
	return Decode[Value](message, shape)
}

func checkKnown(message protoreflect.Message) (err error) {
	if len(message.GetUnknown()) > 0 {
		return fmt.Errorf("a %s has an unknown field: %w", message.Descriptor().Name(), ErrNewer)
	}
	for field, value := range message.Range {
		if field.Message() != nil && field.Cardinality() != protoreflect.Repeated {
			err = cmp.Or(err, checkKnown(value.Message()))
		}
	}
	return err
}

func decodeKeys(ids *pb.Ids) (base.Keys, error) {
	switch {
	case len(ids.GetNames()) == 0:
		return base.Keys{Numbers: ids.GetNumbers()}, nil
	case len(ids.Numbers) > 0:
		return base.Keys{}, invalid.Errorf("it has both numbers and names")
	}
	return base.Keys{Names: ids.Names}, nil
}

func encodeKeys(keys base.Keys) *pb.Ids { return &pb.Ids{Numbers: keys.Numbers, Names: keys.Names} }

// DecodeVectors fills in what a message may leave out: the length of a single item, and the width of a
// bow that has no tokens.
func DecodeVectors(given *pb.Vectors, shape base.Shape) base.Vectors {
	matrix := func(m *pb.Matrix) base.Matrix {
		return base.Matrix{Values: m.GetValues(), Width: int(m.GetWidth()), Half: m.GetHalf()}
	}
	v := base.Vectors{CLS: matrix(given.GetCls()), BOW: matrix(given.GetBow()), Lengths: given.GetLengths()}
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

// EncodeVectors is the inverse of DecodeVectors.
func EncodeVectors(v base.Vectors) *pb.Vectors {
	matrix := func(m base.Matrix) *pb.Matrix {
		if m.Width == 0 {
			return nil
		}
		return &pb.Matrix{Values: m.Values, Width: int32(m.Width), Half: m.Half}
	}
	return &pb.Vectors{Cls: matrix(v.CLS), Bow: matrix(v.BOW), Lengths: v.Lengths}
}
