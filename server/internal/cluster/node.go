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
	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/server/internal/bus"
	"github.com/gdsembed/gdsembed/server/internal/failure"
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

// Node is one replica of one shard.
type Node struct {
	*Cluster
	Config
	definition definition

	host Host
	// replica takes the shard's calls while the node is ready, and control takes an operator's at any time.
	replica, control *bus.Replica
	copies           atomic.Int64 // the copies of the store that peers are taking
	// whileStopped takes work that needs the store to itself, while the follower has failed.
	whileStopped chan func()
	digests      digestCache

	stateMu  sync.Mutex
	position index.Position // as far as the follower has applied the log
	head     uint64         // the log's length when it was last seen
	advanced chan struct{}  // closed and replaced when the position changes
	outcomes []outcome      // of the latest entries, in order
	setbacks uint64         // how often the store was not where the follower had left it
	caughtUp time.Time      // when the follower last had nothing to apply, or applied something
	disputed time.Time      // when a peer last said that it has writes which the log lacks
	unready  error          // from the follower
	oldNode  error          // set while a node from before 0.3.0 runs
	draining bool

	life       context.Context
	endLife    context.CancelFunc
	background sync.WaitGroup
}

// disputeLasts is how long a replica stays unready after a peer's dispute. The peer repeats its dispute within that time.
const disputeLasts = 2 * time.Second

var (
	errCatchingUp = errors.New("catching up with the log")
	errStoreMoved = errors.New("the store was replaced, and is catching up with the log")
	errDisputed   = errors.New("another replica has writes that NATS has lost; run gdsserve recover")
)

// Start follows the log, and answers other nodes once it has caught up. It returns the whole cluster.
func (n *Node) Start(host Host) (*Router, error) {
	n.host, n.unready, n.advanced, n.whileStopped = host, errCatchingUp, make(chan struct{}), make(chan func())
	n.position = n.stored()
	n.replica = &bus.Replica{Bus: n.bus, Subject: n.callSubject(n.Shard.Number), Handler: peerCalls{n}}
	n.control = &bus.Replica{Bus: n.bus, Subject: n.controlSubject(n.bus.Node), Handler: controlCalls{n}}
	n.life, n.endLife = context.WithCancel(context.Background())
	for subject, handler := range map[string]nats.MsgHandler{
		n.reportSubject(): n.sendReport, n.copySubject(n.bus.Node): n.offerCopy,
		n.disputeSubject(): func(*nats.Msg) { n.update(func() { n.disputed = time.Now() }) },
	} {
		if _, err := n.bus.Subscribe(subject, handler); err != nil {
			return nil, err
		}
	}
	if err := n.control.Switch(true); err != nil {
		return nil, err
	}
	n.watch()
	n.background.Go(n.follow)
	n.background.Go(n.trim)
	n.background.Go(func() {
		for sleep(n.life, watchEvery) == nil {
			n.watch()
		}
	})
	return newRouter(n), nil
}

func (c *Cluster) callSubject(shard int) string { return c.subject("shard.%d", shard) }
func (n *Node) disputeSubject() string          { return n.subject("dispute.%d", n.Shard.Number) }

// watch looks for nodes from before 0.3.0, and notices changes in the host's health.
func (n *Node) watch() {
	old, err := n.oldNodes()
	n.update(func() {
		if len(old) > 0 {
			n.oldNode = fmt.Errorf("the node at %s runs a release before 0.3.0, which cannot share a cluster with later releases; stop it", old[0])
		} else if err == nil {
			n.oldNode = nil
		}
	})
}

// update changes the state, and then starts or stops taking calls to match the new state.
func (n *Node) update(change func()) {
	n.stateMu.Lock()
	defer n.stateMu.Unlock()
	was := n.position
	change()
	if n.position != was || n.unready != nil {
		close(n.advanced)
		n.advanced = make(chan struct{})
	}
	if err := n.replica.Switch(n.refusal() == nil && !n.draining); err != nil {
		n.log.Error("subscribing", "cause", err)
	}
}

// refusal returns why the replica must not answer, or nil. The caller holds stateMu.
func (n *Node) refusal() error {
	err := cmp.Or(n.oldNode, n.unready, n.host.Health())
	if err == nil && time.Since(n.disputed) <= disputeLasts {
		return errDisputed
	}
	return err
}

// Ready fails while the node should get no requests.
func (n *Node) Ready() error {
	if !n.bus.IsConnected() {
		return errors.New("not connected to NATS")
	}
	n.stateMu.Lock()
	defer n.stateMu.Unlock()
	return n.refusal()
}

// Live fails if only a restart can help the node.
func (n *Node) Live() error {
	if n.bus.IsClosed() {
		return fmt.Errorf("NATS has closed the connection for good: %w", cmp.Or(n.bus.LastError(), nats.ErrConnectionClosed))
	}
	return nil
}

// checkServing fails while the node must not even pass requests on to other nodes.
func (n *Node) checkServing() error {
	n.stateMu.Lock()
	defer n.stateMu.Unlock()
	return unavailable(n.oldNode)
}

func unavailable(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", failure.ErrUnavailable, err)
}

// Progress returns how far the node has applied its log, and the log's length when it was last seen.
func (n *Node) Progress() (position, head uint64) {
	n.stateMu.Lock()
	defer n.stateMu.Unlock()
	return n.position.Sequence, max(n.head, n.position.Sequence)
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
	_ = n.control.Switch(false) // only switching on can fail
	n.control.Wait()
	n.background.Wait()
	_ = n.bus.FlushTimeout(time.Second) // if the last answers are lost, their callers ask another replica
	n.Cluster.Close()
}
