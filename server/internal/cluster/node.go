package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/server/internal/bus"
	"github.com/nats-io/nats.go"
)

// Host is the server that a node is part of.
type Host interface {
	// Collection is the node's own store.
	base.Collection
	// Engine returns the open store, which stays open until done is called.
	Engine() (_ *gds.Engine, done func())
	// Refresh moves on to the store that now has the path.
	Refresh() error
	// Health fails while the store cannot be read.
	Health() error
	// Admit lets in another node's call, whose body has size bytes.
	Admit(ctx context.Context, size int64) (_ context.Context, leave func(), err error)
	// ForPeers is the node's own store for a call that Admit has let in. It reserves memory for the call.
	ForPeers() base.Collection
}

// Node is one replica of one shard, and a router for the whole cluster.
type Node struct {
	*Cluster
	Config
	definition definition
	logName    string

	host    Host
	replica *bus.Replica
	copies  atomic.Int64 // of the store, that peers are taking

	stateMu        sync.Mutex
	position, head uint64
	advanced       chan struct{} // closed and replaced when the position changes
	unready        error
	draining       bool

	life       context.Context
	endLife    context.CancelFunc
	background sync.WaitGroup
}

var errCatchingUp = errors.New("catching up with the log")

// Start follows the log, and answers other nodes once it has caught up. It returns the router.
func (n *Node) Start(host Host) (*Router, error) {
	n.host, n.unready, n.advanced = host, errCatchingUp, make(chan struct{})
	n.replica = &bus.Replica{Bus: n.bus, Subject: n.callSubject(n.Shard.Number), Handler: peerCalls{n}}
	n.life, n.endLife = context.WithCancel(context.Background())
	for subject, handler := range map[string]nats.MsgHandler{n.subject("status"): n.reportStatus, n.subject("copy.%s", n.bus.Node): n.offerCopy} {
		if _, err := n.bus.Subscribe(subject, handler); err != nil {
			return nil, err
		}
	}
	n.background.Go(n.follow)
	n.background.Go(n.trim)
	n.background.Go(func() {
		for sleep(n.life, watchEvery) == nil { // for the host's health
			n.update(func() {})
		}
	})
	return newRouter(n), nil
}

func (c *Cluster) callSubject(shard int) string { return c.subject("shard.%d", shard) }

// update changes the state, and takes calls or not to suit it.
func (n *Node) update(change func()) {
	n.stateMu.Lock()
	defer n.stateMu.Unlock()
	was := n.position
	change()
	if n.head = max(n.head, n.position); n.position != was {
		close(n.advanced)
		n.advanced = make(chan struct{})
	}
	if err := n.replica.Switch(n.unready == nil && !n.draining && n.host.Health() == nil); err != nil {
		n.log.Error("subscribing", "cause", err)
	}
}

// Ready fails while the node should get no requests.
func (n *Node) Ready() error {
	if !n.bus.IsConnected() {
		return errors.New("not connected to NATS")
	}
	n.stateMu.Lock()
	defer n.stateMu.Unlock()
	return cmp.Or(n.unready, n.host.Health())
}

// Progress returns how far the node has applied its log, and how long that was last seen to be.
func (n *Node) Progress() (position, head uint64) {
	n.stateMu.Lock()
	defer n.stateMu.Unlock()
	return n.position, n.head
}

// hasApplied reports whether a read with the given token would not have to wait.
func (n *Node) hasApplied(token string) bool {
	after, err := parseToken(token, n.Shard.Count)
	position, _ := n.Progress()
	return err == nil && position >= after[n.Shard.Number]
}

// read calls answer once the store has the writes of a token.
func (n *Node) read(ctx context.Context, token string, answer func() error) error {
	after, err := parseToken(token, n.Shard.Count)
	if err != nil {
		return err
	}
	for sequence := after[n.Shard.Number]; ; {
		n.stateMu.Lock()
		position, advanced := n.position, n.advanced
		n.stateMu.Unlock()
		if position >= sequence {
			return answer()
		}
		select {
		case <-advanced:
		case <-ctx.Done():
			return fmt.Errorf("waiting for the write at %d, with the log applied to %d: %w", sequence, position, ctx.Err())
		}
	}
}

// Drain takes no more calls from other nodes.
func (n *Node) Drain() { n.update(func() { n.draining = true }) }

// Close finishes the calls in progress, and disconnects.
func (n *Node) Close() {
	n.Drain()
	n.replica.Wait()
	n.stateMu.Lock() // offerCopy starts nothing after this
	n.endLife()
	n.stateMu.Unlock()
	n.background.Wait()
	_ = n.bus.FlushTimeout(time.Second) // the last answers; their callers would ask another replica
	n.Cluster.Close()
}
