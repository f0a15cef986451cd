package main

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"connectrpc.com/connect"
	"github.com/gdsembed/gdsembed/index"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/gdsembed/gdsembed/internal/shard"
	"github.com/gdsembed/gdsembed/server/pb"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"google.golang.org/protobuf/proto"
)

// sameAnswer makes a call of a cluster and of one store, and returns the cluster's answer.
func sameAnswer[Request, Response proto.Message](t *testing.T, cluster, single pb.EngineClient, call func(pb.EngineClient, context.Context, Request) (Response, error), request Request) Response {
	t.Helper()
	got, err := call(cluster, t.Context(), request)
	want, wantErr := call(single, t.Context(), request)
	compared := proto.Clone(got).ProtoReflect()
	if token := compared.Descriptor().Fields().ByName("token"); token != nil && err == nil {
		compared.Clear(token)
	}
	if (err == nil) != (wantErr == nil) || connect.CodeOf(err) != connect.CodeOf(wantErr) || !proto.Equal(compared.Interface(), want) {
		t.Fatalf("%T %.300v:\nthe cluster gives %.600v, %v\nand one store %.600v, %v", request, request, got, err, want, wantErr)
	}
	return got
}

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

func TestAMissingShardIsNamed(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1, false).fill(shardStores(t, 2, index.WriteOptions{}, firstIDs(20)), 1)
	c.nodes[1].Load().kill()
	client, request := c.nodes[0].client(), &pb.SearchRequest{Queries: testVectors(0, -1), TopK: 20}
	if _, err := client.Search(t.Context(), request); connect.CodeOf(err) != connect.CodeUnavailable || !strings.Contains(err.Error(), "shard 1") {
		t.Errorf("a search gives %v", err)
	}
	request.AllowPartial = true
	hits, err := client.Search(t.Context(), request)
	if !slices.Equal(hits.GetMissingShards(), []int32{1}) || len(hits.Scores) == 0 || len(hits.Scores) == 20 {
		t.Errorf("a partial search gives %v, %v", hits, err)
	}
	var table bytes.Buffer
	status := rootCommand()
	status.SetArgs([]string{"status", "--nats", c.NATS, "--cluster", c.Name})
	status.SetOut(&table)
	if err := status.Execute(); !strings.Contains(fmt.Sprint(err), "shard 1 has no ready replica") || strings.Count(table.String(), "ready") != 1 {
		t.Errorf("the status is %s, %v", &table, err)
	}
}

func (c *testCluster) jetStream() jetstream.JetStream {
	connection, err := nats.Connect(c.NATS)
	dt.Check(c.tb, err)
	c.tb.Cleanup(connection.Close)
	js, err := jetstream.New(connection)
	dt.Check(c.tb, err)
	return js
}

// logInfo describes the log of shard 0.
func (c *testCluster) logInfo() *jetstream.StreamInfo {
	stream, err := c.jetStream().Stream(c.tb.Context(), "gdsembed_"+c.Name+"_0")
	dt.Check(c.tb, err)
	return stream.CachedInfo()
}

func TestANodeWaitsForNATS(t *testing.T) {
	c := newCluster(t, 1, false)
	if _, err := c.Status(t.Context()); err == nil || !strings.Contains(err.Error(), "no node has joined a cluster named test") {
		t.Errorf("before any node, the status is %v", err)
	}
	dir := shardStores(t, 1, index.WriteOptions{}, nil)[0]
	c.servers[0].kill()
	var restart sync.WaitGroup
	defer restart.Wait()
	restart.Go(func() {
		time.Sleep(2 * time.Second)
		c.servers[0].start(t)
	})
	early := c.add(dir, shard.Shard{Count: 1})
	c.awaitCaughtUp()
	if log := early.Load().logged(); !strings.Contains(log, "waiting for NATS") {
		t.Errorf("the node logged:\n%s", log)
	}
}
