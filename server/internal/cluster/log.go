package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/server/internal/wire"
	"github.com/nats-io/nats.go/jetstream"
)

// logMetadata is what a shard's log was created with.
type logMetadata struct {
	// Name is a shard.Log. It is in the position of every store that follows the log.
	Name string `json:"name"`
	// Base is the digest of the documents that the shard had before the first entry.
	Base string `json:"base"`
	// Origin is set instead of Base if the log was made by a recovery.
	Origin *origin `json:"origin,omitempty"`
}

// shardLog is a shard's JetStream stream, as it was when readLog looked at it.
type shardLog struct {
	logMetadata
	jetstream.StreamState
	stream jetstream.Stream
	now    time.Time     // by NATS's clock
	window time.Duration // how long the log remembers a key; no entry is trimmed sooner
}

func (c *Cluster) logStream(shard int) string  { return fmt.Sprintf("gdsembed_%s_%d", c.name, shard) }
func (c *Cluster) logSubject(shard int) string { return c.subject("log.%d", shard) }

// readLog looks at a shard's log. A NATS server that has just lost its leadership may give an old state.
func (c *Cluster) readLog(ctx context.Context, shard int) (*shardLog, error) {
	ctx, cancel := context.WithTimeout(ctx, natsPatience)
	defer cancel()
	log := new(shardLog)
	stream, err := c.readMetadata(ctx, c.logStream(shard), &log.logMetadata)
	if err != nil {
		return nil, err
	}
	info := stream.CachedInfo()
	log.StreamState, log.stream, log.now, log.window = info.State, stream, info.TimeStamp, info.Config.Duplicates
	return log, nil
}

// get returns the message with a sequence number, or errStuck if the log lacks it.
func (l *shardLog) get(ctx context.Context, sequence uint64, options ...jetstream.GetMsgOpt) (*jetstream.RawStreamMsg, error) {
	ctx, cancel := context.WithTimeout(ctx, natsPatience)
	defer cancel()
	message, err := l.stream.GetMsg(ctx, sequence, options...)
	switch {
	case errors.Is(err, jetstream.ErrMsgNotFound):
		return nil, fmt.Errorf("%w: the log lacks entry %d", errStuck, sequence)
	case err != nil:
		return nil, interrupted(err)
	}
	return message, nil
}

// The reasons why a replica cannot follow its log.
var (
	// errInterrupted is a passing failure of NATS. The replica can go on afterwards.
	errInterrupted = errors.New("reading the log was interrupted")
	// errStuck means that the replica lacks writes which it cannot get from the log.
	errStuck = errors.New("the replica must copy a peer that is further on; if there is none, run gdsserve recover")
	// errDiverged means that the replica has writes which the log lacks. Only an operator may resolve that.
	errDiverged = errors.New("NATS has lost writes that this replica has applied; run gdsserve recover")
	// errNewLog means that a recovery has started a new log from exactly the replica's position.
	errNewLog = errors.New("moving to a new log")
)

func interrupted(err error) error { return fmt.Errorf("%w: %w", errInterrupted, err) }

// logAt returns the node's log, and fails unless a store at the given position can go on with it.
//
// A position names an entry by its sequence number and its timestamp. A log that has gone back in time gives
// the same numbers to new entries, but not the same timestamps. A log that still has the position's entry
// also has the history before it, because entries are only ever added at the end.
func (n *Node) logAt(ctx context.Context, p index.Position) (*shardLog, error) {
	log, err := n.readLog(ctx, n.Shard.Number)
	hasTime := p.Sequence > 0 && p.Time != 0 // releases before 0.3.0 recorded no timestamps
	switch {
	case errors.Is(err, jetstream.ErrStreamNotFound):
		return nil, fmt.Errorf("%w: the log is gone", errDiverged)
	case err != nil:
		return nil, interrupted(err)
	case log.Name != p.Log:
		return log, log.Origin.relate(p)
	case log.LastSeq < p.Sequence:
		return log, fmt.Errorf("%w: the log ends at entry %d, and the store is at %d", errDiverged, log.LastSeq, p.Sequence)
	case log.FirstSeq > p.Sequence+1 || hasTime && log.FirstSeq > p.Sequence:
		return log, fmt.Errorf("%w: the log starts at entry %d, and the store is at %d", errStuck, log.FirstSeq, p.Sequence)
	case hasTime && log.LastSeq == p.Sequence && !hasTimeOf(p, log.LastTime):
		return log, errOtherEntry(p)
	}
	return log, nil
}

// checkEntry fails unless the log's entry at a position is the entry that the store applied.
func (l *shardLog) checkEntry(ctx context.Context, p index.Position) error {
	if p.Sequence == 0 || p.Sequence < l.FirstSeq {
		return nil
	}
	message, err := l.get(ctx, p.Sequence)
	switch {
	case err != nil:
		return err
	case p.Time == 0 && message.Header.Get(versionHeader) != "":
		return fmt.Errorf("%w: a release before 0.3.0 has skipped entries that it cannot read", errStuck)
	case p.Time != 0 && !hasTimeOf(p, message.Time):
		return errOtherEntry(p)
	}
	return nil
}

func errOtherEntry(p index.Position) error {
	return fmt.Errorf("%w: the log's entry %d is not the entry that the store applied", errDiverged, p.Sequence)
}

// readMetadata returns a stream, and decodes the metadata that the stream was created with.
func (c *Cluster) readMetadata(ctx context.Context, name string, metadata any) (jetstream.Stream, error) {
	stream, err := c.js.Stream(ctx, name)
	if err != nil {
		return nil, err
	}
	info := stream.CachedInfo()
	if info.Cluster != nil && info.Cluster.Leader == "" {
		return nil, errors.New("the stream has no leader") // so its state may be old
	}
	return stream, json.Unmarshal([]byte(info.Config.Metadata[metadataKey]), metadata)
}

const metadataKey = "gdsembed"

// ensureStream creates a stream with the given metadata. If the stream exists, it returns that stream's metadata.
func ensureStream[Metadata any](ctx context.Context, n *Node, name, subject string, wanted Metadata) (metadata Metadata, err error) {
	text, err := json.Marshal(wanted)
	if err != nil {
		return metadata, err
	}
	copies := cmp.Or(n.LogCopies, 3)
	if n.LogCopies == 0 && n.bus.ConnectedClusterName() == "" {
		copies = 1
	}
	err = retry(ctx, func(ctx context.Context) error {
		if _, err := n.readMetadata(ctx, name, &metadata); !errors.Is(err, jetstream.ErrStreamNotFound) {
			return err
		}
		_, err := n.js.CreateStream(ctx, jetstream.StreamConfig{
			Name: name, Subjects: []string{subject}, Storage: jetstream.FileStorage, Replicas: copies, Duplicates: wire.KeyWindow,
			Discard: jetstream.DiscardNew, Metadata: map[string]string{metadataKey: string(text)},
		})
		if err != nil {
			return fmt.Errorf("creating the stream %s on %d servers: %w", name, copies, err)
		}
		metadata = wanted
		return nil
	})
	return metadata, err
}
