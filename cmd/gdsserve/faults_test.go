package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/gdsembed/gdsembed/index"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/gdsembed/gdsembed/server"
	"github.com/gdsembed/gdsembed/server/pb"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sys/unix"
)

// faults returns the steps of TestChaos. Each does its harm, and returns a function that mends it.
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
		"wipe a node, behind a symbolic link":  c.wipeNode,
		"hold writes back past their deadline": c.holdWrites,
		"restore NATS from a backup":           c.restoreNATS,
		"lose NATS":                            c.loseNATS,
		"make a gap in a log":                  c.makeGap,
		"log a malformed entry":                c.logMalformedEntry,
		"rename a snapshot into place":         c.restoreReplica,
		"write to a replica's store":           c.writeDirectly,
		"kill a node during a large write":     c.interruptLargeWrite,
		"run a node of the previous release":   c.pretendOldNode,
		"mistype NATS's password":              c.mistypePassword,
		"fill JetStream":                       c.fillJetStream,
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
			l.cutAtWrite.Store(false)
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

func (c *testCluster) wipeNode() func() {
	c.awaitCaughtUp() // or the node might have the only copy of writes that have left the log
	n, disk := c.anyNode(), c.tb.TempDir()
	restart := c.kill(n)
	dt.Check(c.tb, errors.Join(os.RemoveAll(n.dir), os.Symlink(disk, n.dir)))
	return func() {
		restart()
		if target, err := os.Readlink(n.dir); target != disk {
			c.tb.Errorf("the store's link points to %q, %v", target, err)
		}
	}
}

// holdWrites cuts off a replica of each shard just as that node appends to a log. The entry arrives later.
func (c *testCluster) holdWrites() func() {
	c.awaitCaughtUp()
	links := slices.Concat(c.nodes[0].links, c.nodes[2].links)
	for _, l := range links {
		l.cutAtWrite.Store(true)
	}
	return func() { cut(links)() }
}

func (c *testCluster) restoreNATS() func() {
	c.awaitCaughtUp()
	backup, restart := c.tb.TempDir(), c.killNATS(c.servers...)
	for i, s := range c.servers {
		dt.Check(c.tb, os.CopyFS(filepath.Join(backup, fmt.Sprint(i)), os.DirFS(s.dir)))
	}
	restart()
	for number := range chaosShards {
		c.awaitEntries(number, 20)
	}
	restart = c.killNATS(c.servers...)
	for i, s := range c.servers {
		dt.Check(c.tb, errors.Join(os.RemoveAll(s.dir), os.Rename(filepath.Join(backup, fmt.Sprint(i)), s.dir)))
	}
	restart()
	return func() { c.recover() }
}

func (c *testCluster) loseNATS() func() {
	c.awaitCaughtUp()
	restart := c.killNATS(c.servers...)
	for _, s := range c.servers {
		dt.Check(c.tb, os.RemoveAll(s.dir))
	}
	restart()
	return func() { c.recover() }
}

// recover runs gdsserve recover until the cluster is well.
func (c *testCluster) recover(flags ...string) {
	eventually(c.tb, func() error {
		output, err := c.command(append([]string{"recover"}, flags...)...)
		c.tb.Logf("recover: %s%v", output, err)
		time.Sleep(3 * time.Second) // a replica stays unready for a moment after a peer's dispute
		return c.checkCaughtUp(&server.Status{Shards: make([]server.ShardStatus, chaosShards)})
	})
	c.shortenLogs()
}

func (c *testCluster) makeGap() func() {
	c.awaitCaughtUp()
	restart := c.kill(c.nodes[rand.N(2)])
	gap := c.awaitEntries(0, 1)
	c.awaitEntries(0, 20)
	return func() {
		if err := c.log(0).DeleteMsg(c.tb.Context(), gap); err != nil && c.log(0).CachedInfo().State.FirstSeq <= gap {
			c.tb.Error(err)
		}
		restart()
		c.awaitCaughtUp()
	}
}

// awaitEntries waits until the clients have made a shard's log grow, and returns its length.
func (c *testCluster) awaitEntries(shard int, count uint64) (head uint64) {
	goal := c.log(shard).CachedInfo().State.LastSeq + count
	eventually(c.tb, func() error {
		if head = c.log(shard).CachedInfo().State.LastSeq; head < goal {
			return fmt.Errorf("the log of shard %d has not grown to %d", shard, goal)
		}
		return nil
	})
	return head
}

func (c *testCluster) logMalformedEntry() func() {
	c.awaitCaughtUp()
	_, err := c.jetStream().PublishMsg(c.tb.Context(), &nats.Msg{Subject: "gdsembed.test.log.0", Header: nats.Header{"Change": {"put"}}, Data: []byte("not from a router")})
	dt.Check(c.tb, err)
	return func() { c.recover("--accept-loss") }
}

