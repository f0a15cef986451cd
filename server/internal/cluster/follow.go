package cluster

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/gdsembed/gdsembed/index"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	watchEvery = 500 * time.Millisecond
	// A commit takes the entries that have arrived, up to so many bytes.
	batchBytes = 32 << 20
	// partsBytes bounds the parts that are kept for entries yet to come. Others are read again.
	partsBytes = 128 << 20
)

var (
	errTrimmed = errors.New("the log has been trimmed past this replica")
	// errInterrupted is a hitch in NATS, which leaves the replica as good as it was.
	errInterrupted = errors.New("reading the log was interrupted")
)

// follow applies the log for as long as the node lives. After any trouble it starts again from the position
// in the store, which is the only state that counts.
func (n *Node) follow() {
	for reported := ""; sleep(n.life, 0) == nil; _ = sleep(n.life, watchEvery/4) {
		err := (&follower{Node: n}).run()
		if n.life.Err() != nil {
			return
		}
		if !errors.Is(err, errInterrupted) {
			n.update(func() { n.unready = err })
		}
		if err.Error() != reported {
			n.log.Warn("following the log", "cause", err)
		}
		reported = err.Error()
		if errors.Is(err, errTrimmed) {
			position, _ := n.Progress()
			if err := errors.Join(n.copyFromPeer(n.life, position+1), n.host.Refresh()); err != nil {
				n.log.Warn("copying a peer's store", "cause", err)
			}
		}
	}
}

// follower reads the log through one consumer.
type follower struct {
	*Node
	applied, received uint64
	goal              uint64 // the log's length at the start, from which on the node is ready
	parts             map[uint64][]byte
	partsSize         int
}

func interrupted(err error) error { return fmt.Errorf("%w: %w", errInterrupted, err) }

// run returns only with an error.
func (f *follower) run() (err error) {
	ctx, cancel := context.WithCancel(f.life)
	defer cancel()
	e, done := f.host.Engine()
	position := e.Info().Store.Position
	done()
	if position.Log != f.logName {
		return fmt.Errorf("the store has been replaced by one that does not follow %q", f.logName)
	}
	f.applied, f.received, f.parts = position.Sequence, position.Sequence, map[uint64][]byte{}
	if f.goal, err = f.look(ctx); err != nil {
		return err
	}
	f.report()
	messages, stop, err := f.consume(ctx)
	if err != nil {
		return interrupted(err)
	}
	defer stop()
	for ticks, expected := time.Tick(watchEvery), uint64(0); err == nil; {
		select {
		case <-ctx.Done():
			err = ctx.Err()
		case first := <-messages:
			err = f.applyBatch(ctx, first, messages)
			expected = 0
		case <-ticks:
			// A consumer dies in silence with its server.
			if expected > f.received && len(messages) == 0 {
				return interrupted(errors.New("no entries arrive"))
			}
			expected, err = f.look(ctx)
		}
	}
	return err
}

// look returns the log's length, once it has checked that the replica can go on from where it is.
func (f *follower) look(ctx context.Context) (head uint64, err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	state, err := f.logState(ctx)
	switch {
	case errors.Is(err, errOtherLog):
		return 0, err
	case err != nil:
		return 0, interrupted(err)
	}
	f.update(func() { f.position, f.head = f.applied, state.LastSeq })
	switch {
	case state.FirstSeq > f.applied+1:
		return 0, errTrimmed
	case state.LastSeq < f.applied:
		return 0, fmt.Errorf("the log ends at %d, and the store has applied %d: NATS has lost entries", state.LastSeq, f.applied)
	}
	return state.LastSeq, nil
}

func (f *follower) report() {
	f.update(func() {
		f.position = f.applied
		if f.applied >= f.goal && f.unready != nil {
			f.unready = nil
			f.log.Info("caught up", "position", f.applied)
		}
	})
}

func (f *follower) consume(ctx context.Context) (_ <-chan jetstream.Msg, stop func(), err error) {
	brief, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	consumer, err := f.js.CreateConsumer(brief, f.logStream(f.Shard.Number), jetstream.ConsumerConfig{
		DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: f.applied + 1, AckPolicy: jetstream.AckNonePolicy,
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

// applyBatch commits a message and those behind it, together with the position.
func (f *follower) applyBatch(ctx context.Context, m jetstream.Msg, more <-chan jetstream.Msg) error {
	batch := newBatch(f.definition)
	for {
		if err := f.receive(ctx, m, batch); err != nil {
			return err
		}
		if len(more) == 0 || batch.bytes >= batchBytes {
			break
		}
		m = <-more
	}
	e, done := f.host.Engine()
	defer done()
	err := e.Update(ctx, func(w *index.Writer) error {
		if w.Position() != (index.Position{Log: f.logName, Sequence: f.applied}) {
			return errors.New("another process has moved the store's position")
		}
		return errors.Join(batch.apply(w), w.SetPosition(index.Position{Log: f.logName, Sequence: f.received}))
	})
	if err != nil {
		return fmt.Errorf("applying the log: %w", err)
	}
	f.applied = f.received
	f.report()
	return nil
}

func (f *follower) receive(ctx context.Context, m jetstream.Msg, into *batch) error {
	metadata, err := m.Metadata()
	if err != nil || metadata.Sequence.Stream != f.received+1 {
		return interrupted(errors.New("an entry went missing on its way"))
	}
	f.received++
	change, entry := m.Headers().Get(changeHeader), m.Data()
	into.bytes += len(entry)
	if change == "" {
		if f.partsSize += len(entry); f.partsSize > partsBytes {
			clear(f.parts)
			f.partsSize = len(entry)
		}
		f.parts[f.received] = entry
		return nil
	}
	for text := range strings.FieldsSeq(m.Headers().Get(partsHeader)) {
		part, err := f.takePart(ctx, text)
		if err != nil {
			return err
		}
		entry = append(entry, part...)
		into.bytes += len(part)
	}
	// A router checks an entry before it is logged. Every replica skips one that came some other way.
	if err := into.add(change, entry); err != nil {
		f.log.Error("skipped an entry of the log", "sequence", f.received, "cause", err)
	}
	return nil
}

func (f *follower) takePart(ctx context.Context, text string) ([]byte, error) {
	sequence, err := strconv.ParseUint(text, 10, 64)
	if err != nil || sequence == 0 || sequence >= f.received {
		return nil, nil // no router writes that, and the entry then fails to decode
	}
	if part, kept := f.parts[sequence]; kept {
		delete(f.parts, sequence)
		f.partsSize -= len(part)
		return part, nil
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	stream, err := f.js.Stream(ctx, f.logStream(f.Shard.Number))
	if err != nil {
		return nil, interrupted(err)
	}
	if sequence < stream.CachedInfo().State.FirstSeq {
		return nil, errTrimmed
	}
	part, err := stream.GetMsg(ctx, sequence)
	if err != nil {
		return nil, interrupted(err)
	}
	return part.Data, nil
}
