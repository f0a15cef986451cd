package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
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

func TestAClusterAnswersAsOneStoreDoes(t *testing.T) {
	for _, named := range []bool{false, true} {
		t.Run(fmt.Sprint("named=", named), func(t *testing.T) {
			t.Parallel()
			options := index.WriteOptions{Named: named}
			c := newCluster(t, 1, false).fill(shardStores(t, 3, options, firstIDs(100)), 1)
			single := start(t, shardStores(t, 1, options, firstIDs(100))[0]).client
			random := rand.New(rand.NewPCG(1, 2))
			some := func(most int) (ids []int64) { // a few are unknown, or given twice
				for range random.IntN(most + 1) {
					ids = append(ids, random.Int64N(104))
				}
				return ids
			}
			maybe := func(ids []int64) *pb.Ids { return []*pb.Ids{nil, numbers(ids...)}[random.IntN(2)] }
			flip := func() bool { return random.IntN(2) == 0 }
			var after string
			for version := range int64(60) {
				anyNode := func() pb.EngineClient { return c.nodes[random.IntN(len(c.nodes))].client() }
				ids := some(6)
				after += "," + sameAnswer(t, anyNode(), single, pb.EngineClient.Put, &pb.PutRequest{Ids: numbers(ids...), Documents: testVectors(version, ids...)}).GetToken()
				after += "," + sameAnswer(t, anyNode(), single, pb.EngineClient.Delete, &pb.DeleteRequest{Ids: numbers(some(2)...), SkipMissing: flip()}).GetToken()
				queries, first, second := testVectors(version, -1, -2), some(20), some(20)
				sameAnswer(t, anyNode(), single, pb.EngineClient.Search, &pb.SearchRequest{
					Queries: queries, TopK: random.Int64N(20), Exact: true, Only: maybe(some(30)), Exclude: maybe(some(30)), After: after,
				})
				sameAnswer(t, anyNode(), single, pb.EngineClient.Rerank, &pb.RerankRequest{
					Queries: queries, TopK: random.Int64N(12), Depth: random.Int64N(2) * random.Int64N(12), SkipMissing: random.IntN(4) > 0,
					Candidates: numbers(slices.Concat(first, second)...), Lengths: []int32{int32(len(first)), int32(len(second))}, After: after,
				})
				sameAnswer(t, anyNode(), single, pb.EngineClient.Get, &pb.GetRequest{Ids: numbers(some(4)...), LengthsOnly: flip(), After: after})
				sameAnswer(t, anyNode(), single, pb.EngineClient.Explain, &pb.ExplainRequest{Query: testVectors(version, -1), Id: numbers(some(1)...), After: after})
			}
			got, err := c.nodes[0].client().Info(t.Context(), &pb.InfoRequest{Refresh: true})
			want, wantErr := single.Info(t.Context(), new(pb.InfoRequest))
			if got.GetDocuments() != want.GetDocuments() || errors.Join(err, wantErr) != nil {
				t.Errorf("%d documents, %v; want %d, %v", got.GetDocuments(), err, want.GetDocuments(), wantErr)
			}
		})
	}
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

func TestANodeThatDoesNotFitIsRefused(t *testing.T) {
	t.Parallel()
	half, modelled := shard.Shard{Count: 2}, index.WriteOptions{Model: "m"}
	stores := shardStores(t, 2, modelled, firstIDs(20))
	c := newCluster(t, 1, false).fill(stores, 1)
	c.nodes[1].Load().kill()
	for want, arguments := range map[string][]string{
		"this node has 3 shards":  c.arguments(shardStores(t, 3, modelled, firstIDs(20))[0], shard.Shard{Count: 3}),
		"has 2 shards, and this":  c.arguments(t.TempDir(), shard.Shard{Count: 3}),
		"BOW width 3":             c.arguments(emptyStore(t, index.Shape{BOW: 3}), half),
		`model "other"`:           c.arguments(shardStores(t, 2, index.WriteOptions{Model: "other"}, firstIDs(20))[0], half),
		"belongs to shard 1":      c.arguments(shardStores(t, 1, modelled, firstIDs(20))[0], half),
		"has other documents":     c.arguments(shardStores(t, 2, modelled, firstIDs(30))[0], half),
		"belongs to the cluster":  c.arguments(stores[1], half),
		"Authorization Violation": c.arguments(stores[1], half, "--nats=nats://gdsembed:wrong@"+c.servers[0].address),
	} {
		if got := refusal(t, arguments...); !strings.Contains(strings.ToLower(got), strings.ToLower(want)) {
			t.Errorf("got %s; want %s", got, want)
		}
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

func TestABadWriteStopsNoReplica(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1, false).fill(shardStores(t, 1, index.WriteOptions{}, nil), 1)
	client, notANumber := c.nodes[0].client(), zeros(1, testWidth)
	notANumber.Bow.Values[1] = 0x7e
	for _, documents := range []*pb.Vectors{zeros(1, testWidth+1), notANumber} {
		if _, err := client.Put(t.Context(), &pb.PutRequest{Ids: numbers(1), Documents: documents}); connect.CodeOf(err) != connect.CodeInvalidArgument {
			t.Errorf("a bad put gives %v", err)
		}
	}
	if entries := c.logInfo().State.Msgs; entries > 0 {
		t.Errorf("%d bad writes were logged", entries)
	}
	_, err := c.jetStream().PublishMsg(t.Context(), &nats.Msg{Subject: "gdsembed.test.log.0", Header: nats.Header{"Change": {"put"}}, Data: []byte("not from a router")})
	dt.Check(t, err)
	written, err := client.Put(t.Context(), &pb.PutRequest{Ids: numbers(2), Documents: testVectors(0, 2)})
	dt.Check(t, err)
	if info, err := client.Info(t.Context(), &pb.InfoRequest{After: written.Token}); info.GetDocuments() != 1 {
		t.Errorf("%d documents, %v", info.GetDocuments(), err)
	}
}

func TestAReplicaBehindTheLogOrWipedCopiesAPeer(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1, false).fill(shardStores(t, 1, index.WriteOptions{}, firstIDs(10)), 2, "--keep-log=200ms")
	stays, leaves := c.nodes[0], c.nodes[1]
	for round, comeBack := range []func(){
		func() { dt.Check(t, leaves.Load().Process.Signal(syscall.SIGCONT)) },
		func() { leaves.Load().kill(); leaves.start(t) },
		func() { leaves.Load().kill(); dt.Check(t, os.RemoveAll(leaves.dir)); leaves.start(t) },
	} {
		dt.Check(t, leaves.Load().Process.Signal(syscall.SIGSTOP))
		id := int64(10 + round)
		_, err := stays.client().Put(t.Context(), &pb.PutRequest{Ids: numbers(id), Documents: testVectors(0, id)})
		dt.Check(t, err)
		eventually(t, func() error {
			if entries := c.logInfo().State.Msgs; entries > 0 {
				return fmt.Errorf("the log still has %d entries", entries)
			}
			return nil
		})
		comeBack()
		c.awaitCaughtUp()
		if info, err := leaves.client().Info(t.Context(), &pb.InfoRequest{Local: true}); info.GetDocuments() != id+1 {
			t.Errorf("round %d: %d documents, %v", round, info.GetDocuments(), err)
		}
	}
}

func TestANATSServerThatDoesNotSyncIsReported(t *testing.T) {
	t.Parallel()
	shipped, err := os.ReadFile("../../deploy/nats.conf")
	dt.Check(t, err)
	for want, settings := range map[string]string{
		"nats0 does not sync": strings.Replace(string(shipped), "sync_interval: always", "", 1),
		"does not say":        "jetstream {}",
	} {
		c := newCluster(t, 1, false)
		file := t.TempDir() + "/nats.conf"
		dt.Check(t, os.WriteFile(file, []byte(settings), 0o600))
		c.servers[0].restartWith(t, file)
		n := c.add(emptyStore(t, index.Shape{BOW: 1}), shard.Shard{Count: 1})
		status, err := c.Status(t.Context())
		if !strings.Contains(n.Load().logged(), want) || !strings.Contains(fmt.Sprint(status.Warnings), want) {
			t.Errorf("the warnings are %q, %v; want %s", status.Warnings, err, want)
		}
	}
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
