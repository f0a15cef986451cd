package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"regexp"
	"sync"
	"testing"
	"time"

	"github.com/gdsembed/gdsembed/index"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/gdsembed/gdsembed/server/pb"
	"google.golang.org/protobuf/proto"
)

var (
	chaosRounds = flag.Int("chaos", 1, "rounds of every fault in TestChaos")
	chaosFaults = flag.String("faults", "", "a regular expression that chooses the faults of TestChaos")
)

// Each of the chaosShards has two replicas. In testCluster.nodes, shard 0 has the first two nodes.
const chaosShards = 2

// TestChaos harms a cluster in each way that we know of, while clients write and read.
func TestChaos(t *testing.T) {
	const clients, documents = 4, 32
	c := newCluster(t, 3, true).fill(shardStores(t, chaosShards, nil), 2, "--keep-log=1s")
	if copies := c.log(0).CachedInfo().Config.Replicas; copies != 3 {
		t.Errorf("the log has %d copies", copies)
	}
	c.shortenLogs()
	h := newHistory(t, func() pb.EngineClient { return c.anyNode().client() })
	running, stop := context.WithCancel(t.Context())
	var group sync.WaitGroup
	defer h.check()
	defer group.Wait()
	defer stop()
	for range clients {
		group.Go(func() {
			for running.Err() == nil {
				h.step(documents)
			}
		})
	}
	chosen := regexp.MustCompile(*chaosFaults)
	for range *chaosRounds {
		for name, harm := range c.faults() { // a map's order is random
			if !chosen.MatchString(name) {
				continue
			}
			t.Logf("%s: %s, after %d writes", time.Now().Format(time.StampMilli), name, h.acknowledged.Load())
			mend := harm()
			time.Sleep(writeDeadline + time.Second/2 + rand.N(5*time.Second)) // past the deadline of every earlier write
			mend()
			_ = h.readLatest(firstIDs(documents)...) // the cluster need not be well yet
			time.Sleep(rand.N(2 * time.Second))
		}
	}
	c.awaitCaughtUp()
	eventually(t, func() error {
		if count := h.acknowledged.Load(); count < 100 {
			return fmt.Errorf("only %d writes were acknowledged", count)
		}
		return nil
	})
	stop()
	group.Wait()
	eventually(t, func() error { return h.readLatest(firstIDs(documents)...) })
	c.awaitSameDigests()
	c.checkSearchesAgainstOneStore()
}

// checkSearchesAgainstOneStore copies a replica of each shard into one store, and compares exact searches.
func (c *testCluster) checkSearchesAgainstOneStore() {
	t, dir := c.tb, filepath.Join(c.tb.TempDir(), "store")
	w, err := index.Create(dir, index.Shape{BOW: testWidth}, index.WriteOptions{})
	dt.Check(t, err)
	for number := range chaosShards {
		store, err := index.Open(c.nodes[2*number].dir)
		dt.Check(t, err)
		for id, err := range store.IDs() {
			doc, getErr := store.Get(id)
			dt.Check(t, errors.Join(err, getErr, w.Put(doc)))
		}
		dt.Check(t, store.Close())
	}
	dt.Check(t, w.Commit(t.Context()))
	request := &pb.SearchRequest{Queries: testVectors(0, -1, -2, -3), TopK: 10_000, Exact: true}
	want, err := start(t, dir).client.Search(t.Context(), request)
	dt.Check(t, err)
	for _, n := range c.nodes {
		if got, err := n.client().Search(t.Context(), request); !proto.Equal(got, want) {
			t.Errorf("a node finds %v, %v\nand one store %v", got, err, want)
		}
	}
}