func (c *testCluster) restoreReplica() func() {
	c.awaitCaughtUp()
	n, snapshot := c.anyNode(), filepath.Join(c.tb.TempDir(), "snapshot")
	store, err := index.Open(n.dir)
	dt.Check(c.tb, err)
	dt.Check(c.tb, errors.Join(store.CopyTo(c.tb.Context(), snapshot, nil), store.Close()))
	return func() {
		dt.Check(c.tb, unix.Renameat2(unix.AT_FDCWD, snapshot, unix.AT_FDCWD, n.dir, unix.RENAME_EXCHANGE))
		time.Sleep(2 * time.Second) // the node looks at its path every second
		c.awaitCaughtUp()
	}
}

func (c *testCluster) writeDirectly() func() {
	c.awaitCaughtUp()
	w, err := index.BeginWith(c.tb.Context(), c.anyNode().dir, index.BeginOptions{Wait: time.Minute})
	dt.Check(c.tb, err)
	if err := errors.Join(w.Put(index.Document{ID: 0}), w.Commit(c.tb.Context())); !errors.Is(err, index.ErrInvalid) {
		c.tb.Errorf("a direct put gives %v", err)
	}
	return func() {}
}

// interruptLargeWrite puts documents that the clients do not use, in an entry of several parts.
func (c *testCluster) interruptLargeWrite() func() {
	c.awaitCaughtUp()
	ids := firstIDs(30_000)[1000:]
	restart := make(chan func())
	time.AfterFunc(rand.N(300*time.Millisecond), func() { restart <- c.kill(c.nodes[1]) })
	var token string
	eventually(c.tb, func() error {
		written, err := c.nodes[0].client().Put(c.tb.Context(), &pb.PutRequest{Ids: numbers(ids...), Documents: testVectors(0, ids...)})
		token = written.GetToken()
		return err
	})
	mend := <-restart
	return func() {
		mend()
		c.awaitCaughtUp()
		eventually(c.tb, func() error {
			_, err := c.nodes[1].client().Get(c.tb.Context(), &pb.GetRequest{Ids: numbers(ids...), LengthsOnly: true, After: token})
			return err
		})
		eventually(c.tb, func() error {
			_, err := c.nodes[1].client().Delete(c.tb.Context(), &pb.DeleteRequest{Ids: numbers(ids...), SkipMissing: true})
			return err
		})
	}
}

// pretendOldNode answers as a node of the previous release does. TestUpgrade has the real program.
func (c *testCluster) pretendOldNode() func() {
	old, err := c.jetStream().Conn().Subscribe("gdsembed.test.status", func(m *nats.Msg) { _ = m.Respond([]byte(`{"Address": "old"}`)) })
	dt.Check(c.tb, err)
	c.awaitRefusal(c.anyNode(), "previous release")
	return func() { dt.Check(c.tb, old.Unsubscribe()) }
}

func (c *testCluster) mistypePassword() func() {
	restartWith := func(password string) {
		restart := c.killNATS(c.servers...)
		for _, s := range c.servers {
			s.password = password
		}
		restart()
	}
	restartWith("typo")
	return func() { restartWith(natsPassword) }
}

func (c *testCluster) fillJetStream() func() {
	c.awaitCaughtUp()
	limit := func(bytes int64) { c.configureLog(0, func(log *jetstream.StreamConfig) { log.MaxBytes = bytes }) }
	limit(int64(c.log(0).CachedInfo().State.Bytes) + 10_000) // a lower limit would drop entries
	eventually(c.tb, func() error {
		ids := firstIDs(2000)[1000:]
		if _, err := c.nodes[0].client().Put(c.tb.Context(), &pb.PutRequest{Ids: numbers(ids...), Documents: testVectors(0, ids...)}); !strings.Contains(fmt.Sprint(err), "JetStream is full") {
			return fmt.Errorf("a put gives: %w", err)
		}
		return nil
	})
	return func() { limit(-1) }
}

// shortenLogs makes the logs remember keys for just longer than a client's deadline, so that they are trimmed often.
func (c *testCluster) shortenLogs() {
	for number := range chaosShards {
		c.configureLog(number, func(log *jetstream.StreamConfig) { log.Duplicates = 3 * time.Second })
	}
}

func (c *testCluster) configureLog(shard int, change func(*jetstream.StreamConfig)) {
	eventually(c.tb, func() error {
		config := c.log(shard).CachedInfo().Config
		change(&config)
		_, err := c.jetStream().UpdateStream(c.tb.Context(), config)
		return err
	})
}
