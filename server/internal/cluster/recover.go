package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sort"
	"time"

	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/nats-io/nats.go/jetstream"
)

// A recovery gives a shard a new log after NATS has lost or damaged the old one. The most advanced replica
// first applies whatever the old log has gained since that replica's position. It then replaces the log by
// an empty log whose origin is its store. Each other replica moves to the new log if it is at the same
// position, and otherwise copies a peer.

// Recovery says what a recovery did for one shard.
type Recovery struct {
	Shard int
	// From is the address of the replica that the shard continues from.
	From string
	// Carried counts the later entries of the old log that were applied. Lost counts the missing and malformed entries.
	Carried, Lost uint64
}

type recoveryRequest struct {
	Position   index.Position
	AcceptLoss bool
}

// Recover gives a new log to each shard that cannot go on with its log. Unless acceptLoss is set, it refuses
// a shard if writes may be missing from the result.
func (c *Cluster) Recover(ctx context.Context, acceptLoss bool) (recoveries []Recovery, err error) {
	reports, err := c.survey()
	if err != nil || len(reports) == 0 {
		return nil, cmp.Or(err, fmt.Errorf("no node of a cluster named %s answers; start the nodes first", c.name))
	}
	for shard := range reports[0].Shards {
		replicas := slices.DeleteFunc(slices.Clone(reports), func(r Report) bool { return r.Shard != shard })
		if recovery, failed := c.recoverShard(ctx, shard, replicas, acceptLoss); failed != nil {
			err = errors.Join(err, fmt.Errorf("shard %d: %w", shard, failed))
		} else if recovery != nil {
			recoveries = append(recoveries, *recovery)
		}
	}
	return recoveries, err
}

// recoverShard returns nil if the shard needs no recovery.
func (c *Cluster) recoverShard(ctx context.Context, shard int, replicas []Report, acceptLoss bool) (*Recovery, error) {
	if len(replicas) == 0 {
		return nil, errors.New("no replica answers")
	}
	log, logErr := c.readLog(ctx, shard)
	for i, r := range replicas {
		if logErr == nil && r.Diverged && r.Position.Log != log.Name { // it may not have noticed a recovery that has just ended
			cause := log.Origin.relate(r.Position)
			replicas[i].Diverged, replicas[i].Stuck = errors.Is(cause, errDiverged), errors.Is(cause, errStuck)
		}
	}
	from, needed := mostAdvanced(replicas)
	switch {
	case !needed && logErr != nil: // the replicas may not know yet what is wrong
		return nil, fmt.Errorf("reading the log: %w; try again in a moment", logErr)
	case !needed:
		return nil, nil
	}
	recovery := new(Recovery)
	if err := c.control(ctx, from.Node, "recover", recoveryRequest{from.Position, acceptLoss}, recovery); err != nil {
		return nil, fmt.Errorf("continuing from %s: %w", from.Address, err)
	}
	return recovery, nil
}

// mostAdvanced returns the replica that a shard should continue from, if the shard needs a recovery. A
// diverged replica comes first, because the log can supply the writes of the other replicas.
func mostAdvanced(replicas []Report) (_ Report, needed bool) {
	candidates := slices.DeleteFunc(slices.Clone(replicas), func(r Report) bool { return !r.Diverged })
	if len(candidates) == 0 && !slices.ContainsFunc(replicas, func(r Report) bool { return !r.Stuck }) {
		candidates = replicas
	}
	if len(candidates) == 0 {
		return Report{}, false
	}
	return slices.MaxFunc(candidates, func(a, b Report) int {
		return cmp.Or(cmp.Compare(a.Position.Time, b.Position.Time), cmp.Compare(a.Position.Sequence, b.Position.Sequence))
	}), true
}

// recoverWhileStopped runs a recovery in the follower's goroutine, so that nothing else changes the store.
func (n *Node) recoverWhileStopped(ctx context.Context, request *recoveryRequest) (recovery Recovery, err error) {
	done := make(chan struct{})
	select {
	case n.whileStopped <- func() { recovery, err = n.recover(ctx, request); close(done) }:
		<-done
		return recovery, err
	case <-time.After(4 * natsPatience):
		return recovery, errors.New("the replica is following its log or copying a peer; look at the status again")
	case <-ctx.Done():
		return recovery, ctx.Err()
	}
}

