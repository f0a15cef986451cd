package cluster

import (
	"context"
	"errors"
	"fmt"

	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/nats-io/nats.go/jetstream"
)

// A batch is committed once its entries have batchBytes.
const batchBytes = 32 << 20

// batch applies the entries of a log to the node's store, with as few commits as it can.
type batch struct {
	node    *Node
	decoder decoder
	// stored is the store's position, and next is the position that the next commit records.
	stored, next index.Position
	// committed, unless it is nil, is called after each commit.
	committed func(index.Position, []outcome)

	mutations []*base.Mutation
	outcomes  []outcome
	footprint base.Footprint
	bytes     int
}

func (n *Node) newBatch(log *shardLog, at index.Position) *batch {
	return &batch{node: n, decoder: decoder{log: log, schema: n.definition.schema()}, stored: at, next: at}
}

// add takes the log's next message, after which the store will be at the given sequence number. It first
// commits the earlier messages if they cannot share a commit with the new one.
func (b *batch) add(ctx context.Context, message *jetstream.RawStreamMsg, sequence uint64) error {
	m, size, err := b.decoder.decode(ctx, message)
	if err != nil {
		return err
	}
	if b.bytes >= batchBytes || b.footprint.Overlaps(m) {
		if err := b.commit(ctx); err != nil {
			return err
		}
	}
	b.footprint.Add(m)
	b.mutations, b.outcomes, b.bytes = append(b.mutations, m), append(b.outcomes, outcomeOf(message)), b.bytes+size
	b.next.Sequence, b.next.Time, b.next.Replica = sequence, nextTime(b.next.Time, message.Time), true
	return nil
}

// commit makes the waiting mutations, together with the position.
func (b *batch) commit(ctx context.Context) error {
	if b.next == b.stored {
		return nil
	}
	e, done := b.node.host.Engine()
	defer done()
	refused := -1
	err := e.Update(ctx, func(w *index.Writer) error {
		if w.Position() != b.stored {
			return errStoreMoved
		}
		for i, m := range b.mutations {
			receipt, err := m.Write(ctx, w)
			if errors.Is(err, base.ErrInvalid) && m.Updates.Len() > 0 {
				refused = i
			}
			if err != nil {
				return err
			}
			b.outcomes[i].Receipt = *receipt
		}
		return w.SetPosition(b.next)
	})
	if refused >= 0 {
		// The changes make a document's metadata too large. Every replica finds the same, and skips the entry.
		b.mutations[refused], b.outcomes[refused].Refusal = new(base.Mutation), err.Error()
		return b.commit(ctx)
	}
	if errors.Is(err, base.ErrCorrupt) {
		return fmt.Errorf("%w: %w", errStuck, err)
	} else if err != nil {
		return fmt.Errorf("applying the log: %w", err)
	}
	if b.committed != nil {
		b.committed(b.next, b.outcomes)
	}
	b.stored, b.mutations, b.outcomes, b.footprint, b.bytes = b.next, nil, nil, base.Footprint{}, 0
	return nil
}
