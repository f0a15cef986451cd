package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"connectrpc.com/connect"
	"github.com/gdsembed/gdsembed/index"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/gdsembed/gdsembed/internal/shard"
	"github.com/gdsembed/gdsembed/internal/view"
	"github.com/gdsembed/gdsembed/server"
	"github.com/gdsembed/gdsembed/server/pb"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

var natsBinary = sync.OnceValues(func() (string, error) {
	if built := os.Getenv("NATS_SERVER"); built != "" { // for a machine without Go
		return built, nil
	}
	path, err := exec.Command("go", "tool", "-n", "nats-server").Output()
	return strings.TrimSpace(string(path)), err
})

// freeAddress is below the kernel's own range of ports, so nothing takes it while its server is down.
func freeAddress() string {
	for {
		if listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", 10_000+lastPort.Add(1)%20_000)); err == nil {
			defer listener.Close()
			return listener.Addr().String()
		}
	}
}

var lastPort atomic.Uint32

func init() { lastPort.Store(rand.Uint32N(20_000)) }

// link forwards connections, and can be cut as a cable is: in silence.
type link struct {
	address string
	cut     atomic.Bool
	// cutAtMarker makes the link cut itself just before it would pass on the marker.
	cutAtMarker atomic.Bool
}

const marker = "hold this back"

func newLink(tb testing.TB, to string) *link {
	listener, err := net.Listen("tcp", freeAddress())
	dt.Check(tb, err)
	tb.Cleanup(func() { listener.Close() })
	l := &link{address: listener.Addr().String()}
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("tcp", to)
			if err != nil {
				near.Close()
				continue
			}
			go l.forward(near, far)
			go l.forward(far, near)
		}
	}()
	return l
}

func (l *link) forward(to, from net.Conn) {
	defer to.Close()
	for buffer := make([]byte, 64<<10); ; {
		n, err := from.Read(buffer)
		if l.cutAtMarker.Load() && bytes.Contains(buffer[:n], []byte(marker)) {
			l.cut.Store(true)
		}
		for l.cut.Load() {
			time.Sleep(10 * time.Millisecond)
		}
		if _, writeErr := to.Write(buffer[:n]); err != nil || writeErr != nil {
			return
		}
	}
}

// natsServer can be killed and started again.
type natsServer struct {
	process
	address, dir, password string
	arguments              []string
	links                  []*link // all that lead to or from it
}

func (s *natsServer) start(tb testing.TB) {
	binary, err := natsBinary()
	dt.Check(tb, err)
	s.Cmd = exec.Command(binary, s.arguments...)
	s.Env = append(os.Environ(), "NATS_PASSWORD="+s.password)
	dt.Check(tb, s.Start())
	eventually(tb, func() error {
		connection, err := net.Dial("tcp", s.address)
		if err != nil {
			return err
		}
		return connection.Close()
	})
}

func (s *natsServer) restartWith(tb testing.TB, settingsFile string) {
	s.kill()
	s.arguments[0] = "--config=" + settingsFile
	s.start(tb)
}

// node is a replica that can be killed and started again.
type node struct {
	atomic.Pointer[process]
	program, dir string
	arguments    []string
	natsURLs     []string // for each NATS server
	links        []*link
}

func (n *node) start(tb testing.TB) { n.Store(startProgram(tb, n.program, n.arguments...)) }

func (n *node) ready() error {
	response, err := http.Get(n.Load().url + "/readyz")
	if err != nil {
		return err
	}
	if response.Body.Close(); response.StatusCode != http.StatusOK {
		return errors.New(response.Status)
	}
	return nil
}

func (n *node) client() pb.EngineClient { return n.Load().client }

// testCluster is real processes on the loopback interface, with the NATS settings that we ship.
type testCluster struct {
	server.Cluster
	tb      testing.TB
	servers []*natsServer
	nodes   []*node
	// cuttable puts a link into every connection.
	cuttable bool
	// program is the gdsserve that new nodes run.
	program string
	js      jetstream.JetStream
}

