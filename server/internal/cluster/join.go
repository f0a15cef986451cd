package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/internal/shard"
	"github.com/nats-io/nuid"
)

// joinPatience is how long NATS may take to listen, and again to elect leaders, when everything starts at once.
const joinPatience = time.Minute

// Config says which replica a node is.
type Config struct {
	Dir   string
	Shard shard.Shard
	// LogCopies is the number of NATS servers that keep a new stream. 0 means 3, or 1 on a lone server.
	LogCopies int
	// KeepLog is the least time that an entry stays in the log.
	KeepLog time.Duration
	// Address is shown in the status.
	Address string
}

// Join makes sure that the node has a store which belongs to its shard, and copies a peer's store if it has
// none. Once that store is open, call Start.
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
		if err := n.awaitFirstCopy(ctx); err != nil {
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

// enrol refuses a store that is not the shard's, and otherwise marks the store as a replica. A store that has never
// followed a log gets its first position.
func (n *Node) enrol(ctx context.Context, store *index.Store) (err error) {
	info := store.Info()
	if info.Shape == (index.Shape{}) {
		return fmt.Errorf("%s was created empty, and a cluster needs the vectors' widths from the start; use gdsembed.create with a width", n.Dir)
	}
	n.definition = definition{n.Shard.Count, info.Shape, info.Named, info.Model}
	position, baseDigest := info.Position, ""
	if position.Log == "" {
		baseDigest, err = n.checkDocuments(ctx, store)
	} else {
		err = n.checkLogName(position.Log)
	}
	ctx, cancel := context.WithTimeout(ctx, joinPatience)
	defer cancel()
	if err == nil {
		err = n.ensureDefinition(ctx)
	}
	if err != nil || position.Replica {
		return err
	}
	if position.Log == "" {
		log, err := n.ensureLog(ctx, logMetadata{Name: n.newLogName(""), Base: baseDigest})
		if err != nil {
			return err
		}
		if log.Base != baseDigest {
			return invalid.Errorf("%s has other documents than shard %v began with; remove it, and the node copies a peer's store", n.Dir, n.Shard)
		}
		position.Log = log.Name
	}
	w, err := index.BeginWith(ctx, n.Dir, index.BeginOptions{Wait: joinPatience})
	if err != nil {
		return err
	}
	defer func() { _ = w.Abort() }() // the first error is the one to report
	position.Replica = true
	if err := w.SetPosition(position); err != nil {
		return err
	}
	return w.Commit(ctx)
}

// checkDocuments fails unless every document belongs to the node's shard. It returns a logMetadata.Base.
func (n *Node) checkDocuments(ctx context.Context, store *index.Store) (string, error) {
	sum, err := digest(ctx, store, func(id string) error {
		if n.Shard.Has(id) {
			return nil
		}
		return invalid.Errorf("the store is not shard %v: its document %q belongs to shard %d; see gdsbench pack --shard, or reshard", n.Shard, id, shard.Of(id, n.Shard.Count))
	})
	return fmt.Sprintf("%d %016x", store.Info().Documents, sum), err
}

// checkLogName fails unless a log belongs to the node's cluster and shard.
func (n *Node) checkLogName(name string) error {
	if name == "" {
		return invalid.Errorf("%s has been detached or replaced, and follows no log; restart the node", n.Dir)
	}
	switch log, ok := shard.ParseLog(name); {
	case !ok:
		return invalid.Errorf("%s follows the log %q, which does not belong to a cluster", n.Dir, name)
	case log.Cluster != n.name || log.Shard != n.Shard:
		return invalid.Errorf("%s belongs to the cluster %s as shard %v, and this node is shard %v of %s; gdsbench detach takes a store out of its cluster",
			n.Dir, log.Cluster, log.Shard, n.Shard, n.name)
	}
	return nil
}

// newLogName names a log that is born later than the previous log, whatever the node's clock says.
func (n *Node) newLogName(previous string) string {
	earlier, _ := shard.ParseLog(previous)
	return shard.Log{Cluster: n.name, Shard: n.Shard, Word: nuid.Next(), Born: max(time.Now().UnixMilli(), earlier.Born+1)}.String()
}

func (n *Node) ensureLog(ctx context.Context, wanted logMetadata) (logMetadata, error) {
	return ensureStream(ctx, n, n.logStream(n.Shard.Number), n.logSubject(n.Shard.Number), wanted)
}

// definition is what every node's store must have in common. The first node sets it.
type definition struct {
	Shards    int         `json:"shards"`
	Shape     index.Shape `json:"shape"`
	StringIDs bool        `json:"string_ids"`
	Model     string      `json:"model"`
}

func (d definition) String() string {
	return fmt.Sprintf("%d shards, CLS width %d, BOW width %d, string ids %v and model %q", d.Shards, d.Shape.CLS, d.Shape.BOW, d.StringIDs, d.Model)
}

func (d definition) schema() base.Schema { return base.Schema{Shape: d.Shape, Named: d.StringIDs} }

// definitionStream has no messages, and keeps the definition as its metadata. If nodes race to create it, only one wins.
func (c *Cluster) definitionStream() string { return "gdsembed_" + c.name }

// ensureDefinition makes the node's definition the cluster's, or fails if the cluster has another.
func (n *Node) ensureDefinition(ctx context.Context) error {
	shared, err := ensureStream(ctx, n, n.definitionStream(), n.subject("definition"), n.definition)
	if err == nil && shared != n.definition {
		return invalid.Errorf("the cluster %s has %v, and this node has %v", n.name, shared, n.definition)
	}
	return err
}
