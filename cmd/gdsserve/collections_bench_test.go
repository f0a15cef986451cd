package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"runtime/pprof"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/index"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/gdsembed/gdsembed/internal/synth"
	"github.com/gdsembed/gdsembed/internal/view"
	"github.com/gdsembed/gdsembed/server"
	"github.com/gdsembed/gdsembed/server/pb"
)

// Run these with -benchtime 1x.
const collections = 1000

// fleet is a root whose collections "0", "1" and so on are hard links to one sketched store of 1,000 ColBERT-shaped
// documents. Copies would take 20 GB.
type fleet struct {
	dir       string
	profile   synth.Profile
	query     *pb.Vectors
	web       *http.Client
	centroids int
}

func newFleet(b *testing.B) *fleet {
	profile, err := synth.Lookup("colbert")
	profile.Words = 1000
	f := &fleet{dir: b.TempDir(), profile: profile, web: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 64}}}
	first := filepath.Join(f.dir, "0")
	dt.Check(b, errors.Join(err, profile.Store(b.Context(), first, 1, 1000, index.WriteOptions{}, func(_, _ int64) {})))
	engine, err := gds.Open(first, gds.Options{})
	dt.Check(b, err)
	dt.Check(b, errors.Join(engine.BuildSketch(b.Context(), gds.SketchOptions{}), engine.Close()))
	f.centroids = engine.Info().Store.Sketch.Centroids
	files, err := os.ReadDir(first)
	for i := 1; i < collections; i++ {
		dir := filepath.Join(f.dir, strconv.Itoa(i))
		err = errors.Join(err, os.Mkdir(dir, 0o777))
		for _, file := range files {
			err = errors.Join(err, os.Link(filepath.Join(first, file.Name()), filepath.Join(dir, file.Name())))
		}
	}
	dt.Check(b, err)
	f.query = f.documents(5000, 1).Documents
	f.query.Bow.Values, f.query.Lengths = f.query.Bow.Values[:min(len(f.query.Bow.Values), 32*128*2)], nil
	return f
}

func (f *fleet) documents(from, count int64) *pb.PutRequest {
	put := &pb.PutRequest{Ids: new(pb.Ids), Documents: zeros(0, 128)}
	for id := from; id < from+count; id++ {
		bow := f.profile.Document(1, id, new(index.Document)).BOW
		put.Ids.Numbers, put.Documents.Lengths = append(put.Ids.Numbers, id), append(put.Documents.Lengths, int32(len(bow)/128))
		put.Documents.Bow.Values = append(put.Documents.Bow.Values, view.Bytes(bow)...)
	}
	return put
}

func (f *fleet) search(url string) error {
	_, err := pb.NewClient(f.web, url).Search(context.Background(), &pb.SearchRequest{Queries: f.query})
	return err
}

// milliseconds times one search.
func (f *fleet) milliseconds(b *testing.B, url string) float64 {
	began := time.Now()
	dt.Check(b, f.search(url))
	return 1000 * time.Since(began).Seconds()
}

func collectionAt(url string, number int) string { return fmt.Sprint(url, "/collections/", number) }

func p99(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)*99/100] }

func BenchmarkCollectionsAtRandomWithFewDescriptors(b *testing.B) {
	f := newFleet(b)
	b.Setenv("DESCRIPTOR_LIMIT", "1024")
	p := start(b, "--root", f.dir)
	var rates []float64
	for range rounds { // any failure fails the benchmark
		rates = append(rates, closedLoop(b, 32, func() error { return f.search(collectionAt(p.url, rand.IntN(collections))) }))
	}
	open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", p.Process.Pid))
	dt.Check(b, err)
	b.ReportMetric(median(rates), "searches/s")
	b.ReportMetric(float64(len(open)), "descriptors")
}

