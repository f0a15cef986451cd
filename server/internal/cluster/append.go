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
	"github.com/gdsembed/gdsembed/server/internal/wire"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"
)

// Apply writes to the shard in three steps:
//
//  1. A ready replica confirms that the log still has the entries that the replica has applied.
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
			receipt := &result.Receipt
			receipt.Token = token
			if len(receipt.Deleted)+len(receipt.Updated) == 0 { // a replica that has restarted has forgotten them
				receipt.Deleted, receipt.Updated = make([]bool, m.Deletes.Len()), make([]bool, m.Updates.Len())
			}
			return receipt, nil
		}
		// The late entry has used up the id. Every attempt that finds that entry derives the same next id.
		id += fmt.Sprint("+", stored.Sequence)
	}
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

var prepareCall = jsonCall("prepare", func(*prepareRequest) string { return "" },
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
	})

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

// sync appends an empty entry, which comes after every write that has been acknowledged. Asking for the
// log's length would not do, because a NATS server that is cut off goes on answering for some seconds.
func (s *shardClient) sync(ctx context.Context) (*base.Receipt, error) {
	return s.Apply(ctx, new(base.Mutation))
}
