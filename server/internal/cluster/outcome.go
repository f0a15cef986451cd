package cluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/server/internal/failure"
	"github.com/gdsembed/gdsembed/server/internal/wire"
	"github.com/nats-io/nats.go/jetstream"
)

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

func outcomeOf(message *jetstream.RawStreamMsg) outcome {
	return outcome{Late: isLate(message), id: message.Header.Get(jetstream.MsgIDHeader), sequence: message.Sequence, time: message.Time}
}

// remember keeps the outcomes of new entries, and drops outcomes that are older than window. The caller holds stateMu.
func (n *Node) remember(outcomes []outcome, window time.Duration) {
	n.outcomes = append(n.outcomes, outcomes...)
	for len(outcomes) > 0 && outcomes[0].time.Sub(n.outcomes[0].time) > window {
		n.outcomes = n.outcomes[1:]
	}
}

// outcomeAt returns the outcome of an entry that this node has applied lately.
func (n *Node) outcomeAt(sequence uint64) (_ outcome, known bool) {
	n.stateMu.Lock()
	defer n.stateMu.Unlock()
	i, known := slices.BinarySearchFunc(n.outcomes, sequence, func(o outcome, sequence uint64) int { return cmp.Compare(o.sequence, sequence) })
	if !known {
		return outcome{}, false
	}
	return n.outcomes[i], true
}

type outcomeRequest struct {
	Token    string
	Sequence uint64
	ID       string
	// Repeated means that an earlier attempt has logged the entry, perhaps before the replica started.
	Repeated bool
}

func (r *outcomeRequest) after() string { return r.Token }

var outcomeCall = jsonCall("outcome", (*outcomeRequest).after, func(ctx context.Context, n *Node, _ base.Collection, r *outcomeRequest) (*outcome, error) {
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
})

// hasMade reports whether the shard has lately made a mutation. It is false for a mutation without a key.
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

var madeCall = jsonCall("made", (*outcomeRequest).after, func(_ context.Context, n *Node, _ base.Collection, r *outcomeRequest) (*bool, error) {
	n.stateMu.Lock()
	defer n.stateMu.Unlock()
	// An attempt that follows a late entry has a suffix on its id.
	return new(slices.ContainsFunc(n.outcomes, func(o outcome) bool { return !o.Late && strings.HasPrefix(o.id, r.ID) })), nil
})