// The store's mapped files are not counted: they are page cache.
func BenchmarkCollectionsMemoryAndThreads(b *testing.B) {
	f := newFleet(b)
	s, err := server.OpenRoot(f.dir, server.Options{})
	dt.Check(b, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	dt.Check(b, err)
	ctx, stop := context.WithCancel(b.Context())
	served := make(chan error)
	go func() { served <- s.Serve(ctx, listener) }()
	useAfter := func(from, to int) (bytes, threads, descriptors float64) {
		for i := from; i < to; i++ {
			dt.Check(b, f.search(collectionAt("http://"+listener.Addr().String(), i)))
		}
		var memory runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&memory)
		open, err := os.ReadDir("/proc/self/fd")
		dt.Check(b, err)
		return float64(memory.HeapAlloc + memory.StackInuse), float64(pprof.Lookup("threadcreate").Count()), float64(len(open))
	}
	const first, more = 20, 100 // all of these stay open under a limit of 1,024 descriptors
	bytes, threads, descriptors := useAfter(0, first)
	laterBytes, laterThreads, laterDescriptors := useAfter(first, first+more)
	centroidBytes := float64(f.centroids * (128 + 12)) // a byte for each dimension, and a kernels.Term
	b.ReportMetric(centroidBytes/1024, "KiB-of-centroids")
	b.ReportMetric(((laterBytes-bytes)/more-centroidBytes)/1024, "KiB-beside-them")
	b.ReportMetric((laterThreads-threads)/more, "threads/collection")
	b.ReportMetric((laterDescriptors-descriptors)/more, "descriptors/collection")
	stop()
	dt.Check(b, errors.Join(<-served, s.Close()))
}

func BenchmarkCollectionsFirstAndLaterSearches(b *testing.B) {
	f := newFleet(b)
	p, single := start(b, "--root", f.dir), start(b, filepath.Join(f.dir, "0"))
	var first []float64
	for _, open := range []int{100, collections} {
		for len(first) < open {
			first = append(first, f.milliseconds(b, collectionAt(p.url, len(first))))
		}
		var later, alone []float64
		for range 1000 {
			later, alone = append(later, f.milliseconds(b, collectionAt(p.url, open-1))), append(alone, f.milliseconds(b, single.url))
		}
		b.ReportMetric(median(later)/median(alone), fmt.Sprintf("one-of-%d/alone", open))
	}
	b.ReportMetric(median(first), "ms/first")
	b.ReportMetric(p99(first), "ms/first-p99")
}

func BenchmarkCollectionsSearchBesideABulkLoad(b *testing.B) {
	f := newFleet(b)
	p, put := start(b, "--root", f.dir), f.documents(0, 500)
	manager, bulk := pb.NewCollectionsClient(f.web, p.url), pb.NewClient(f.web, p.url+"/collections/bulk")
	searchForARound := func() (times []float64) {
		for began := time.Now(); time.Since(began) < 2*roundTime; {
			times = append(times, f.milliseconds(b, collectionAt(p.url, 0)))
		}
		return times
	}
	var alone, beside []float64
	loaded := 0
	for range rounds {
		alone = append(alone, searchForARound()...)
		_, err := manager.CreateCollection(b.Context(), &pb.CreateCollectionRequest{Name: "bulk"})
		dt.Check(b, err)
		loading, stop := context.WithCancel(b.Context())
		failure := make(chan error)
		go func() {
			for ; err == nil && loading.Err() == nil; loaded += len(put.Ids.Numbers) {
				for i := range put.Ids.Numbers {
					put.Ids.Numbers[i] = int64(loaded + i)
				}
				_, err = bulk.Put(b.Context(), put)
			}
			failure <- err
		}()
		beside = append(beside, searchForARound()...)
		stop()
		dt.Check(b, <-failure)
		_, err = manager.DeleteCollection(b.Context(), &pb.DeleteCollectionRequest{Name: "bulk"})
		dt.Check(b, err)
	}
	b.ReportMetric(p99(alone), "ms/alone-p99")
	b.ReportMetric(p99(beside)/p99(alone), "beside/alone-p99")
	b.ReportMetric(median(beside)/median(alone), "beside/alone-p50")
	b.ReportMetric(float64(loaded)/(2*rounds*roundTime.Seconds()), "documents/s")
}
