package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/index"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/gdsembed/gdsembed/internal/shard"
	"github.com/gdsembed/gdsembed/internal/synth"
	"github.com/gdsembed/gdsembed/internal/view"
	"github.com/gdsembed/gdsembed/server/pb"
)

// Run these with -benchtime 1x. They are one machine's: nodes, NATS servers and clients share it.
// A compiled test must run in this folder, from which it finds the settings for NATS.

// oneCore gives each node the same share of the machine, however many there are.
var oneCore = []string{"--device=cpu", "--buffered", "--workers=1"}

// searchable makes shards of about 10,000 synthetic documents each, with sketches, and queries for them.
func searchable(b *testing.B, shards int) (stores []string, queries []*pb.Vectors) {
	profile, err := synth.Lookup("colbert")
	dt.Check(b, err)
	profile.Words, profile.Topics = 2000, 100
	for number := range shards {
		dir := filepath.Join(b.TempDir(), "store")
		w, err := index.Create(dir, profile.Shape, index.WriteOptions{})
		dt.Check(b, err)
		for id := range int64(10_000 * shards) {
			if shard.Of(strconv.FormatInt(id, 10), shards) == number {
				dt.Check(b, w.Put(profile.Document(1, id, new(index.Document))))
			}
		}
		dt.Check(b, w.Commit(b.Context()))
		engine, err := gds.Open(dir, gds.Options{Device: "cpu"})
		dt.Check(b, err)
		dt.Check(b, errors.Join(engine.BuildSketch(b.Context(), gds.SketchOptions{}), engine.Close()))
		stores = append(stores, dir)
	}
	for id := range int64(50) {
		bow := profile.Document(1, 1<<30+id, new(index.Document)).BOW
		queries = append(queries, &pb.Vectors{Bow: &pb.Matrix{Values: view.Bytes(bow[:min(len(bow), 32*128)]), Width: 128, Half: true}})
	}
	return stores, queries
}

// timedSearch reads a fixed shortlist, so that each shard has the same work.
func timedSearch(b *testing.B, client pb.EngineClient, query *pb.Vectors) (ids []int64, milliseconds float64) {
	start := time.Now()
	hits, err := client.Search(b.Context(), &pb.SearchRequest{Queries: query, Shortlist: 256})
	dt.Check(b, err)
	return hits.Ids.Numbers, 1000 * time.Since(start).Seconds()
}

func recall(b *testing.B, client pb.EngineClient, queries []*pb.Vectors) (share float64) {
	for _, query := range queries {
		found, _ := timedSearch(b, client, query)
		exact, err := client.Search(b.Context(), &pb.SearchRequest{Queries: query, Exact: true})
		dt.Check(b, err)
		for _, id := range exact.Ids.Numbers {
			if slices.Contains(found, id) {
				share += 1 / float64(len(exact.Scores)*len(queries))
			}
		}
	}
	return share
}

// BenchmarkTwoShardsAgainstTheSlower has a lone server for each shard too, and asks both at once.
func BenchmarkTwoShardsAgainstTheSlower(b *testing.B) {
	stores, queries := searchable(b, 2)
	cluster := newCluster(b, 3, false).fill(stores, 1, oneCore...).nodes[0].client()
	var lone []pb.EngineClient
	for _, dir := range stores {
		lone = append(lone, start(b, append([]string{dir, "--read-only"}, oneCore...)...).client)
	}
	var slower, alone, added []float64
	for range rounds {
		for _, query := range queries {
			_, first := timedSearch(b, lone[0], query)
			_, second := timedSearch(b, lone[1], query)
			alone = append(alone, max(first, second))
			var both sync.WaitGroup
			both.Go(func() { _, first = timedSearch(b, lone[0], query) })
			both.Go(func() { _, second = timedSearch(b, lone[1], query) })
			both.Wait()
			_, whole := timedSearch(b, cluster, query)
			slower, added = append(slower, max(first, second)), append(added, whole-max(first, second))
		}
	}
	b.ReportMetric(median(alone), "ms/slower-alone")
	b.ReportMetric(median(slower), "ms/slower")
	b.ReportMetric(median(added), "ms-added")
	b.ReportMetric(recall(b, cluster, queries), "recall")
}

func BenchmarkFourShardsAgainstOne(b *testing.B) {
	if runtime.NumCPU() < 8 {
		b.Skip("each shard needs a core of its own, and so do NATS and the client")
	}
	oneStore, queries := searchable(b, 1)
	fourStores, _ := searchable(b, 4)
	one := newCluster(b, 3, false).fill(oneStore, 1, oneCore...).nodes[0].client()
	four := newCluster(b, 3, false).fill(fourStores, 1, oneCore...).nodes[0].client()
	var times, ratios []float64
	for range rounds {
		for _, query := range queries {
			_, base := timedSearch(b, one, query)
			_, grown := timedSearch(b, four, query)
			times, ratios = append(times, base), append(ratios, grown/base)
		}
	}
	b.ReportMetric(median(times), "ms/one")
	b.ReportMetric(median(ratios), "ratio")
	b.ReportMetric(recall(b, one, queries), "recall-one")
	b.ReportMetric(recall(b, four, queries), "recall-four")
}

// BenchmarkAReplicaIsKilledUnderLoad searches exactly, through a node of the other shard.
func BenchmarkAReplicaIsKilledUnderLoad(b *testing.B) {
	c := newCluster(b, 3, false).fill(shardStores(b, 2, firstIDs(10_000)), 2)
	var queries, failed atomic.Int64
	var slowest time.Duration
	var slowestMu sync.Mutex
	for round := range rounds {
		victim := c.nodes[2+round%2]
		killed := make(chan struct{})
		time.AfterFunc(roundTime/2, func() {
			victim.Load().kill()
			close(killed)
		})
		closedLoop(b, 16, func() error {
			start := time.Now()
			_, err := c.nodes[rand.N(2)].client().Search(b.Context(), &pb.SearchRequest{Queries: testVectors(0, -1), Exact: true})
			if queries.Add(1); err != nil {
				failed.Add(1)
			}
			slowestMu.Lock()
			defer slowestMu.Unlock()
			slowest = max(slowest, time.Since(start))
			return nil
		})
		<-killed
		victim.start(b)
		c.awaitCaughtUp()
	}
	b.ReportMetric(float64(queries.Load()), "queries")
	b.ReportMetric(float64(failed.Load()), "failed")
	b.ReportMetric(1000*slowest.Seconds(), "ms/slowest")
}

func BenchmarkTheLeaderIsKilled(b *testing.B) {
	c := newCluster(b, 3, false).fill(shardStores(b, 1, nil), 2)
	put := func() error {
		ctx, cancel := context.WithTimeout(b.Context(), time.Minute)
		defer cancel()
		_, err := c.nodes[0].client().Put(ctx, &pb.PutRequest{Ids: numbers(1), Documents: testVectors(0, 1)})
		return err
	}
	var pauses []float64
	for range 2 * rounds {
		dt.Check(b, put())
		number := c.leaderOf(0)
		start := time.Now()
		c.servers[number].kill()
		eventually(b, put)
		pauses = append(pauses, time.Since(start).Seconds())
		c.servers[number].start(b)
		c.awaitCaughtUp()
		eventually(b, func() error {
			for _, copy := range c.log(0).CachedInfo().Cluster.Replicas {
				if !copy.Current {
					return fmt.Errorf("%s has not caught up", copy.Name)
				}
			}
			return nil
		})
	}
	b.ReportMetric(median(pauses), "s/pause")
	b.ReportMetric(slices.Max(pauses), "s/longest")
}
