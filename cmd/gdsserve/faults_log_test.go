package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/gdsembed/gdsembed/server"
	"github.com/gdsembed/gdsembed/server/pb"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// The steps of TestChaos that harm a log, or a write on its way through a log.

// logEntry appends a message to the log of shard 0, and returns its sequence number.
func (c *testCluster) logEntry(header nats.Header, data string) (sequence uint64) {
	id := jetstream.WithMsgID(fmt.Sprint(rand.Uint64()))
	eventually(c.tb, func() error {
		stored, err := c.jetStream().PublishMsg(c.tb.Context(), &nats.Msg{Subject: c.subject("log.0"), Header: header, Data: []byte(data)}, id)
		if err == nil {
			sequence = stored.Sequence
		}
		return err
	})
	return sequence
}

func (c *testCluster) logMalformedEntry() func() {
	c.awaitCaughtUp()
	c.logEntry(nats.Header{"Change": {"put"}}, "not from a router")
	return func() { c.recover("--accept-loss") }
}

// logNewerEntry must stop both replicas. No newer release exists to go on, so the entry is then given up.
func (c *testCluster) logNewerEntry() func() {
	c.awaitCaughtUp()
	entry := c.logEntry(nats.Header{"Version": {"99"}, "Change": {"mutation"}}, "")
	eventually(c.tb, func() error {
		if table, err := c.command("status"); strings.Count(table, "newer release") != 2 {
			return fmt.Errorf("the status is %s: %w", table, err)
		}
		return nil
	})
	return func() {
		dt.Check(c.tb, c.log(0).DeleteMsg(c.tb.Context(), entry))
		c.recover("--accept-loss")
	}
}

// leaveWriteOpen logs the first part of a large write. The write may be completed for as long as the log
// remembers keys, so the part must outlast --keep-log.
func (c *testCluster) leaveWriteOpen() func() {
	c.awaitCaughtUp()
	began := time.Now()
	for part := c.logEntry(nats.Header{}, "a part"); time.Since(began) < keyWindow; time.Sleep(100 * time.Millisecond) {
		if first := c.log(0).CachedInfo().State.FirstSeq; first > part && time.Since(began) < keyWindow {
			c.tb.Fatalf("the part was trimmed after %v", time.Since(began))
		}
	}
	return func() {}
}

// interruptLargeWrite kills a replica while an entry of several parts is logged.
func (c *testCluster) interruptLargeWrite() func() {
	c.awaitCaughtUp()
	killed := make(chan func())
	time.AfterFunc(rand.N(300*time.Millisecond), func() { killed <- c.kill(c.nodes[1]) })
	checkAndDelete := c.putMany()
	restart := <-killed
	return func() {
		restart()
		c.awaitCaughtUp()
		checkAndDelete()
	}
}

// outgrowSketches makes every replica retrain while it follows its log.
func (c *testCluster) outgrowSketches() func() {
	c.awaitCaughtUp()
	built := map[*node]uint64{}
	for _, n := range c.nodes {
		dt.Check(c.tb, c.gdsbench("sketch", n.dir))
		built[n] = c.storeInfo(n).Sketch.Number
	}
	checkAndDelete := c.putMany()
	return func() {
		for n, earlier := range built {
			eventually(c.tb, func() error {
				if c.storeInfo(n).Sketch.Number == earlier {
					return errors.New("a replica has not retrained")
				}
				return nil
			})
		}
		checkAndDelete()
	}
}

// putMany makes one large put of documents that the clients do not use.
func (c *testCluster) putMany() (checkAndDelete func()) {
	ids := firstIDs(30_000)[1000:]
	var written *pb.PutResponse
	eventually(c.tb, func() (err error) {
		written, err = c.nodes[0].client().Put(c.tb.Context(), &pb.PutRequest{Ids: numbers(ids...), Documents: testVectors(0, ids...)})
		return err
	})
	return func() {
		eventually(c.tb, func() error {
			_, err := c.nodes[1].client().Get(c.tb.Context(), &pb.GetRequest{Ids: numbers(ids...), LengthsOnly: true, After: written.Token})
			return err
		})
		eventually(c.tb, func() error {
			_, err := c.nodes[1].client().Delete(c.tb.Context(), &pb.DeleteRequest{Ids: numbers(ids...), SkipMissing: true})
			return err
		})
	}
}

// holdWrite cuts off a node just as it appends a put to a log. The put times out, the document is deleted
// through another node, and only then does the put's entry arrive.
func (c *testCluster) holdWrite() func() {
	c.awaitCaughtUp()
	held, other := c.nodes[0], c.nodes[1]
	for _, l := range held.links {
		l.cutAtMarker.Store(true)
	}
	eventually(c.tb, func() error {
		ctx, cancel := context.WithTimeout(c.tb.Context(), time.Second)
		defer cancel()
		_, err := held.client().Put(ctx, &pb.PutRequest{Ids: numbers(spareID), Documents: testVectors(0, spareID), Metadata: []string{`{"note": "` + marker + `"}`}})
		if !slices.ContainsFunc(held.links, func(l *link) bool { return l.cut.Load() }) {
			return errors.Join(errors.New("the put was not held"), err)
		}
		return nil
	})
	eventually(c.tb, func() error {
		ctx, cancel := context.WithTimeout(c.tb.Context(), time.Second)
		defer cancel()
		_, err := other.client().Delete(ctx, &pb.DeleteRequest{Ids: numbers(spareID), SkipMissing: true})
		return err
	})
	cut(held.links)() // at once, since NATS soon drops a silent connection, and the entry with it
	return func() {
		eventually(c.tb, func() error {
			got, err := other.client().Get(c.tb.Context(), &pb.GetRequest{Ids: numbers(spareID), SkipMissing: true, LengthsOnly: true, After: c.refresh()})
			if err == nil && got.Lengths[0] >= 0 {
				c.tb.Error("the late put has brought the document back")
			}
			return err
		})
	}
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

const keyWindow = writeDeadline + time.Second

// shortenLogs makes the logs remember keys for only keyWindow, so that the logs are trimmed often.
func (c *testCluster) shortenLogs() {
	for number := range chaosShards {
		c.configureLog(number, func(log *jetstream.StreamConfig) { log.Duplicates = keyWindow })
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
