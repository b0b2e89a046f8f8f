package access

import (
	"fmt"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

// maxParts bounds a request's fields and list entries. Two bytes can stand for an entry that takes a hundred in memory.
const maxParts = 1 << 17

var errParts = fmt.Errorf("the request has over %d fields and entries", maxParts)

// boundedCodecs are Connect's own, but count a message's parts before they decode it.
func boundedCodecs() connect.HandlerOption {
	return connect.WithHandlerOptions(
		connect.WithCodec(binaryCodec{}), connect.WithCodec(jsonCodec("json")), connect.WithCodec(jsonCodec("json; charset=utf-8")))
}

type binaryCodec struct{}

func (binaryCodec) Name() string { return "proto" }

func (binaryCodec) Marshal(message any) ([]byte, error) {
	return proto.Marshal(message.(proto.Message))
}

// Unmarshal counts the outermost fields, which is where every list of a request is.
func (binaryCodec) Unmarshal(data []byte, message any) error {
	for rest, parts := data, 0; len(rest) > 0; parts++ {
		if parts > maxParts {
			return errParts
		}
		_, _, length := protowire.ConsumeField(rest)
		if length < 0 {
			return protowire.ParseError(length)
		}
		rest = rest[length:]
	}
	return proto.Unmarshal(data, message.(proto.Message))
}

type jsonCodec string

func (c jsonCodec) Name() string { return string(c) }

func (jsonCodec) Marshal(message any) ([]byte, error) {
	return protojson.Marshal(message.(proto.Message))
}

func (jsonCodec) Unmarshal(data []byte, message any) error {
	parts, quoted := 0, false
	for i := 0; i < len(data); i++ {
		switch c := data[i]; {
		case c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case c == ',' && !quoted:
			parts++
		}
	}
	if parts > maxParts {
		return errParts
	}
	// A newer client may know more fields.
	return protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(data, message.(proto.Message))
}
