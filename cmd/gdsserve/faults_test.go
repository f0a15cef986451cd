package main

import (
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	"github.com/gdsembed/gdsembed/index"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/gdsembed/gdsembed/server/pb"
)

// faults returns the steps of TestChaos. Each step does its harm, and returns a function that mends it.
// This file has the steps that harm processes and connections.
func (c *testCluster) faults() map[string]func() (mend func()) {
	return map[string]func() func(){
		"pause a node":          func() func() { return c.pause(c.anyNode().Load()) },
		"pause a NATS server":   func() func() { return c.pause(&c.anyServer().process) },
		"cut off a node":        func() func() { return cut(c.anyNode().links) },
		"cut off a NATS server": func() func() { return cut(c.anyServer().links) },
		"cut a server's routes": func() func() { return cut(c.routesOf(c.anyServer())) },
		"kill a node":           func() func() { return c.kill(c.anyNode()) },
		"kill a NATS server":    func() func() { return c.killNATS(c.anyServer()) },
		"kill everything": func() func() {
			startNATS, startNodes := c.killNATS(c.servers...), c.kill(c.nodes...)
			return func() { startNATS(); startNodes() }
		},
		"wipe a node, behind a symbolic link": c.wipeNode,
		"hold a put back past its deadline":   c.holdWrite,
		"restore NATS from a backup":          c.restoreNATS,
		"lose NATS":                           c.loseNATS,
		"make a gap in a log":                 c.makeGap,
		"log a malformed entry":               c.logMalformedEntry,
		"rename a snapshot into place":        c.restoreReplica,
		"write to a replica's store":          c.writeDirectly,
		"kill a node during a large write":    c.interruptLargeWrite,
		"run a node from before 0.3.0":        c.pretendOldNode,
		"mistype NATS's password":             c.mistypePassword,
		"fill JetStream":                      c.fillJetStream,
		"log an entry of a newer release":     c.logNewerEntry,
		"leave a large write open":            c.leaveWriteOpen,
		"outgrow the sketches":                c.outgrowSketches,
		"reshard, and use an old token":       c.reshard,
		"reshard without a shard":             c.reshardWithoutAShard,
		"leave a slash in the password":       c.slashInPassword,
		"kill a shard, with allow_partial":    c.killShard,
		"stall a hedged call":                 c.stallHedgedCall,
		"ask with an unknown field":           c.askWithUnknownField,
		"refresh at a leader that is cut off": c.refreshAtCutOffLeader,
	}
}

func (c *testCluster) anyNode() *node         { return c.nodes[rand.N(len(c.nodes))] }
func (c *testCluster) anyServer() *natsServer { return c.servers[rand.N(len(c.servers))] }

// routesOf returns the links between a NATS server and the other servers.
func (c *testCluster) routesOf(s *natsServer) []*link { return s.links[:2*(len(c.servers)-1)] }

func (c *testCluster) pause(p *process) (resume func()) {
	dt.Check(c.tb, p.Process.Signal(syscall.SIGSTOP))
	return func() { dt.Check(c.tb, p.Process.Signal(syscall.SIGCONT)) }
}

func cut(links []*link) (mend func()) {
	for _, l := range links {
		l.cut.Store(true)
	}
	return func() {
		for _, l := range links {
			l.cutAtMarker.Store(false)
			l.cut.Store(false)
		}
	}
}

func (c *testCluster) kill(nodes ...*node) (restart func()) {
	for _, n := range nodes {
		n.Load().kill()
	}
	return func() {
		for _, n := range nodes {
			n.start(c.tb)
		}
	}
}

func (c *testCluster) killNATS(servers ...*natsServer) (restart func()) {
	for _, s := range servers {
		s.kill()
	}
	return func() {
		for _, s := range servers {
			s.start(c.tb)
		}
	}
}

// restartWith gives a node more flags, until undo is called. Both return once the cluster has caught up.
func (c *testCluster) restartWith(n *node, flags ...string) (undo func()) {
	restart := func(arguments []string) {
		n.arguments = arguments
		c.kill(n)()
		c.awaitCaughtUp()
	}
	usual := n.arguments
	restart(slices.Concat(usual, flags))
	return func() { restart(usual) }
}

// lockStore keeps a node from applying its log, until the writer ends.
func (c *testCluster) lockStore(n *node) *index.Writer {
	w, err := index.BeginWith(c.tb.Context(), n.dir, index.BeginOptions{Wait: time.Minute})
	dt.Check(c.tb, err)
	return w
}

// refresh returns a token with a part for each shard, in the order of the shards.
func (c *testCluster) refresh() (token string) {
	eventually(c.tb, func() error {
		info, err := c.anyNode().client().Info(c.tb.Context(), &pb.InfoRequest{Refresh: true})
		token = info.GetToken()
		return err
	})
	return token
}
