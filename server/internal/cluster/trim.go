package cluster

import (
	"context"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// trim removes old entries from the log, for as long as the node lives.
func (n *Node) trim() {
	for n.life.Err() == nil {
		if err := n.trimOnce(); err != nil && sleep(n.life, min(n.KeepLog, time.Minute)) == nil {
			n.log.Debug("trimming the log", "cause", err) // the follower reports what is wrong with the log
		}
	}
}

// trimOnce notes the log's latest entry, waits, and then removes the entries before it. That entry stays,
// so that a replica can check its position against it.
func (n *Node) trimOnce() error {
	before, err := n.logAt(n.life, n.applied())
	if err != nil {
		return err
	}
	if err := sleep(n.life, max(n.KeepLog, before.window)); err != nil {
		return err
	}
	// If a large write had parts in the log before the wait, its entry is now in the log, or will be late.
	// So once the replicas have applied the log as it is now, no replica needs those parts.
	after, err := n.logAt(n.life, n.applied())
	if err != nil || after.Name != before.Name || after.FirstSeq >= before.LastSeq {
		return err
	}
	for !n.allHaveApplied(after) {
		if err := sleep(n.life, min(n.KeepLog, 10*time.Second)); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(n.life, 10*time.Second)
	defer cancel()
	if now, err := n.logAt(ctx, n.applied()); err != nil || now.Name != before.Name {
		return err
	}
	return after.stream.Purge(ctx, jetstream.WithPurgeSequence(before.LastSeq))
}

// allHaveApplied reports whether every replica that answers has applied a log up to its LastSeq. It is
// also true if the node has moved on to another log.
func (n *Node) allHaveApplied(log *shardLog) bool {
	own := n.applied()
	reports, err := n.survey()
	return own.Log != log.Name || err == nil && own.Sequence >= log.LastSeq && !slices.ContainsFunc(reports, func(r Report) bool {
		// A copy needs the log from the position at which it was taken.
		return r.Shard == n.Shard.Number && (r.Copying || r.Diverged || r.Position.Log == log.Name && r.Position.Sequence < log.LastSeq)
	})
}
