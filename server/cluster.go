package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/invalid"
	"github.com/gdsembed/gdsembed/internal/shard"
	"github.com/gdsembed/gdsembed/server/internal/cluster"
	"github.com/gdsembed/gdsembed/server/internal/failure"
	"github.com/nats-io/nats.go"
)

// Cluster says how to reach a cluster.
type Cluster struct {
	// NATS has the URLs of its NATS servers, separated by commas. A URL may hold a user and a password, or a token.
	NATS string
	// Name tells the cluster from other clusters on the same NATS servers.
	Name string
	// CredentialsFile has a NATS user's JWT and seed.
	CredentialsFile string
	// CAFile has the certificates to trust. CertificateFile and KeyFile have the client's certificate and key.
	CAFile, CertificateFile, KeyFile string
}

func (c Cluster) natsOptions() []nats.Option {
	var options []nats.Option
	if c.CredentialsFile != "" {
		options = append(options, nats.UserCredentials(c.CredentialsFile))
	}
	if c.CAFile != "" {
		options = append(options, nats.RootCAs(c.CAFile))
	}
	if c.CertificateFile != "" {
		options = append(options, nats.ClientCert(c.CertificateFile, c.KeyFile))
	}
	return options
}

// Replica says which part of a cluster a server is.
type Replica struct {
	Cluster
	// Shard is the number of the server's shard, counting from 0. Shards is how many the cluster has.
	Shard, Shards int
	// LogCopies is the number of NATS servers that keep a new log: 3 by default, or 1 on a lone server.
	LogCopies int
	// KeepLog is the least time that a write stays in the log: an hour by default. A replica that is away
	// for longer may have to copy a peer's store.
	KeepLog time.Duration
	// Address names the server in the cluster's status.
	Address string
}

// Join is [Open] for a replica of a cluster. It waits up to a minute for NATS to listen. If there is no
// store in dir, it waits for a peer and copies the peer's store. The server takes any request at once, and is
// ready when it has caught up with the log.
func Join(ctx context.Context, dir string, options Options, replica Replica) (_ *Server, err error) {
	if options, err = options.withDefaults(); err != nil {
		return nil, err
	}
	if replica.KeepLog < 0 || replica.LogCopies < 0 || replica.LogCopies > 5 {
		return nil, invalid.Errorf("--log-copies must be from 1 to 5, and --keep-log cannot be negative")
	}
	if options.Engine.Create {
		return nil, invalid.Errorf("--create does not apply to a cluster, whose nodes must agree on the widths from the start; make the shards with gdsbench pack --shard, or with gdsembed.create and a width")
	}
	connection, err := cluster.Await(ctx, replica.NATS, replica.Name, options.Engine.Logger, replica.natsOptions()...)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			connection.Close()
		}
	}()
	node, err := connection.Join(ctx, cluster.Config{
		Dir: dir, Shard: shard.Shard{Number: replica.Shard, Count: replica.Shards},
		LogCopies: replica.LogCopies, KeepLog: cmp.Or(replica.KeepLog, time.Hour), Address: replica.Address,
	})
	if err != nil {
		return nil, err
	}
	s, err := Open(dir, options)
	if err != nil {
		return nil, err
	}
	if s.router, err = node.Start(host{s.store.local, s.admission}); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	s.node, s.store.collection = node, limited{s.router, replica.Shards}
	return s, nil
}

// host is a server as its node sees it.
type host struct {
	localCollection
	admission *admission
}

func (h host) Engine() (*gds.Engine, func()) {
	e := h.store.use()
	return e.Engine, e.done
}

func (h host) Refresh() error { return h.store.refresh() }

func (h host) Health() error { return h.store.health() }

func (h host) ForPeers() base.Collection { return limited{Collection: h.localCollection} }

func (h host) Admit(ctx context.Context, size int64) (context.Context, func(), error) {
	t := &ticket{admission: h.admission}
	if !h.admission.forPeers.take(wholeServer, 0, 1) {
		return nil, nil, fmt.Errorf("%w: it has %d calls of other nodes in progress", failure.ErrBusy, h.admission.forPeers.limit)
	}
	t.place = &h.admission.forPeers
	if err := t.reserve(binaryGrowth * size); err != nil {
		t.end()
		return nil, nil, err
	}
	return context.WithValue(ctx, ticketKey{}, t), t.end, nil
}

// The types that describe a cluster.
type (
	// Status describes a cluster.
	Status = cluster.Status
	// ShardStatus describes a shard, and its replicas that answer.
	ShardStatus = cluster.ShardStatus
	// ReplicaStatus describes a server.
	ReplicaStatus = cluster.ReplicaStatus
	// Recovery says what [Cluster.Recover] did for one shard.
	Recovery = cluster.Recovery
)

func (c Cluster) connect() (*cluster.Cluster, error) {
	return cluster.Connect(c.NATS, c.Name, slog.New(slog.DiscardHandler), c.natsOptions()...)
}

// Status asks the cluster's nodes how they are.
func (c Cluster) Status(ctx context.Context) (Status, error) {
	connection, err := c.connect()
	if err != nil {
		return Status{}, err
	}
	defer connection.Close()
	return connection.Status(ctx)
}

// Recover gives a new log to each shard whose log NATS has lost or damaged. The shard continues from its most
// advanced replica. Unless acceptLoss is set, Recover refuses a shard if writes may be missing from the result.
func (c Cluster) Recover(ctx context.Context, acceptLoss bool) ([]Recovery, error) {
	connection, err := c.connect()
	if err != nil {
		return nil, err
	}
	defer connection.Close()
	return connection.Recover(ctx, acceptLoss)
}
