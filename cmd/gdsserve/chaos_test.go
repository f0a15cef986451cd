package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"connectrpc.com/connect"
	"github.com/gdsembed/gdsembed/index"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/gdsembed/gdsembed/internal/view"
	"github.com/gdsembed/gdsembed/server/pb"
)

var chaosRounds = flag.Int("chaos", 0, "rounds of every fault in TestChaos")

// deleted is the version of a document that is not there.
const deleted = -1

// history is one writer's view of its own documents.
type history struct {
	// possible has each document's acknowledged version, and then that of a write which failed. That one
	// may take effect at any time, so the document is not written again.
	possible map[int64][]int64
	token    map[int64]string
	active   []int64
	nextID   int64
}

// step makes a write, and checks a read. It returns whether the write was acknowledged.
func (h *history) step(t *testing.T, anyNode func() pb.EngineClient, version int64) bool {
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
	defer cancel()
	const documents = 8
	for ; len(h.active) < documents; h.nextID++ {
		h.active, h.possible[h.nextID] = append(h.active, h.nextID), []int64{deleted}
	}
	id := h.active[rand.N(documents)]
	var written interface{ GetToken() string }
	var err error
	if rand.N(3) == 0 {
		version = deleted
		written, err = anyNode().Delete(ctx, &pb.DeleteRequest{Ids: numbers(id), SkipMissing: true})
	} else {
		written, err = anyNode().Put(ctx, &pb.PutRequest{Ids: numbers(id), Documents: testVectors(version, id)})
	}
	if err != nil {
		h.possible[id], h.active = append(h.possible[id], version), slices.DeleteFunc(h.active, func(other int64) bool { return other == id })
		return false
	}
	h.possible[id], h.token[id] = []int64{version}, written.GetToken()

	id = h.active[rand.N(documents)]
	got, err := anyNode().Get(ctx, &pb.GetRequest{Ids: numbers(id), After: h.token[id]})
	if answered := err == nil || connect.CodeOf(err) == connect.CodeNotFound; answered {
		if _, err := versionOf(id, got.GetBow().GetValues(), h.possible[id]); err != nil {
			t.Error(err)
		}
	}
	return true
}

// versionOf returns which of some versions a document's bytes are.
func versionOf(id int64, bow []byte, possible []int64) (int64, error) {
	for _, version := range possible {
		want, err := index.Halves(nil, testTokens(id, version))
		if version == deleted && bow == nil || version != deleted && err == nil && slices.Equal(bow, view.Bytes(want)) {
			return version, nil
		}
	}
	return 0, fmt.Errorf("document %d has %d bytes, which are none of the versions %v", id, len(bow), possible)
}

// faults each do their harm, and return what mends it.
func (c *testCluster) faults() map[string]func() (mend func()) {
	t := c.tb
	anyNode := func() *node { return c.nodes[rand.N(len(c.nodes))] }
	anyServer := func() *natsServer { return c.servers[rand.N(len(c.servers))] }
	pause := func(p *process) func() {
		dt.Check(t, p.Process.Signal(syscall.SIGSTOP))
		return func() { dt.Check(t, p.Process.Signal(syscall.SIGCONT)) }
	}
	cut := func(links []*link) func() {
		set := func(cut bool) {
			for _, l := range links {
				l.cut.Store(cut)
			}
		}
		set(true)
		return func() { set(false) }
	}
	return map[string]func() func(){
		"pause a node":          func() func() { return pause(anyNode().Load()) },
		"pause a NATS server":   func() func() { return pause(&anyServer().process) },
		"cut off a node":        func() func() { return cut(anyNode().links) },
		"cut off a NATS server": func() func() { return cut(anyServer().links) },
		"cut a server's routes": func() func() { return cut(anyServer().links[:2*(len(c.servers)-1)]) },
		"kill a node": func() func() {
			n := anyNode()
			n.Load().kill()
			return func() { n.start(t) }
		},
		"wipe a node": func() func() {
			c.awaitCaughtUp() // or it might have the only copy of what has left the log
			n := anyNode()
			n.Load().kill()
			dt.Check(t, os.RemoveAll(n.dir))
			return func() { n.start(t) }
		},
		"kill a NATS server": func() func() {
			s := anyServer()
			s.kill()
			return func() { s.start(t) }
		},
		"kill everything": func() func() {
			for _, s := range c.servers {
				s.kill()
			}
			for _, n := range c.nodes {
				n.Load().kill()
			}
			return func() {
				for _, s := range c.servers {
					s.start(t)
				}
				for _, n := range c.nodes {
					n.start(t)
				}
			}
		},
	}
}