func newCluster(tb testing.TB, servers int, cuttable bool) *testCluster {
	if testing.Short() {
		tb.Skip("starts NATS and the nodes as processes; server/internal/cluster has the fast tests")
	}
	c := &testCluster{tb: tb, cuttable: cuttable, program: os.Args[0]}
	var routes, urls []string
	for i := range servers {
		s := &natsServer{address: freeAddress(), dir: filepath.Join(tb.TempDir(), "nats"), password: natsPassword}
		_, port, _ := net.SplitHostPort(s.address)
		s.arguments = []string{"--config=../../deploy/nats.conf", "--addr=127.0.0.1", "--port=" + port, "--store_dir=" + s.dir, fmt.Sprint("--name=nats", i)}
		c.servers, routes, urls = append(c.servers, s), append(routes, freeAddress()), append(urls, natsURL(s.address))
	}
	c.Cluster = server.Cluster{NATS: strings.Join(urls, ","), Name: "test"}
	for i, s := range c.servers {
		var peers []string
		for j, peer := range c.servers {
			if i != j {
				peers = append(peers, "nats://"+c.connect(routes[j], &s.links, &peer.links))
			}
		}
		if servers > 1 {
			s.arguments = append(s.arguments, "--cluster_name=test", "--cluster=nats://"+routes[i], "--routes="+strings.Join(peers, ","))
		}
		if cuttable { // or the servers would learn of ways around the links
			s.arguments = append(s.arguments, "--no_advertise", "--cluster_advertise="+freeAddress())
		}
		s.start(tb)
		tb.Cleanup(func() { s.kill() })
	}
	return c
}

const natsPassword = "se/cret"

func natsURL(address string) string {
	return "nats://gdsembed:" + url.PathEscape(natsPassword) + "@" + address
}

// connect returns the address to dial. In a cuttable cluster that is a new link, which is added to near and far.
func (c *testCluster) connect(address string, near, far *[]*link) string {
	if !c.cuttable {
		return address
	}
	l := newLink(c.tb, address)
	*near, *far = append(*near, l), append(*far, l)
	return l.address
}

func (c *testCluster) arguments(dir string, own shard.Shard, flags ...string) []string {
	return append([]string{dir, "--nats=" + c.NATS, "--cluster=" + c.Name, "--shard=" + own.String()}, flags...)
}

// add starts a node. With no dir, it has no store of its own.
func (c *testCluster) add(dir string, own shard.Shard, flags ...string) *node {
	if dir == "" {
		dir = filepath.Join(c.tb.TempDir(), "store")
	}
	n := &node{program: c.program, dir: dir}
	for _, s := range c.servers {
		n.natsURLs = append(n.natsURLs, natsURL(c.connect(s.address, &n.links, &s.links)))
	}
	n.arguments = append(c.arguments(dir, own, flags...), "--nats="+strings.Join(n.natsURLs, ","))
	n.start(c.tb)
	c.nodes = append(c.nodes, n)
	return n
}

// fill starts every replica of every shard, in the order of the shards. All but the first copy their stores.
func (c *testCluster) fill(stores []string, replicas int, flags ...string) *testCluster {
	for number, dir := range stores {
		for range replicas {
			c.add(dir, shard.Shard{Number: number, Count: len(stores)}, flags...)
			dir = ""
		}
	}
	c.awaitCaughtUp()
	return c
}

// awaitCaughtUp returns once every node is ready, and has applied all that was written before the call.
func (c *testCluster) awaitCaughtUp() {
	c.tb.Helper()
	var first server.Status
	eventually(c.tb, func() error { return c.checkCaughtUp(&first) })
}

// checkCaughtUp fails unless the nodes have reached the logs' lengths in first. If first is empty, it gets the current status.
func (c *testCluster) checkCaughtUp(first *server.Status) error {
	ctx, cancel := context.WithTimeout(c.tb.Context(), 5*time.Second)
	defer cancel()
	status, err := c.Status(ctx)
	if err != nil || len(status.Warnings) > 0 {
		return fmt.Errorf("%v: %w", status.Warnings, err)
	}
	if first.Shards == nil {
		*first = status
	}
	ready := 0
	for number, s := range status.Shards {
		if s.Differs {
			c.tb.Errorf("the replicas differ: %+v", s)
		}
		for _, r := range s.Replicas {
			if r.Ready && s.Head-r.Lag >= first.Shards[number].Head {
				ready++
			}
		}
	}
	if ready != len(c.nodes) {
		return fmt.Errorf("not all have caught up: %+v", status)
	}
	return nil
}

// awaitSameDigests waits until an idle cluster's replicas have applied their whole logs, and have the same documents.
func (c *testCluster) awaitSameDigests() {
	c.tb.Helper()
	c.awaitCaughtUp()
	status, err := c.Status(c.tb.Context())
	dt.Check(c.tb, err)
	for _, s := range status.Shards {
		if slices.ContainsFunc(s.Replicas, func(r server.ReplicaStatus) bool { return r.Digest != s.Replicas[0].Digest || r.Digest == "" }) {
			c.tb.Errorf("the replicas differ: %+v", s)
		}
	}
}

// awaitRefusal waits until a node answers a search with UNAVAILABLE, and with an error that has the given text.
func (c *testCluster) awaitRefusal(n *node, want string) {
	c.tb.Helper()
	eventually(c.tb, func() error {
		_, err := n.client().Search(c.tb.Context(), &pb.SearchRequest{Queries: testVectors(0, -1)})
		if connect.CodeOf(err) != connect.CodeUnavailable || !strings.Contains(err.Error(), want) {
			return fmt.Errorf("a search gives: %w", err)
		}
		return nil
	})
}

