package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/gdsembed/gdsembed/server/pb"
	"github.com/nats-io/nats.go"
	"google.golang.org/protobuf/encoding/protowire"
)

// The steps of TestChaos that harm the calls between nodes.

// spareID is a document of shard 0 that the clients do not use.
const spareID = 100

// killShard kills both replicas of shard 0, and asks a node of shard 1.
func (c *testCluster) killShard() func() {
	c.awaitCaughtUp()
	restart, survivor := c.kill(c.nodes[:2]...), c.nodes[2]
	c.awaitRefusal(survivor, "shard 0")
	eventually(c.tb, func() error {
		if table, err := c.command("status"); !strings.Contains(fmt.Sprint(err), "shard 0 has no ready replica") || strings.Count(table, "ready") != 2 {
			return fmt.Errorf("the status is %s: %w", table, err)
		}
		return nil
	})
	search := &pb.SearchRequest{Queries: testVectors(0, -1), AllowPartial: true}
	eventually(c.tb, func() error {
		if hits, err := survivor.client().Search(c.tb.Context(), search); !slices.Equal(hits.GetMissingShards(), []int32{0}) {
			return fmt.Errorf("a partial search gives %v: %w", hits, err)
		}
		return nil
	})
	search.Only = numbers(spareID)
	if hits, err := survivor.client().Search(c.tb.Context(), search); !strings.Contains(fmt.Sprint(err), "shard 0") {
		c.tb.Errorf("a partial search of only the dead shard gives %v, %v", hits, err)
	}
	return restart
}

// stallHedgedCall locks the stores of shard 0, so that a read with a token waits on both replicas. Once one
// replica has answered, the other must drop the call. The call is large, so it shows in a replica's memory.
func (c *testCluster) stallHedgedCall() func() {
	var undos []func()
	for _, n := range c.nodes[:3] {
		undos = append(undos, c.restartWith(n, "--timeout=1h")) // so that only a cancellation can end the call
	}
	log := rankOf(c.refresh())[0]
	winner, loser := c.lockStore(c.nodes[0]), c.lockStore(c.nodes[1])
	token := strings.Repeat(fmt.Sprintf("%d:%d,", log, c.awaitEntries(0, 1)), 10_000)
	awaitCall := func(n *node, want bool) {
		eventually(c.tb, func() error {
			if held, err := n.gauge("request_memory_bytes"); err != nil || held >= float64(len(token)) != want {
				return errors.Join(fmt.Errorf("a replica holds %v bytes, and the call has %d", held, len(token)), err)
			}
			return nil
		})
	}
	answered := make(chan error, 1)
	go func() {
		_, err := c.nodes[2].client().Get(c.tb.Context(), &pb.GetRequest{Ids: numbers(spareID), SkipMissing: true, LengthsOnly: true, After: token})
		answered <- err
	}()
	awaitCall(c.nodes[0], true)
	awaitCall(c.nodes[1], true)
	time.Sleep(time.Second) // longer than the longest pause between a call's repeats
	dt.Check(c.tb, winner.Abort())
	dt.Check(c.tb, <-answered)
	awaitCall(c.nodes[1], false)
	return func() {
		dt.Check(c.tb, loser.Abort())
		for _, undo := range undos {
			undo()
		}
	}
}

// gauge returns one of the node's metrics.
func (n *node) gauge(name string) (value float64, err error) {
	response, err := http.Get(n.Load().url + "/metrics")
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	_, rest, _ := strings.Cut(string(page), "\ngdsembed_"+name+" ")
	_, scanErr := fmt.Sscan(rest, &value)
	return value, errors.Join(err, scanErr)
}

// askWithUnknownField calls shard 0 as a node of a newer release would.
func (c *testCluster) askWithUnknownField() func() {
	c.awaitCaughtUp()
	eventually(c.tb, func() error {
		reply, err := c.jetStream().Conn().RequestMsg(&nats.Msg{
			Subject: c.subject("shard.0.one"), Header: nats.Header{"Method": {"list"}, "Timeout": {"1m"}},
			Data: protowire.AppendString(protowire.AppendTag(nil, 99, protowire.BytesType), "a filter"),
		}, time.Second)
		if err == nil && !strings.Contains(string(reply.Data), "newer release") {
			c.tb.Errorf("the replica answers %q", reply.Data)
		}
		return err
	})
	return func() {}
}

// refreshAtCutOffLeader cuts off the NATS server that leads both logs, along with one replica of each shard.
// That server takes some seconds to notice, and meanwhile reports the lengths of its own copies of the logs.
func (c *testCluster) refreshAtCutOffLeader() func() {
	var unpin []func()
	for i, n := range c.nodes {
		unpin = append(unpin, c.restartWith(n, "--nats="+n.natsURLs[i%2]))
	}
	for number := range chaosShards {
		c.moveLeader(number, 0)
	}
	mend, version := cut(c.routesOf(c.servers[0])), fmt.Sprintf(`{"version":%d}`, time.Now().UnixNano())
	eventually(c.tb, func() error {
		ctx, cancel := context.WithTimeout(c.tb.Context(), 500*time.Millisecond)
		defer cancel()
		_, err := c.nodes[1].client().Put(ctx, &pb.PutRequest{Ids: numbers(spareID), Documents: testVectors(0, spareID), Metadata: []string{version}})
		return err
	})
	ctx, cancel := context.WithTimeout(c.tb.Context(), 2*time.Second)
	defer cancel()
	if info, err := c.nodes[0].client().Info(ctx, &pb.InfoRequest{Refresh: true}); err == nil {
		page, err := c.nodes[0].client().List(ctx, &pb.ListRequest{Where: version, After: info.Token})
		if err == nil && page.Total != 1 {
			c.tb.Errorf("a refresh gives the token %q, and misses the put", info.Token)
		}
	}
	return func() {
		mend()
		for _, undo := range unpin {
			undo()
		}
	}
}

// moveLeader makes a NATS server the leader of a shard's log.
func (c *testCluster) moveLeader(shard, server int) {
	eventually(c.tb, func() error {
		if c.leaderOf(shard) == server {
			return nil
		}
		request := fmt.Appendf(nil, `{"placement": {"preferred": "nats%d"}}`, server)
		_, err := c.jetStream().Conn().Request("$JS.API.STREAM.LEADER.STEPDOWN."+c.log(shard).CachedInfo().Config.Name, request, time.Second)
		return errors.Join(errors.New("the log has another leader"), err)
	})
}
