package fetch

import (
	"errors"
	"log/slog"
	"path/filepath"
	"testing"
	"time"

	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/gds/internal/cache"
	"github.com/gdsembed/gdsembed/gds/internal/scheduler"
	"github.com/gdsembed/gdsembed/gds/internal/snapshot"
	"github.com/gdsembed/gdsembed/gds/internal/transport"
	"github.com/gdsembed/gdsembed/gds/internal/workers"
	"github.com/gdsembed/gdsembed/index"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/gdsembed/gdsembed/internal/score"
	"github.com/x448/float16"
)

// The tests' documents and queries follow from their numbers. They hold small integers, so scores are exact.
const width = 8

var shape = index.Shape{CLS: width, BOW: width}

func vectors(seed int64, rows int) []float16.Float16 {
	values := make([]float16.Float16, rows*width)
	for i := range values {
		values[i] = float16.Fromfloat32(float32(uint64(seed*64+int64(i))*0x9e3779b97f4a7c15>>58) - 32)
	}
	return values
}

func tokensOf(id int64) int { return int(id % 4) }

func document(id int64) index.Document {
	return index.Document{ID: id, CLS: vectors(id, 1), BOW: vectors(id+1<<20, tokensOf(id))}
}

// makeQueries returns queries of one token each.
func makeQueries(count int) []score.Query {
	queries := make([]score.Query, count)
	for i := range queries {
		queries[i].Tokens = vectors(int64(i)+2<<20, 1)
		for _, value := range vectors(int64(i)+3<<20, 1) {
			queries[i].CLS = append(queries[i].CLS, value.Float32())
		}
	}
	return queries
}

// plainScore is the score at a CLS weight of a half.
func plainScore(q score.Query, id int64) (sum float32) {
	doc := document(id)
	var best float32
	for token := range tokensOf(id) {
		var similarity float32
		for i, value := range q.Tokens {
			similarity += value.Float32() * doc.BOW[token*width+i].Float32()
		}
		if token == 0 || similarity > best {
			best = similarity
		}
	}
	for i, value := range q.CLS {
		sum += value * doc.CLS[i].Float32()
	}
	return (sum + best) / 2
}

// makeStore stores the documents from 0 up to count, and returns the store's folder.
func makeStore(t *testing.T, count int) string {
	dir := filepath.Join(t.TempDir(), "store")
	w, err := index.Create(dir, shape, index.WriteOptions{})
	dt.Check(t, err)
	for id := range int64(count) {
		dt.Check(t, w.Put(document(id)))
	}
	dt.Check(t, w.Commit(t.Context()))
	return dir
}

// eachDevice runs test with a request on the store in dir, which has a cache of cacheBytes.
func eachDevice(t *testing.T, dir string, cacheBytes int64, test func(t *testing.T, r *Request)) {
	dt.Each(t, func(t *testing.T, dev *device.Device) {
		log, pool := slog.New(slog.DiscardHandler), dev.NewPool(1<<20)
		store, err := index.Open(dir)
		dt.Check(t, err)
		disk, err := transport.Open(transport.Config{Name: transport.Pread, Device: dev, ArenaBytes: 1 << 20, Buffered: true, Depth: 256})
		dt.Check(t, err)
		reads, err := scheduler.New(scheduler.Config{
			NewQueue: disk.NewQueue, ArenaBytes: disk.Arena.Size(), Alignment: disk.Alignment, MaxRead: disk.MaxRead,
			Lanes: 1, Depth: 256, DepthEach: 256, Gap: 1 << 10, Timeout: time.Hour, Log: log,
		})
		dt.Check(t, err)
		snapshots, err := snapshot.NewTracker(dir, store, disk, log, nil)
		dt.Check(t, err)
		spaces := []*Workspace{NewWorkspace(dev), NewWorkspace(dev)}
		pieces, err := workers.Start(spaces, workers.Config{Serial: dev.IsGPU()})
		dt.Check(t, err)
		memory := cache.NewPool(dev, pool, log)
		dt.Check(t, memory.Resize(cacheBytes))
		r := &Request{
			Pipeline: &Pipeline{Device: dev, Pool: pool, Arena: disk.Arena, Scheduler: reads, Workers: pieces, Verify: true},
			Ctx:      t.Context(), Snapshot: snapshots.Peek(), Cache: memory.NewCache().View(0),
		}
		defer func() {
			r.Cache.Close()
			reads.Stop()
			reads.Drain()
			snapshots.Close(time.Minute)
			pieces.Close()
			dt.Check(t, errors.Join(spaces[0].Close(), spaces[1].Close(), memory.Resize(0), pool.Close(), disk.Close()))
		}()
		test(t, r)
	})
}