func (n *Node) recover(ctx context.Context, request *recoveryRequest) (Recovery, error) {
	recovery, start := Recovery{Shard: n.Shard.Number, From: n.Address}, origin{Position: n.stored()}
	if start.Position != request.Position {
		return recovery, errors.New("the replica has moved on; look at the status again")
	}
	old, err := n.readLog(ctx, n.Shard.Number)
	if err == nil {
		err = n.carryOver(ctx, old, &start, &recovery, request.AcceptLoss)
	}
	if err == nil {
		err = n.js.DeleteStream(ctx, n.logStream(n.Shard.Number))
	}
	if err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
		return recovery, err
	}
	ctx, cancel := context.WithTimeout(ctx, joinPatience)
	defer cancel()
	if err := n.ensureDefinition(ctx); err != nil {
		return recovery, err
	}
	wanted := logMetadata{Name: n.newLogName(start.Position.Log), Origin: &start}
	created, err := n.ensureLog(ctx, wanted)
	if err == nil && created.Name != wanted.Name {
		err = errors.New("another node has just created a log; run the recovery again")
	}
	n.log.Warn("recovered the shard", "carried", recovery.Carried, "lost", recovery.Lost, "cause", err)
	return recovery, err
}

// firstUnapplied returns the sequence number from which the origin's store lacks the entries of the old log.
// If it gives up earlier entries, it records that in the origin.
func (n *Node) firstUnapplied(ctx context.Context, old *shardLog, start *origin, acceptLoss bool) (uint64, error) {
	p := start.Position
	n.stateMu.Lock()
	isStuck := errors.Is(n.unready, errStuck)
	n.stateMu.Unlock()
	switch {
	case old.Name == p.Log && (isStuck || p.Time == 0):
		return p.Sequence + 1, nil
	case logNumber(old.Name) > logNumber(p.Log): // the store has never followed this log
		return 1, nil
	}
	// The log has gone back in time, and may have grown again. Only timestamps show where it left the store's history.
	if ahead := time.Unix(0, p.Time).Sub(old.now); ahead > 0 {
		if !acceptLoss {
			return 0, invalid.Errorf("NATS's clock is %v behind the replica's latest write, so writes that were logged since NATS was restored "+
				"cannot be told from older writes; --accept-loss gives up any such writes", ahead.Round(time.Second))
		}
		start.GivenUp = &logEnd{old.Name, old.LastSeq, old.LastTime}
	}
	return old.firstAfter(ctx, p.Time)
}

// carryOver applies the entries of the old log that the origin's store lacks, and advances the origin.
func (n *Node) carryOver(ctx context.Context, old *shardLog, start *origin, recovery *Recovery, acceptLoss bool) error {
	p := start.Position
	first, err := n.firstUnapplied(ctx, old, start, acceptLoss)
	if err != nil {
		return err
	}
	check := decoder{log: old, schema: n.definition.schema()}
	recovery.Lost, err = old.walk(ctx, first, func(message *jetstream.RawStreamMsg) error {
		_, _, err := check.decode(ctx, message)
		return err
	})
	if old.Name != p.Log && old.Origin.mayBeAheadOf(p) {
		recovery.Lost++
	}
	if err == nil && recovery.Lost > 0 && !acceptLoss {
		err = invalid.Errorf("neither the replica nor the log has %d or more of the entries; start any replica that has them, or give them up with --accept-loss", recovery.Lost)
	}
	if err != nil {
		return err
	}
	b := n.newBatch(old, p)
	_, err = old.walk(ctx, first, func(message *jetstream.RawStreamMsg) error {
		if err := b.add(ctx, message, p.Sequence); err != nil {
			return err
		}
		if recovery.Carried++; recovery.Carried == 1 {
			start.GapFrom, start.GapTo = p.Time, message.Time.UnixNano()
		}
		return nil
	})
	start.Position = b.next
	return cmp.Or(err, b.commit(ctx))
}

// next returns the first message at or after a sequence number, or nil if there is none.
func (l *shardLog) next(ctx context.Context, sequence uint64) (*jetstream.RawStreamMsg, error) {
	message, err := l.get(ctx, sequence, jetstream.WithGetMsgSubject(">"))
	if errors.Is(err, errStuck) {
		return nil, nil
	}
	return message, err
}

// firstAfter returns the sequence number of the first entry that is later than a time in Unix nanoseconds.
func (l *shardLog) firstAfter(ctx context.Context, nanoseconds int64) (first uint64, err error) {
	older := sort.Search(int(l.LastSeq), func(i int) bool {
		message, nextErr := l.next(ctx, uint64(i)+1)
		err = cmp.Or(err, nextErr)
		return message == nil || message.Time.UnixNano() > nanoseconds
	})
	return uint64(older) + 1, err
}

// walk visits the log's messages from first on. It counts as lost each message that is missing, or for
// which visit returns errStuck.
func (l *shardLog) walk(ctx context.Context, first uint64, visit func(*jetstream.RawStreamMsg) error) (lost uint64, err error) {
	for sequence := first; sequence <= l.LastSeq; sequence++ {
		message, err := l.next(ctx, sequence)
		if message == nil {
			return lost + l.LastSeq + 1 - sequence, err
		}
		lost, sequence = lost+message.Sequence-sequence, message.Sequence
		if err := visit(message); errors.Is(err, errStuck) {
			lost++
		} else if err != nil {
			return lost, err
		}
	}
	return lost, nil
}
