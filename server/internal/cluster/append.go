package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/server/internal/failure"
	"github.com/gdsembed/gdsembed/server/internal/wire"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"
)

// Apply writes to the shard in three steps:
//
//  1. A ready replica confirms that the log has the history which the replica has applied.
//  2. This node appends the mutation to the log, with the deadline of ctx.
//  3. A replica applies the entry, and reports the outcome.
//
// So an acknowledged write is both in the log and in a store, and survives the loss of either.
func (s *shardClient) Apply(ctx context.Context, m *base.Mutation) (*base.Receipt, error) {
	data, id, err := wire.MarshalWrite(m)
	if err != nil {
		return nil, err
	}
	for id = cmp.Or(id, nuid.Next()); ; {
		log, err := prepareCall.ask(ctx, s, &prepareRequest{Puts: m.Puts.Len() > 0})
		if err != nil {
			return nil, err
		}
		stored, err := s.appendEntry(ctx, log, id, data)
		if err != nil {
			return nil, s.blame(err)
		}
		token := tokenOf(log.Name, stored.Sequence)
		result, err := outcomeCall.ask(ctx, s, &outcomeRequest{token, stored.Sequence, id, stored.Duplicate})
		if err != nil {
			return nil, fmt.Errorf("the write was logged, and may yet be made: %w", err)
		}
		if result.Refusal != "" {
			return nil, invalid.Errorf("%s", result.Refusal)
		}
		if !result.Late {
			if result.Receipt.Token = token; len(result.Receipt.Deleted)+len(result.Receipt.Updated) == 0 {
				result.Receipt.Deleted, result.Receipt.Updated = make([]bool, m.Deletes.Len()), make([]bool, m.Updates.Len())
			}
			return &result.Receipt, nil
		}
		// An earlier attempt has used up the id to no effect. All later attempts derive the same next id.
		id += fmt.Sprint("+", stored.Sequence)
	}
}

// hasMade reports whether the shard has lately made a mutation that has a key.
func (s *shardClient) hasMade(ctx context.Context, m *base.Mutation) (bool, error) {
	_, id, err := wire.MarshalWrite(m)
	if err != nil || id == "" {
		return false, err
	}
	latest, err := s.sync(ctx)
	if err != nil {
		return false, err
	}
	made, err := madeCall.ask(ctx, s, &outcomeRequest{Token: latest.Token, ID: id})
	return err == nil && *made, err
}

var madeCall = call[outcomeRequest, bool]{
	"made", jsonCodec[outcomeRequest](refuseUnknown), jsonCodec[bool](ignoreUnknown), func(r *outcomeRequest) string { return r.Token },
	func(_ context.Context, n *Node, _ base.Collection, r *outcomeRequest) (*bool, error) {
		n.stateMu.Lock()
		defer n.stateMu.Unlock()
		return new(slices.ContainsFunc(n.outcomes, func(o outcome) bool { return !o.Late && strings.HasPrefix(o.id, r.ID) })), nil
	},
}

type prepareRequest struct {
	Puts bool // the write needs room on the replica's disk
}

// preparedLog is what a writer must know about a log.
type preparedLog struct {
	Name   string
	Now    time.Time // by NATS's clock
	Window time.Duration
}

var prepareCall = call[prepareRequest, preparedLog]{
	"prepare", jsonCodec[prepareRequest](refuseUnknown), jsonCodec[preparedLog](ignoreUnknown), func(*prepareRequest) string { return "" },
	func(ctx context.Context, n *Node, _ base.Collection, r *prepareRequest) (_ *preparedLog, refusal error) {
		// A put that the replicas have no room for would hold up the deletes behind it in the log.
		if space, _ := index.DiskSpace(n.Dir); space.Full && r.Puts {
			return nil, fmt.Errorf("the disk of the replica at %s is nearly full: %w", n.Address, base.ErrDiskFull)
		}
		deadline, _ := ctx.Deadline()
		ctx, cancel := context.WithTimeout(ctx, time.Until(deadline)*9/10) // so that the caller learns the cause
		defer cancel()
		var log *shardLog
		err := retry(ctx, func(ctx context.Context) error {
			if log, refusal = n.logAt(ctx, n.applied()); errors.Is(refusal, errInterrupted) {
				return refusal
			}
			return nil
		})
		if err != nil || refusal != nil {
			return nil, unavailable(refusal)
		}
		return &preparedLog{log.Name, log.now, log.window}, nil
	},
}

