package cluster

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/base"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/gdsembed/gdsembed/internal/shard"
	"github.com/gdsembed/gdsembed/internal/view"
	"github.com/gdsembed/gdsembed/server/internal/natstest"
	"github.com/nats-io/nats.go/jetstream"
)

// TestMain runs more tests at once than there are processors, since they mostly wait for a node's timers.
func TestMain(m *testing.M) {
	if err := flag.Set("test.parallel", "8"); err != nil { // the command line is parsed later, and still wins
		log.Fatal(err)
	}
	m.Run()
}

const width = 8

var (
	whole = shard.Shard{Count: 1}
	shape = base.Shape{BOW: width}
)

// vectors gives each version of each document tokens of its own, which fp16 holds exactly.
func vectors(version int64, ids ...int64) base.Vectors {
	v := base.Vectors{BOW: base.Matrix{Width: width}}
	for _, id := range ids {
		random := rand.New(rand.NewPCG(uint64(id), uint64(version)))
		values := make([]float32, width*(1+random.IntN(5)))
		for i := range values {
			values[i] = float32(random.IntN(2048)-1024) / 1024
		}
		v.BOW.Values, v.Lengths = append(v.BOW.Values, view.Bytes(values)...), append(v.Lengths, int32(len(values)/width))
	}
	return v
}

func keys(ids ...int64) base.Keys { return base.Keys{Numbers: ids} }

func put(ids ...int64) *base.Mutation {
	return &base.Mutation{Puts: keys(ids...), Documents: vectors(0, ids...)}
}

func remove(ids ...int64) *base.Mutation {
	return &base.Mutation{Deletes: keys(ids...), SkipMissing: true}
}

// makeStore makes a store with a shard's part of the documents from 0 up to count.
func makeStore(t *testing.T, own shard.Shard, count int64, options index.WriteOptions) string {
	dir := filepath.Join(t.TempDir(), "store")
	w, err := index.Create(dir, shape, options)
	dt.Check(t, err)
	for id := range count {
		if own.Has(fmt.Sprint(id)) {
			_, err := put(id).Write(t.Context(), w)
			dt.Check(t, err)
		}
	}
	dt.Check(t, w.Commit(t.Context()))
	return dir
}

// testHost is a Host without limits.
type testHost struct {
	t      *testing.T
	dir    string
	engine atomic.Pointer[gds.Engine]
}

func openEngine(t *testing.T, dir string) *gds.Engine {
	e, err := gds.Open(dir, gds.Options{Device: "cpu", IO: "pread", Buffered: true, Workers: 1, Queues: 1})
	dt.Check(t, err)
	return e
}

func (h *testHost) Schema() base.Schema           { return h.engine.Load().Schema() }
func (h *testHost) Engine() (*gds.Engine, func()) { return h.engine.Load(), func() {} }
func (h *testHost) Health() error                 { return nil }
func (h *testHost) ForPeers() base.Collection     { return h }

func (h *testHost) Query(ctx context.Context, r *base.Request) (*base.Result, error) {
	return h.engine.Load().Query(ctx, r)
}

func (h *testHost) Get(ctx context.Context, l *base.Lookup) (base.Vectors, error) {
	return h.engine.Load().Get(ctx, l)
}

func (h *testHost) GetMetadata(ctx context.Context, l *base.MetadataLookup) ([]base.Metadata, error) {
	return h.engine.Load().GetMetadata(ctx, l)
}

func (h *testHost) List(ctx context.Context, l *base.Listing) (*base.Page, error) {
	return h.engine.Load().List(ctx, l)
}

func (h *testHost) Apply(ctx context.Context, m *base.Mutation) (*base.Receipt, error) {
	return h.engine.Load().Apply(ctx, m)
}

func (h *testHost) Describe(ctx context.Context) (*base.Description, error) {
	return h.engine.Load().Describe(ctx)
}

func (h *testHost) Admit(ctx context.Context, _ int64) (context.Context, func(), error) {
	return ctx, func() {}, nil
}

func (h *testHost) Refresh() error {
	err := h.engine.Load().Refresh()
	if errors.Is(err, base.ErrReplaced) {
		return h.engine.Swap(openEngine(h.t, h.dir)).Close()
	}
	return err
}

// testCluster is nodes and a NATS server in the test's process.
type testCluster struct {
	*Cluster // an operator's connection
	t        *testing.T
	nats     *natstest.Server
	nodes    []*testNode
	keepLog  time.Duration
	logged   syncText
}

type testNode struct {
	*Node
	router *Router
	stop   func()
}

type syncText struct {
	mu   sync.Mutex
	text strings.Builder
}

func (s *syncText) Write(data []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(data)
}

func (s *syncText) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}

// newCluster starts NATS with some settings, and makes the test a parallel one.
func newCluster(t *testing.T, settings string) *testCluster {
	t.Parallel()
	c := &testCluster{t: t, nats: natstest.New(t, settings), keepLog: time.Hour}
	c.Cluster = c.connect("test")
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the nodes logged:\n%s", &c.logged)
		}
	})
	return c
}

