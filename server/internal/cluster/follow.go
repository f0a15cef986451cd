package cluster

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/gdsembed/gdsembed/index"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	watchEvery = 500 * time.Millisecond
	// stallLimit is how long a replica stays ready while it cannot read entries that it knows to exist.
	stallLimit = 5 * time.Second
)

// follow applies the log for as long as the node lives. After any trouble it starts again from the position
// in the store, which is the only state that counts.
func (n *Node) follow() {
	for previous := error(nil); ; {
		err := n.followFromStore()
		if n.life.Err() != nil {
			return
		}
		if previous == nil || err.Error() != previous.Error() {
			n.log.Warn("following the log", "cause", err)
		}
		n.update(func() {
			isStalled := n.unready == nil && time.Since(n.caughtUp) > stallLimit && n.head > n.position.Sequence
			if isStalled || !errors.Is(err, errInterrupted) {
				n.unready = err
			}
		})
		switch {
		case errors.Is(err, errStuck):
			n.replaceStore()
		case errors.Is(err, errDiverged) && errors.Is(previous, errDiverged): // a single time may come from a deposed leader's old state
			_ = n.bus.Publish(n.disputeSubject(), nil) // it is repeated in a moment
		}
		previous = err
		select {
		case work := <-n.whileStopped:
			work()
		case <-time.After(watchEvery / 4):
		}
	}
}

// follower reads the log through one consumer.
type follower struct {
	*Node
	shardLog *shardLog
	batch    *batch
	goal     uint64 // the node is ready once it has applied this entry
	// The node's counts when the follower began. The follower ends if either changes, because the store or
	// NATS may then have another history.
	setbacks, reconnects uint64
}

// followFromStore returns only with an error.
func (n *Node) followFromStore() (err error) {
	ctx, cancel := context.WithCancel(n.life)
	defer cancel()
	_ = n.host.Refresh() // the server reports a failure, and so does the next commit
	position := n.stored()
	f := &follower{Node: n, setbacks: n.restartAt(position), reconnects: n.bus.Stats().Reconnects}
	if err := n.checkLogName(position.Log); err != nil {
		return err
	}
	if f.shardLog, err = n.logAt(ctx, position); errors.Is(err, errNewLog) {
		return cmp.Or(n.moveToLog(ctx, f.shardLog, position), err)
	} else if err != nil {
		return err
	}
	f.goal, f.batch = f.shardLog.LastSeq, n.newBatch(f.shardLog, position)
	f.batch.committed = f.announce
	n.update(func() { n.head = f.goal })
	messages, stop, err := f.consume(ctx, position.Sequence+1)
	if err != nil {
		return cmp.Or(f.shardLog.checkEntry(ctx, position), interrupted(err))
	}
	defer stop()
	// The check comes after the consumer exists, since a log that goes back in time ends its consumers.
	if err := f.shardLog.checkEntry(ctx, position); err != nil {
		return err
	}
	f.announce(position, nil)
	for ticks, expected := time.Tick(watchEvery), uint64(0); err == nil; {
		select {
		case <-ctx.Done():
			err = ctx.Err()
		case first := <-messages:
			expected, err = 0, f.apply(ctx, first, messages)
		case <-ticks:
			if expected > f.batch.next.Sequence && len(messages) == 0 { // a consumer dies in silence with its server
				return f.explainMissing(ctx)
			}
			expected, err = f.checkAgreement(ctx)
		}
	}
	return err
}

// checkAgreement checks that the store and the log still agree, and returns the log's length.
func (f *follower) checkAgreement(ctx context.Context) (head uint64, err error) {
	if err := f.checkStore(f.setbacks); err != nil {
		return 0, err
	}
	log, err := f.logAt(ctx, f.batch.stored)
	if err != nil {
		return 0, err
	}
	f.update(func() { f.head = log.LastSeq })
	f.announce(f.batch.stored, nil)
	return log.LastSeq, nil
}

// explainMissing returns why the next entry has not arrived: the log has a gap, or the consumer has failed.
func (f *follower) explainMissing(ctx context.Context) error {
	_, err := f.shardLog.get(ctx, f.batch.next.Sequence+1)
	return cmp.Or(err, interrupted(errors.New("an entry did not arrive")))
}

// announce tells the node how far the store is.
func (f *follower) announce(position index.Position, outcomes []outcome) {
	f.update(func() {
		if f.Node.setbacks != f.setbacks {
			return
		}
		f.position = position
		f.remember(outcomes, f.shardLog.window)
		if len(outcomes) > 0 || position.Sequence >= f.head {
			f.caughtUp = time.Now()
		}
		if position.Sequence >= f.goal && f.unready != nil {
			f.unready = nil
			f.log.Info("caught up", "position", position.Sequence)
		}
	})
}

func (f *follower) consume(ctx context.Context, first uint64) (_ <-chan jetstream.Msg, stop func(), err error) {
	brief, cancel := context.WithTimeout(ctx, natsPatience)
	defer cancel()
	consumer, err := f.shardLog.stream.CreateConsumer(brief, jetstream.ConsumerConfig{
		DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: first, AckPolicy: jetstream.AckNonePolicy,
		Replicas: 1, MemoryStorage: true, InactiveThreshold: 30 * time.Second,
	})
	if err != nil {
		return nil, nil, err
	}
	messages := make(chan jetstream.Msg, 64)
	consuming, err := consumer.Consume(func(m jetstream.Msg) {
		select {
		case messages <- m:
		case <-ctx.Done():
		}
	}, jetstream.PullMaxBytes(8<<20))
	if err != nil {
		return nil, nil, err
	}
	return messages, consuming.Stop, nil
}

// apply commits a message and the messages that wait behind it. It stops before a message that it cannot apply.
func (f *follower) apply(ctx context.Context, first jetstream.Msg, more <-chan jetstream.Msg) error {
	err := f.receive(ctx, first)
	for err == nil && len(more) > 0 {
		err = f.receive(ctx, <-more)
	}
	return cmp.Or(f.batch.commit(ctx), err)
}

func (f *follower) receive(ctx context.Context, m jetstream.Msg) error {
	if f.bus.Stats().Reconnects != f.reconnects {
		return interrupted(errors.New("the connection to NATS is new"))
	}
	metadata, err := m.Metadata()
	if err != nil || metadata.Sequence.Stream != f.batch.next.Sequence+1 {
		return f.explainMissing(ctx)
	}
	message := &jetstream.RawStreamMsg{Sequence: metadata.Sequence.Stream, Time: metadata.Timestamp, Header: m.Headers(), Data: m.Data()}
	return f.batch.add(ctx, message, message.Sequence)
}
