package server

import (
	"bytes"
	"fmt"

	"github.com/gdsembed/gdsembed/server/internal/check"
	"github.com/gdsembed/gdsembed/server/internal/failure"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// A body's items are counted before it is decoded. Two bytes can stand for an empty string or list that
// takes many times as much memory.
const maxItems = check.MaxIDs + 1024

var errTooManyItems = fmt.Errorf("%w: the limit is %d ids, or in JSON as many strings and lists", failure.ErrTooLarge, check.MaxIDs)

// codecs are Connect's own, with that count. Unlike Connect's, the JSON one refuses unknown fields,
// so that a misspelt filter is not ignored.
func codecs() connect.HandlerOption {
	return connect.WithHandlerOptions(connect.WithCodec(binaryCodec{}), connect.WithCodec(jsonCodec("json")), connect.WithCodec(jsonCodec("json; charset=utf-8")))
}

type binaryCodec struct{}

func (binaryCodec) Name() string { return "proto" }

func (binaryCodec) Marshal(message any) ([]byte, error) {
	return proto.Marshal(message.(proto.Message))
}

func (binaryCodec) Unmarshal(data []byte, message any) error {
	into := message.(proto.Message)
	if countFields(data, into.ProtoReflect().Descriptor()) > maxItems {
		return errTooManyItems
	}
	return proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(data, into)
}

// countFields counts a message's fields, and those of the messages in it, up to any fault.
func countFields(data []byte, message protoreflect.MessageDescriptor) (count int) {
	for ; len(data) > 0 && count <= maxItems; count++ {
		number, kind, length := protowire.ConsumeField(data)
		if length < 0 {
			break
		}
		if field := message.Fields().ByNumber(number); field != nil && field.Message() != nil && kind == protowire.BytesType {
			_, _, tagLength := protowire.ConsumeTag(data)
			inner, _ := protowire.ConsumeBytes(data[tagLength:])
			count += countFields(inner, field.Message())
		}
		data = data[length:]
	}
	return count
}

type jsonCodec string

func (c jsonCodec) Name() string { return string(c) }

func (jsonCodec) Marshal(message any) ([]byte, error) {
	return protojson.Marshal(message.(proto.Message))
}

func (jsonCodec) Unmarshal(data []byte, message any) error {
	if err := checkJSONItems(data); err != nil {
		return err
	}
	return protojson.Unmarshal(data, message.(proto.Message))
}

func checkJSONItems(data []byte) error {
	count := func(mark string) int { return bytes.Count(data, []byte(mark)) }
	if count("[")+count("{")+count(`"`)/2 > maxItems {
		return errTooManyItems
	}
	return nil
}
