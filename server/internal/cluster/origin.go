package cluster

import (
	"context"
	"fmt"
	"time"

	"github.com/gdsembed/gdsembed/index"
)

// origin says which store a recovery has started a log from.
type origin struct {
	Position index.Position `json:"position"`
	// The origin's store lacks any writes that were logged between these two times.
	GapFrom int64 `json:"gap_from"`
	GapTo   int64 `json:"gap_to"`
	// GivenUp is set if the recovery gave up the old log's latest entries because NATS's clock was set back.
	// A store that has applied such entries can have a later Time than the origin, and yet lack the origin's writes.
	GivenUp *logEnd `json:"given_up,omitempty"`
}

// logEnd names the last entry of a log.
type logEnd struct {
	Log       string    `json:"log"`
	Sequence  uint64    `json:"sequence"`
	Timestamp time.Time `json:"timestamp"`
}

func (e *logEnd) isAt(p index.Position) bool {
	return e != nil && p.Log == e.Log && p.Sequence == e.Sequence && hasTimeOf(p, e.Timestamp)
}

// hasWritesOf reports whether the origin has all the writes of a store of an earlier log, going by their Times.
func (o *origin) hasWritesOf(p index.Position) bool {
	return p.Time <= o.Position.Time && (p.Time <= o.GapFrom || p.Time >= o.GapTo)
}

// mayBeAheadOf reports whether a store of an earlier log may lack some of the origin's writes. The origin may be nil.
func (o *origin) mayBeAheadOf(p index.Position) bool {
	return o != nil && (o.Position.Time > p.Time || o.GivenUp != nil)
}

// relate judges a store whose position is in another log. It returns errNewLog for the origin's own position,
// errStuck if the recovery has kept or given up all of the store's writes, and otherwise errDiverged. The origin may be nil.
func (o *origin) relate(p index.Position) error {
	switch {
	case o != nil && p == o.Position:
		return errNewLog
	case o != nil && (o.hasWritesOf(p) || o.GivenUp.isAt(p)):
		return fmt.Errorf("%w: a recovery has replaced the store's log", errStuck)
	}
	return fmt.Errorf("%w: NATS has a different log from the store's", errDiverged)
}

// moveToLog puts a store at the start of a log that has the store as its origin.
func (n *Node) moveToLog(ctx context.Context, log *shardLog, from index.Position) error {
	b := n.newBatch(log, from)
	b.next = index.Position{Log: log.Name, Time: from.Time, Replica: true}
	return b.commit(ctx)
}