func TestChaos(t *testing.T) {
	if *chaosRounds == 0 {
		t.Skip("a round takes a minute or two: give -chaos ROUNDS")
	}
	c := newCluster(t, 3, true).fill(shardStores(t, 2, index.WriteOptions{}, nil), 2, "--keep-log=1s")
	if copies := c.logInfo().Config.Replicas; copies != 3 {
		t.Errorf("the log has %d copies", copies)
	}
	anyNode := func() pb.EngineClient { return c.nodes[rand.N(len(c.nodes))].client() }
	histories, acknowledged := make([]history, 4), new(atomic.Int64)
	writing, stop := context.WithCancel(t.Context())
	var writers sync.WaitGroup
	defer writers.Wait()
	defer stop()
	for i := range histories {
		histories[i] = history{possible: map[int64][]int64{}, token: map[int64]string{}, nextID: int64(i) << 32}
		writers.Go(func() {
			for version := int64(0); writing.Err() == nil; version++ {
				if histories[i].step(t, anyNode, version) {
					acknowledged.Add(1)
				}
				time.Sleep(20 * time.Millisecond)
			}
		})
	}
	for range *chaosRounds {
		for name, harm := range c.faults() { // a map's order is random
			mend := harm()
			time.Sleep(rand.N(8 * time.Second))
			mend()
			time.Sleep(rand.N(3 * time.Second))
			t.Logf("%s: %d writes so far", name, acknowledged.Load())
		}
	}
	c.awaitCaughtUp()
	stop()
	writers.Wait()
	c.awaitCaughtUp()
	possible := map[int64][]int64{}
	for _, h := range histories {
		maps.Copy(possible, h.possible)
	}
	if acknowledged.Load() < 100 {
		t.Errorf("only %d writes were acknowledged", acknowledged.Load())
	}

	single := start(t, shardStores(t, 1, index.WriteOptions{}, nil)[0]).client
	for first := 0; first < len(c.nodes); first += 2 {
		versions := storedVersions(t, c.nodes[first].dir, possible)
		if other := storedVersions(t, c.nodes[first+1].dir, possible); !maps.Equal(versions, other) {
			t.Errorf("one replica has %v, and the other %v", versions, other)
		}
		for id, version := range versions {
			_, err := single.Put(t.Context(), &pb.PutRequest{Ids: numbers(id), Documents: testVectors(version, id)})
			dt.Check(t, err)
			delete(possible, id)
		}
	}
	for id, versions := range possible {
		if !slices.Contains(versions, deleted) {
			t.Errorf("document %d is lost", id)
		}
	}
	for _, n := range c.nodes {
		sameAnswer(t, n.client(), single, pb.EngineClient.Search, &pb.SearchRequest{Queries: testVectors(0, -1, -2, -3), TopK: 10_000, Exact: true})
	}
}

// storedVersions returns the version of each document in a store, and fails if that is not a possible one.
func storedVersions(t *testing.T, dir string, possible map[int64][]int64) map[int64]int64 {
	store, err := index.Open(dir)
	dt.Check(t, err)
	defer store.Close()
	versions := map[int64]int64{}
	for id, err := range store.IDs() {
		doc, getErr := store.Get(id)
		dt.Check(t, errors.Join(err, getErr))
		versions[id], err = versionOf(id, view.Bytes(doc.BOW), possible[id])
		dt.Check(t, err)
	}
	return versions
}
