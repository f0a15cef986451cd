package wire

import (
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"testing"

	"github.com/gdsembed/gdsembed/internal/base"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/gdsembed/gdsembed/server/pb"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

func TestTheProtoFileAndTheStructsAgree(t *testing.T) {
	// These messages must carry all of their value, apart from the options of the other kind of query.
	otherKind := map[string]string{"SearchRequest": "rerank", "RerankRequest": "search", "GetRequest": "none", "Mutation": "none", "Hits": "none",
		"GetMetadataRequest": "none", "ListRequest": "none", "Page": "none"}
	carriedApart := []string{"candidates", "idempotency_key", "deadline"} // the last two are headers of a log's entry
	converted := map[[2]reflect.Type]bool{
		{reflect.TypeFor[*pb.Ids](), reflect.TypeFor[base.Keys]()}:        true,
		{reflect.TypeFor[*pb.Ids](), reflect.TypeFor[*base.IDSet]()}:      true,
		{reflect.TypeFor[[]string](), reflect.TypeFor[[]base.Metadata]()}: true,
		{reflect.TypeFor[*pb.Vectors](), reflect.TypeFor[base.Vectors]()}: true,
	}
	for messageType, p := range pairings {
		message := messageType.Elem().Name()
		other, isWhole := otherKind[message]
		for name := range p.onlyInMessage {
			t.Errorf("%s.%s of gdsembed.proto has no field in package base", message, name)
		}
		for name, field := range p.onlyInValue {
			if isWhole && field.Tag.Get("in") != other && !slices.Contains(carriedApart, name) {
				t.Errorf("add the field %s to %s in gdsembed.proto, and run make proto", name, message)
			}
		}
		for _, m := range p.matched {
			isJSON := m.message.Type.Kind() == reflect.String && !reflect.Zero(m.value.Type).CanInt()
			if !isJSON && !isAlike(m.message.Type, m.value.Type) && !converted[[2]reflect.Type{m.message.Type, m.value.Type}] {
				t.Errorf("%s.%s is a %v, and its field in package base is a %v", message, m.name, m.message.Type, m.value.Type)
			}
			if isWhole && m.value.Tag.Get("in") == other {
				t.Errorf("%s.%s is only for a %s", message, m.name, other)
			}
		}
	}
}

var (
	shape   = base.Shape{BOW: 2}
	vectors = base.Vectors{BOW: base.Matrix{Values: make([]byte, 12), Width: 2, Half: true}, Lengths: []int32{1, 2}}
)

func roundTrip[Value any](t *testing.T, message proto.Message, want *Value) {
	t.Helper()
	data, err := Marshal(message, want)
	dt.Check(t, err)
	if got, err := Unmarshal[Value](data, message.ProtoReflect().New().Interface(), shape); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v\nwant %+v", got, err, want)
	}
}

func TestValuesComeBackAsTheyWent(t *testing.T) {
	keys, names := base.Keys{Numbers: []int64{7, 8}}, base.Keys{Names: []string{"a"}}
	roundTrip(t, new(pb.SearchRequest), &base.Request{Queries: vectors, After: "0:1", AllowPartial: true, Options: base.Options{
		TopK: 3, CLSWeight: new(float32(0)), Shortlist: -1, Exact: true, Only: new(base.IDSet), Except: names.Set(),
	}})
	roundTrip(t, new(pb.RerankRequest), &base.Request{Queries: vectors, Candidates: []base.Keys{keys, keys.Slice(0, 1)}, Options: base.Options{Depth: 2, SkipMissing: true}})
	roundTrip(t, new(pb.GetRequest), &base.Lookup{Keys: names, LengthsOnly: true, SkipMissing: true, After: "0:1"})
	roundTrip(t, new(pb.Mutation), &base.Mutation{Puts: keys, Documents: vectors, Deletes: names, SkipMissing: true})
	for _, scored := range [][]bool{{true, true}, {true, false}} {
		roundTrip(t, new(pb.Hits), &base.Result{Counts: []int32{2}, Keys: keys, Scores: []float32{2, 1}, Scored: scored, MissingShards: []int32{3}})
	}
}

func TestAnOptionOfAnotherTypeTravelsAsJSON(t *testing.T) {
	type message struct{ Where string }
	type value struct{ Where json.RawMessage }
	p, sent, got := pair[message, value](nil), new(message), new(value)
	dt.Check(t, errors.Join(p.encode(sent, &value{json.RawMessage(`{"a":1}`)}), p.decode(sent, got, shape)))
	if sent.Where != `{"a":1}` || string(got.Where) != sent.Where {
		t.Errorf("%s comes back as %s", sent.Where, got.Where)
	}
}

func TestNoSettingIsDroppedInSilence(t *testing.T) {
	if _, err := Marshal(new(pb.SearchRequest), &base.Request{Options: base.Options{Depth: 1}}); !errors.Is(err, base.ErrInvalid) {
		t.Errorf("a search with a depth gives %v", err)
	}
	unknown := protowire.AppendVarint(protowire.AppendTag(nil, 99, protowire.VarintType), 1)
	nested := protowire.AppendBytes(protowire.AppendTag(nil, 1, protowire.BytesType), unknown)
	for _, data := range [][]byte{unknown, nested} {
		if _, err := Unmarshal[base.Request](data, new(pb.SearchRequest), shape); !errors.Is(err, ErrNewer) {
			t.Errorf("an unknown field gives %v", err)
		}
	}
}