func (c *testCluster) connect(name string) *Cluster {
	connection, err := Connect("nats://gdsembed:secret@"+c.nats.Address(), name, slog.New(slog.NewTextHandler(&c.logged, nil)))
	dt.Check(c.t, err)
	c.t.Cleanup(connection.Close)
	return connection
}

// ctx has a deadline, as every request of a server has. It is far enough for a loaded machine.
func (c *testCluster) ctx() context.Context {
	ctx, cancel := context.WithTimeout(c.t.Context(), time.Minute)
	c.t.Cleanup(cancel)
	return ctx
}

func (c *testCluster) join(dir string, own shard.Shard) (*Node, error) {
	return c.connect(c.name).Join(c.ctx(), Config{Dir: dir, Shard: own, KeepLog: c.keepLog, Address: fmt.Sprint("node", len(c.nodes))})
}

// start starts a node. With no dir, it has no store of its own.
func (c *testCluster) start(dir string, own shard.Shard) *testNode {
	c.t.Helper()
	node, err := c.join(cmp.Or(dir, filepath.Join(c.t.TempDir(), "store")), own)
	dt.Check(c.t, err)
	host := &testHost{t: c.t, dir: node.Dir}
	host.engine.Store(openEngine(c.t, node.Dir))
	n := &testNode{Node: node, stop: sync.OnceFunc(func() {
		node.Close()
		dt.Check(c.t, host.engine.Load().Close())
	})}
	n.router, err = node.Start(host)
	dt.Check(c.t, err)
	c.t.Cleanup(n.stop)
	c.nodes = append(c.nodes, n)
	return n
}

// add starts a node, and waits until it is ready.
func (c *testCluster) add(dir string, own shard.Shard) *testNode {
	c.t.Helper()
	n := c.start(dir, own)
	c.await(n.Ready)
	dt.Check(c.t, n.bus.Flush())
	return n
}

// fill starts a replica for each of count shards, which have the documents from 0 up to documents.
func (c *testCluster) fill(count int, documents int64, options index.WriteOptions) *testCluster {
	for number := range count {
		own := shard.Shard{Number: number, Count: count}
		c.add(makeStore(c.t, own, documents, options), own)
	}
	return c
}

// addEmpty starts the first replica of a cluster that has one shard and no documents.
func (c *testCluster) addEmpty() *testNode { return c.fill(1, 0, index.WriteOptions{}).nodes[0] }

// addTrimming is addEmpty for a log that keeps entries, and remembers keys, for only a second.
func (c *testCluster) addTrimming() *testNode {
	c.keepLog = 100 * time.Millisecond
	dir := makeStore(c.t, whole, 0, index.WriteOptions{})
	_, err := c.join(dir, whole) // creates the log
	dt.Check(c.t, err)
	c.configure(func(log *jetstream.StreamConfig) { log.Duplicates = time.Second })
	return c.add(dir, whole)
}

// configure changes the settings of the log of shard 0.
func (c *testCluster) configure(change func(*jetstream.StreamConfig)) {
	config := c.stream().CachedInfo().Config
	change(&config)
	_, err := c.js.UpdateStream(c.ctx(), config)
	dt.Check(c.t, err)
}

// await repeats a check until it passes.
func (c *testCluster) await(check func() error) {
	c.t.Helper()
	err := check()
	for deadline := time.Now().Add(time.Minute); err != nil && time.Now().Before(deadline); err = check() {
		time.Sleep(20 * time.Millisecond)
	}
	dt.Check(c.t, err)
}

// write applies a mutation through a node.
func (c *testCluster) write(n *testNode, m *base.Mutation) *base.Receipt {
	c.t.Helper()
	receipt, err := n.router.Apply(c.ctx(), m)
	dt.Check(c.t, err)
	return receipt
}

// expect waits until a node is ready and has every write, and checks that its own store has just these ids.
func (c *testCluster) expect(n *testNode, want ...int64) {
	c.t.Helper()
	c.await(func() error {
		token, err := n.router.Sync(c.ctx())
		if err == nil {
			err = n.read(c.ctx(), token, n.Ready)
		}
		return err
	})
	result, err := n.host.Query(c.ctx(), &base.Request{Queries: vectors(0, -1), Options: base.Options{TopK: 1000}})
	dt.Check(c.t, err)
	if got := slices.Sorted(slices.Values(result.Keys.Numbers)); !slices.Equal(got, want) {
		c.t.Fatalf("%s has the documents %v; want %v", n.Address, got, want)
	}
}

// stream returns the log of shard 0.
func (c *testCluster) stream() (stream jetstream.Stream) {
	dt.Check(c.t, retry(c.ctx(), func(ctx context.Context) (err error) {
		stream, err = c.js.Stream(ctx, c.logStream(0))
		return err
	}))
	return stream
}

// awaitTrimmed waits until the log of shard 0 has at most its latest entry.
func (c *testCluster) awaitTrimmed() {
	c.t.Helper()
	c.await(func() error {
		if entries := c.stream().CachedInfo().State.Msgs; entries > 1 {
			return fmt.Errorf("the log still has %d entries", entries)
		}
		return nil
	})
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got the error %v; want %q", err, want)
	}
}