func (s *shardClient) appendEntry(ctx context.Context, log *preparedLog, id string, data []byte) (*jetstream.PubAck, error) {
	deadline, _ := ctx.Deadline()
	patience := time.Until(deadline)
	header := nats.Header{changeHeader: {mutationChange}}
	if pieceBytes := s.node.bus.PieceBytes(); len(data) > pieceBytes {
		patience = min(patience, log.Window) // after that, trimming may remove the first part
		var parts []string
		for part := range slices.Chunk(data, pieceBytes) {
			stored, err := s.publish(ctx, nuid.Next(), nats.Header{}, part)
			if err != nil {
				return nil, err
			}
			parts = append(parts, strconv.FormatUint(stored.Sequence, 10))
		}
		header.Set(partsHeader, strings.Join(parts, " "))
		data = nil
	}
	header.Set(deadlineHeader, strconv.FormatInt(log.Now.Add(patience).UnixNano(), 10))
	return s.publish(ctx, id, header, data)
}

// noRoom has JetStream's codes for a message that exceeds the limit of its account, its server or its stream.
var noRoom = []jetstream.ErrorCode{10002, 10023, 10047, 10077}

func (s *shardClient) publish(ctx context.Context, id string, header nats.Header, data []byte) (stored *jetstream.PubAck, err error) {
	header.Set(versionHeader, logVersion)
	header.Set(jetstream.MsgIDHeader, id)
	var full error
	err = retry(ctx, func(ctx context.Context) (err error) {
		stored, err = s.node.js.PublishMsg(ctx, &nats.Msg{Subject: s.node.logSubject(s.number), Header: header, Data: data})
		if refusal, ok := errors.AsType[*jetstream.APIError](err); ok && slices.Contains(noRoom, refusal.ErrorCode) {
			full = fmt.Errorf("JetStream is full (%s); give NATS more disk, or lower --keep-log: %w", refusal.Description, base.ErrDiskFull)
			return nil
		}
		return err
	})
	return stored, cmp.Or(full, err)
}

// outcome is what became of an entry.
type outcome struct {
	Late    bool
	Receipt base.Receipt
	// Refusal says why the entry had no effect although it was in time.
	Refusal string `json:",omitzero"`

	id       string
	sequence uint64
	time     time.Time
}

type outcomeRequest struct {
	Token    string
	Sequence uint64
	ID       string
	// Repeated means that an earlier attempt has logged the entry, perhaps before the replica started.
	Repeated bool
}

var outcomeCall = call[outcomeRequest, outcome]{
	"outcome", jsonCodec[outcomeRequest](refuseUnknown), jsonCodec[outcome](ignoreUnknown), func(r *outcomeRequest) string { return r.Token },
	func(ctx context.Context, n *Node, _ base.Collection, r *outcomeRequest) (*outcome, error) {
		found, known := n.outcomeAt(r.Sequence)
		if !known && r.Repeated {
			log, err := n.logAt(ctx, n.applied())
			if err != nil {
				return nil, err
			}
			message, err := log.get(ctx, r.Sequence)
			if err != nil {
				return nil, err
			}
			found = outcomeOf(message)
		}
		if found.id != r.ID {
			return nil, fmt.Errorf("%w: the replica has no record of the write at entry %d", failure.ErrUnavailable, r.Sequence)
		}
		return &found, nil
	},
}

func outcomeOf(message *jetstream.RawStreamMsg) outcome {
	return outcome{Late: isLate(message), id: message.Header.Get(jetstream.MsgIDHeader), sequence: message.Sequence, time: message.Time}
}

// sync appends an empty entry, which comes after every write that has been acknowledged. Asking for the
// log's length would not do, because a NATS server that is cut off goes on answering for some seconds.
func (s *shardClient) sync(ctx context.Context) (*base.Receipt, error) {
	return s.Apply(ctx, new(base.Mutation))
}
