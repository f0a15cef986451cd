package cluster

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/server/internal/wire"
	"github.com/gdsembed/gdsembed/server/pb"
	"github.com/nats-io/nats.go/jetstream"
	"google.golang.org/protobuf/proto"
)

// An entry of a log is a pb.Mutation. A large mutation is logged as parts, and then as an entry that lists
// the parts' sequence numbers, so it takes effect at one place in the log or never.
//
// A replica stops at an entry whose version or fields it does not know. So a release may add fields to
// pb.Mutation, but must raise the version for any other change, such as a new header.
const (
	versionHeader, logVersion = "Version", "2"
	changeHeader              = "Change" // a part lacks it
	partsHeader               = "Parts"
	deadlineHeader            = "Deadline" // in Unix nanoseconds, by NATS's clock

	mutationChange = "mutation"
)

// changes has the message for each value of changeHeader. Releases before 0.3.0 logged their requests as they
// came, and gave them no version.
var changes = map[string]proto.Message{mutationChange: new(pb.Mutation), "put": new(pb.PutRequest), "delete": new(pb.DeleteRequest)}

// isLate reports whether the log stored an entry after the entry's deadline. Such an entry has no effect.
// Every replica sees the same timestamp, and so decides alike.
func isLate(message *jetstream.RawStreamMsg) bool {
	deadline, err := strconv.ParseInt(message.Header.Get(deadlineHeader), 10, 64)
	return err == nil && message.Time.UnixNano() > deadline
}

// partsBytes limits the parts that a decoder keeps for entries yet to come. It reads a dropped part from the log again.
const partsBytes = 128 << 20

// decoder turns the messages of a log into mutations.
type decoder struct {
	log       *shardLog
	schema    base.Schema
	parts     map[uint64][]byte
	partsSize int
}

// decode returns an entry's mutation and its size. A part and a late entry give an empty mutation.
func (d *decoder) decode(ctx context.Context, message *jetstream.RawStreamMsg) (_ *base.Mutation, size int, err error) {
	version, change := message.Header.Get(versionHeader), message.Header.Get(changeHeader)
	switch {
	case version != "" && version != logVersion:
		return nil, 0, fmt.Errorf("entry %d of the log has version %.20q: %w", message.Sequence, version, wire.ErrNewer)
	case change == "":
		d.keepPart(message)
		return new(base.Mutation), 0, nil
	case isLate(message):
		return new(base.Mutation), 0, nil
	}
	data, err := d.joinParts(ctx, message)
	if err != nil {
		return nil, 0, err
	}
	m, err := d.unmarshal(change, data)
	if errors.Is(err, wire.ErrNewer) {
		return nil, 0, fmt.Errorf("entry %d of the log: %w", message.Sequence, err)
	} else if err != nil {
		return nil, 0, fmt.Errorf("%w: entry %d of the log is malformed: %w", errStuck, message.Sequence, err)
	}
	return m, len(data), nil
}

func (d *decoder) unmarshal(change string, data []byte) (*base.Mutation, error) {
	kind, known := changes[change]
	if !known {
		return nil, fmt.Errorf("its change is %.40q", change)
	}
	m, err := protoCodec[base.Mutation](kind).unmarshal(data, d.schema.Shape)
	if err != nil {
		return nil, err
	}
	m.SkipMissing = true // an entry cannot fail; the router has looked for unknown ids
	return m, m.Check(d.schema)
}

func (d *decoder) keepPart(part *jetstream.RawStreamMsg) {
	if d.partsSize += len(part.Data); d.parts == nil || d.partsSize > partsBytes {
		d.parts, d.partsSize = map[uint64][]byte{}, len(part.Data)
	}
	d.parts[part.Sequence] = part.Data
}

func (d *decoder) joinParts(ctx context.Context, message *jetstream.RawStreamMsg) ([]byte, error) {
	data := message.Data
	for text := range strings.FieldsSeq(message.Header.Get(partsHeader)) {
		sequence, err := strconv.ParseUint(text, 10, 64)
		if err != nil || sequence == 0 || sequence >= message.Sequence {
			return nil, fmt.Errorf("%w: entry %d of the log lists the part %.40q", errStuck, message.Sequence, text)
		}
		part, kept := d.parts[sequence]
		delete(d.parts, sequence)
		if d.partsSize -= len(part); !kept {
			stored, err := d.log.get(ctx, sequence)
			if err != nil {
				return nil, err
			}
			part = stored.Data
		}
		data = append(data, part...)
	}
	return data, nil
}