// command runs one of gdsserve's commands for operators, and returns what it prints.
func (c *testCluster) command(arguments ...string) (string, error) {
	var output strings.Builder
	cmd := rootCommand()
	cmd.SetArgs(append(arguments, "--nats", c.NATS, "--cluster", c.Name))
	cmd.SetOut(&output)
	err := cmd.Execute()
	return output.String(), err
}

func (c *testCluster) jetStream() jetstream.JetStream {
	if c.js == nil {
		connection, err := nats.Connect(c.NATS, nats.MaxReconnects(-1), nats.ReconnectWait(100*time.Millisecond), nats.IgnoreAuthErrorAbort(),
			nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
		dt.Check(c.tb, err)
		c.tb.Cleanup(connection.Close)
		c.js, err = jetstream.New(connection, jetstream.WithDefaultTimeout(2*time.Second))
		dt.Check(c.tb, err)
	}
	return c.js
}

// log waits until a shard's log has a leader, and returns the log.
func (c *testCluster) log(shard int) (stream jetstream.Stream) {
	eventually(c.tb, func() (err error) {
		stream, err = c.jetStream().Stream(c.tb.Context(), fmt.Sprintf("gdsembed_%s_%d", c.Name, shard))
		if err == nil && stream.CachedInfo().Cluster != nil && stream.CachedInfo().Cluster.Leader == "" {
			return errors.New("the log has no leader")
		}
		return err
	})
	return stream
}

// leaderOf returns the number of the NATS server that leads a shard's log.
func (c *testCluster) leaderOf(shard int) int {
	number, err := strconv.Atoi(strings.TrimPrefix(c.log(shard).CachedInfo().Cluster.Leader, "nats"))
	dt.Check(c.tb, err)
	return number
}

func (c *testCluster) subject(end string) string { return "gdsembed." + c.Name + "." + end }

func eventually(tb testing.TB, check func() error) {
	tb.Helper()
	err := check()
	for deadline := time.Now().Add(time.Minute); err != nil && time.Now().Before(deadline); err = check() {
		time.Sleep(50 * time.Millisecond)
	}
	dt.Check(tb, err)
}

// refusal runs a gdsserve that must fail to start, and returns what it prints.
func refusal(tb testing.TB, arguments ...string) string {
	ctx, cancel := context.WithTimeout(tb.Context(), time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, os.Args[0], append([]string{"--listen=127.0.0.1:0"}, arguments...)...)
	cmd.Env = append(os.Environ(), "BE_THE_SERVER=1")
	output, err := cmd.CombinedOutput()
	if err == nil || ctx.Err() != nil {
		tb.Errorf("gdsserve %v was not refused", arguments)
	}
	return string(output)
}

const testWidth = 8

// testTokens gives each version of each document tokens of its own, which fp16 holds exactly.
func testTokens(id, version int64) []float32 {
	random := rand.New(rand.NewPCG(uint64(id), uint64(version)))
	values := make([]float32, testWidth*(1+random.IntN(5)))
	for i := range values {
		values[i] = float32(random.IntN(2048)-1024) / 1024
	}
	return values
}

func testVectors(version int64, ids ...int64) *pb.Vectors {
	v := &pb.Vectors{Bow: &pb.Matrix{Width: testWidth}}
	for _, id := range ids {
		values := testTokens(id, version)
		v.Bow.Values, v.Lengths = append(v.Bow.Values, view.Bytes(values)...), append(v.Lengths, int32(len(values)/testWidth))
	}
	return v
}

func numbers(ids ...int64) *pb.Ids { return &pb.Ids{Numbers: ids} }

func firstIDs(count int64) (ids []int64) {
	for i := range count {
		ids = append(ids, i)
	}
	return ids
}

// shardStores makes a store for each shard, with version 0 of its part of some documents.
func shardStores(tb testing.TB, shards int, ids []int64) (dirs []string) {
	for number := range shards {
		dir := filepath.Join(tb.TempDir(), "store")
		w, err := index.Create(dir, index.Shape{BOW: testWidth}, index.WriteOptions{})
		dt.Check(tb, err)
		others := func(id int64) bool { return shard.Of(strconv.FormatInt(id, 10), shards) != number }
		for _, id := range slices.DeleteFunc(slices.Clone(ids), others) {
			doc := index.Document{ID: id}
			doc.BOW, err = index.Halves(nil, testTokens(id, 0))
			dt.Check(tb, errors.Join(err, w.Put(doc)))
		}
		dt.Check(tb, w.Commit(tb.Context()))
		dirs = append(dirs, dir)
	}
	return dirs
}
