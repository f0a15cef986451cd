package cluster

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/internal/shard"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"
)

// joinPatience is how long NATS may take to listen, and again to elect leaders, when everything starts at once.
const joinPatience = time.Minute

// Config says which replica a node is.
type Config struct {
	Dir   string
	Shard shard.Shard
	// LogCopies is the number of NATS servers that a new stream is kept on. 0 is 3, or 1 on a lone server.
	LogCopies int
	// KeepLog is the least time that an entry stays in the log.
	KeepLog time.Duration
	// Address is shown in the status.
	Address string
}

// Join makes sure that the node has a store which belongs to its shard, copying a peer's if it has none.
// Once that store is open, call Start.
func (c *Cluster) Join(ctx context.Context, config Config) (_ *Node, err error) {
	if err := config.Shard.Check(); err != nil {
		return nil, err
	}
	if config.Dir, err = filepath.Abs(config.Dir); err != nil {
		return nil, err
	}
	n := &Node{Cluster: c, Config: config}
	for _, warning := range c.syncWarnings() {
		c.log.Warn(warning)
	}
	if err := os.RemoveAll(n.scratchDir()); err != nil {
		return nil, err
	}
	if entries, err := os.ReadDir(n.Dir); len(entries) == 0 && (err == nil || errors.Is(err, os.ErrNotExist)) {
		if err := n.copyFromPeer(ctx, 0); err != nil {
			return nil, err
		}
	}
	store, err := index.Open(n.Dir)
	if err != nil {
		return nil, err
	}
	defer store.Close()
	return n, n.enrol(ctx, store)
}

// enrol refuses a store that is not the shard's. One that has never followed a log gets its first position.
func (n *Node) enrol(ctx context.Context, store *index.Store) (err error) {
	info := store.Info()
	own := logMetadata{Name: fmt.Sprintf("%s %v %s", n.name, n.Shard, nuid.Next())}
	if info.Position.Log == "" {
		own.Base, err = fingerprint(ctx, store, n.Shard)
	} else if !strings.HasPrefix(info.Position.Log, fmt.Sprintf("%s %v ", n.name, n.Shard)) {
		err = invalid.Errorf("%s belongs to the cluster and shard %q, not to %s %v", n.Dir, info.Position.Log, n.name, n.Shard)
	}
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, joinPatience)
	defer cancel()
	wanted := definition{n.Shard.Count, info.Shape, info.Named, info.Model}
	n.definition = wanted
	if err := n.ensureStream(ctx, n.definitionStream(), n.subject("definition"), n.LogCopies, &n.definition); err != nil {
		return err
	}
	if n.definition != wanted {
		return invalid.Errorf("the cluster %s has %v, and this node has %v", n.name, n.definition, wanted)
	}
	if info.Position.Log != "" {
		n.logName = info.Position.Log
		return n.checkLog(ctx)
	}
	shared := own
	if err := n.ensureStream(ctx, n.logStream(n.Shard.Number), n.logSubject(n.Shard.Number), n.LogCopies, &shared); err != nil {
		return err
	}
	if shared.Base != own.Base {
		return invalid.Errorf("%s has other documents than shard %v began with: remove it, and the node copies a peer's", n.Dir, n.Shard)
	}
	n.logName = shared.Name
	w, err := index.BeginWith(ctx, n.Dir, index.BeginOptions{Wait: joinPatience})
	if err != nil {
		return err
	}
	defer func() { _ = w.Abort() }() // the first error is the one to report
	if err := w.SetPosition(index.Position{Log: n.logName}); err != nil {
		return err
	}
	return w.Commit(ctx)
}

var errOtherLog = errors.New("NATS no longer has the log that the store follows: make a new cluster of its stores with gdsbench reshard")

// logState returns the state of the shard's log, unless that is not the one that the store follows.
func (n *Node) logState(ctx context.Context) (jetstream.StreamState, error) {
	var metadata logMetadata
	state, err := n.readMetadata(ctx, n.logStream(n.Shard.Number), &metadata)
	if errors.Is(err, jetstream.ErrStreamNotFound) || err == nil && metadata.Name != n.logName {
		err = errOtherLog
	}
	return state, err
}

func (n *Node) checkLog(ctx context.Context) error {
	var refusal error
	err := retry(ctx, func(ctx context.Context) error {
		_, err := n.logState(ctx)
		if errors.Is(err, errOtherLog) {
			refusal, err = err, nil
		}
		return err
	})
	return cmp.Or(err, refusal)
}

// fingerprint sums up a store's documents, in any order, and checks that each belongs to the shard.
func fingerprint(ctx context.Context, store *index.Store, own shard.Shard) (string, error) {
	var sum uint64
	for id, err := range store.IDs() {
		var at [1]index.Location
		name, nameErr := store.Name(id)
		if err := cmp.Or(err, nameErr, store.Locate([]int64{id}, at[:]), ctx.Err()); err != nil {
			return "", err
		}
		if !own.Has(name) {
			return "", invalid.Errorf("the store is not shard %v: its document %q belongs to shard %d; see gdsbench pack --shard, or reshard", own, name, shard.Of(name, own.Count))
		}
		hash := sha256.Sum256(binary.LittleEndian.AppendUint32([]byte(name), at[0].Checksum))
		sum += binary.LittleEndian.Uint64(hash[:])
	}
	return fmt.Sprintf("%d %016x", store.Info().Documents, sum), nil
}
