package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gdsembed/gdsembed/index"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/gdsembed/gdsembed/internal/shard"
	"github.com/gdsembed/gdsembed/server/pb"
	"github.com/nats-io/nats.go"
	"golang.org/x/sys/unix"
)

// The steps of TestChaos that an operator causes, with stores, passwords and releases.

// gdsbench runs that program. Its error has what the program printed.
func (c *testCluster) gdsbench(arguments ...string) error {
	if output, err := exec.Command("go", append([]string{"run", "../gdsbench"}, arguments...)...).CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, output)
	}
	return nil
}

// reshard makes the four nodes four shards, and later two shards again.
func (c *testCluster) reshard() func() {
	first := c.reshardTo(len(c.nodes))
	c.checkOldToken(first)
	return func() {
		c.checkOldToken(first + "," + c.reshardTo(chaosShards))
		c.shortenLogs()
	}
}

// reshardTo moves the documents and the nodes to a new cluster, and returns a token of the old cluster. The
// clients go on writing, so it takes each shard's most advanced replica, which has every acknowledged write.
func (c *testCluster) reshardTo(shards int) (oldToken string) {
	c.awaitCaughtUp()
	oldToken = c.refresh()
	restart := c.kill(c.nodes...)
	time.Sleep(writeDeadline) // the new logs do not know the keys of the writes that are still being repeated
	out := c.tb.TempDir()
	arguments := []string{"reshard", fmt.Sprint("--shards=", shards), "--out=" + out}
	for replicas := range slices.Chunk(c.nodes, len(c.nodes)/len(strings.Split(oldToken, ","))) {
		ahead := slices.MaxFunc(replicas, func(a, b *node) int { return int(c.storeInfo(a).Position.Sequence - c.storeInfo(b).Position.Sequence) })
		arguments = append(arguments, ahead.dir)
	}
	dt.Check(c.tb, c.gdsbench(arguments...))
	c.Name += "-new"
	for i, n := range c.nodes {
		own := shard.Shard{Number: i * shards / len(c.nodes), Count: shards}
		if n.dir = filepath.Join(out, strconv.Itoa(own.Number)); i%(len(c.nodes)/shards) > 0 {
			n.dir = filepath.Join(c.tb.TempDir(), "store") // it copies its peer
		}
		n.arguments = slices.Concat([]string{n.dir}, n.arguments[1:], []string{"--cluster=" + c.Name, "--shard=" + own.String()})
	}
	restart()
	c.awaitCaughtUp()
	return oldToken
}

func (c *testCluster) storeInfo(n *node) index.Info {
	store, err := index.Open(n.dir)
	dt.Check(c.tb, err)
	defer store.Close()
	return store.Info()
}

// checkOldToken fails if a node waits for a token of an earlier cluster. The clients would soon take the new
// logs past the token's sequence numbers, so it also tries the token of an old log that had grown very long.
func (c *testCluster) checkOldToken(token string) {
	for _, after := range []string{token, fmt.Sprintf("%d:%d", rankOf(token)[0], 1<<40)} {
		for _, n := range c.nodes {
			eventually(c.tb, func() error {
				_, err := n.client().Search(c.tb.Context(), &pb.SearchRequest{Queries: testVectors(0, -1), After: after})
				return err
			})
		}
	}
}

func (c *testCluster) reshardWithoutAShard() func() {
	c.awaitCaughtUp()
	out := filepath.Join(c.tb.TempDir(), "shards")
	err := c.gdsbench("reshard", c.anyNode().dir, "--shards=3", "--out="+out)
	if _, statErr := os.Stat(out); !strings.Contains(fmt.Sprint(err), "is missing") || !errors.Is(statErr, os.ErrNotExist) {
		c.tb.Errorf("reshard gives %v, and its folder %v", err, statErr)
	}
	return func() {}
}

// slashInPassword gives a node the password without escaping its "/". No node may print a password.
func (c *testCluster) slashInPassword() func() {
	n := c.anyNode()
	unescaped := "--nats=" + strings.ReplaceAll(strings.Join(n.natsURLs, ","), "%2F", "/")
	undo := c.restartWith(n, unescaped)
	refused := refusal(c.tb, c.arguments(c.tb.TempDir(), shard.Shard{Count: chaosShards}, strings.ReplaceAll(unescaped, natsPassword, "wrong"+natsPassword))...)
	if !strings.Contains(refused, "connecting to NATS") {
		c.tb.Errorf("with a wrong password: %s", refused)
	}
	return func() {
		_, secret, _ := strings.Cut(natsPassword, "/")
		if printed := refused + n.Load().logged(); strings.Contains(printed, secret) {
			c.tb.Errorf("a node has printed the password: %s", printed)
		}
		undo()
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
	w := c.lockStore(c.anyNode())
	if err := errors.Join(w.Put(index.Document{ID: 0}), w.Commit(c.tb.Context())); !errors.Is(err, index.ErrInvalid) {
		c.tb.Errorf("a direct put gives %v", err)
	}
	return func() {}
}

// pretendOldNode answers as a node from before 0.3.0 does. TestUpgrade has the real program.
func (c *testCluster) pretendOldNode() func() {
	old, err := c.jetStream().Conn().Subscribe(c.subject("status"), func(m *nats.Msg) { _ = m.Respond([]byte(`{"Address": "old"}`)) })
	dt.Check(c.tb, err)
	c.awaitRefusal(c.anyNode(), "release before 0.3.0")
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
