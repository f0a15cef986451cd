package server

import (
	"bytes"
	"fmt"

	"connectrpc.com/connect"
	"github.com/gdsembed/gdsembed/server/internal/failure"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// A body's items are counted before it is decoded. Two bytes can stand for an empty string or list that
// takes many times as much memory.
const maxItems = maxIDs + 1024

var errTooManyItems = fmt.Errorf("%w: the limit is %d ids, or in JSON as many strings and lists", failure.ErrTooLarge, maxIDs)

// codecs replace Connect's own. They apply maxItems, and they refuse unknown fields, so that a filter
// is never ignored because it is misspelt or newer than the server.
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
	if err := checkFields(data, into.ProtoReflect().Descriptor(), new(0)); err != nil {
		return err
	}
	return proto.Unmarshal(data, into)
}

// checkFields checks that the fields of an encoded message and of the messages in it are known, and adds
// their number to count. It leaves malformed data for the decoder to report.
func checkFields(data []byte, message protoreflect.MessageDescriptor, count *int) error {
	for len(data) > 0 {
		number, kind, length := protowire.ConsumeField(data)
		if length < 0 {
			break
		}
		field := message.Fields().ByNumber(number)
		if field == nil {
			return fmt.Errorf("this server does not know field %d of %s; is the client newer than the server?", number, message.Name())
		}
		if *count++; *count > maxItems {
			return errTooManyItems
		}
		if field.Message() != nil && kind == protowire.BytesType {
			_, _, tagLength := protowire.ConsumeTag(data)
			inner, _ := protowire.ConsumeBytes(data[tagLength:])
			if err := checkFields(inner, field.Message(), count); err != nil {
				return err
			}
		}
		data = data[length:]
	}
	return nil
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
