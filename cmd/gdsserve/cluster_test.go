package main

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gdsembed/gdsembed/index"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/gdsembed/gdsembed/internal/shard"
	"github.com/gdsembed/gdsembed/server"
	"github.com/gdsembed/gdsembed/server/pb"
	"github.com/nats-io/nats.go/jetstream"
)

func TestTheLargestDocumentGoesThroughTheLogAndBack(t *testing.T) {
	t.Parallel()
	const width, tokens = 8192, 1024
	c := newCluster(t, 1, false).fill([]string{emptyStore(t, index.Shape{BOW: width}), emptyStore(t, index.Shape{BOW: width})}, 1, "--timeout=1m")
	document := zeros(tokens, width)
	for i := 0; i < len(document.Bow.Values); i += 2 {
		document.Bow.Values[i] = byte(rand.Uint32())
	}
	written, err := c.nodes[0].client().Put(t.Context(), &pb.PutRequest{Ids: numbers(1), Documents: document})
	dt.Check(t, err)
	for _, n := range c.nodes {
		got, err := n.client().Get(t.Context(), &pb.GetRequest{Ids: numbers(1), After: written.Token})
		if !bytes.Equal(got.GetBow().GetValues(), document.Bow.Values) {
			t.Errorf("it comes back as %d other bytes, %v", len(got.GetBow().GetValues()), err)
		}
	}
}

func TestStatusFailsWhenReplicasDiffer(t *testing.T) {
	status := server.Status{Shards: []server.ShardStatus{{Head: 7, Differs: true, Replicas: []server.ReplicaStatus{
		{Address: "a", Ready: true, Documents: 2, Digest: "12"}, {Address: "b", Cause: "shutting down", Documents: 2, Digest: "34"},
	}}}}
	var table strings.Builder
	dt.Check(t, printStatus(&table, status))
	const want = "shard log replica documents lag digest state 0 7 a 2 0 12 ready 0 7 b 2 0 34 shutting down"
	if err := checkShards(status); !strings.Contains(fmt.Sprint(err), "documents differ") || strings.Join(strings.Fields(table.String()), " ") != want {
		t.Errorf("the status is %s, %v", &table, err)
	}
}

func TestAPausedReplicaThatFallsBehindTheLogCatchesUp(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1, false).fill(shardStores(t, 1, firstIDs(10)), 2, "--keep-log=200ms")
	stays, leaves := c.nodes[0], c.nodes[1]
	c.configureLog(0, func(log *jetstream.StreamConfig) { log.Duplicates = time.Second })
	c.kill(stays)() // so that it trims by the new window
	c.awaitCaughtUp()
	resume := c.pause(leaves.Load())
	for _, id := range []int64{10, 11} {
		_, err := stays.client().Put(t.Context(), &pb.PutRequest{Ids: numbers(id), Documents: testVectors(0, id)})
		dt.Check(t, err)
	}
	eventually(t, func() error {
		if entries := c.log(0).CachedInfo().State.Msgs; entries > 1 {
			return fmt.Errorf("the log still has %d entries", entries)
		}
		return nil
	})
	resume()
	c.awaitCaughtUp()
	if info, err := leaves.client().Info(t.Context(), &pb.InfoRequest{Local: true}); info.GetDocuments() != 12 {
		t.Errorf("%d documents, %v", info.GetDocuments(), err)
	}
}

func TestANodeWaitsForNATS(t *testing.T) {
	c := newCluster(t, 1, false)
	dir := shardStores(t, 1, nil)[0]
	startNATS := c.killNATS(c.servers...)
	var restart sync.WaitGroup
	defer restart.Wait()
	restart.Go(func() {
		time.Sleep(2 * time.Second)
		startNATS()
	})
	early := c.add(dir, shard.Shard{Count: 1})
	c.awaitCaughtUp()
	if log := early.Load().logged(); !strings.Contains(log, "waiting for NATS") {
		t.Errorf("the node logged:\n%s", log)
	}
}
