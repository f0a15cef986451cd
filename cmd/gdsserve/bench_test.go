package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"connectrpc.com/connect"
	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/index"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/gdsembed/gdsembed/internal/synth"
	"github.com/gdsembed/gdsembed/internal/view"
	"github.com/gdsembed/gdsembed/server/pb"
)

// Run these with -benchtime 1x. Each ratio is the median of rounds in which its two sides take turns.
// The store is synthetic, and the clients share the machine with the server.
const (
	rounds    = 5
	roundTime = 2 * time.Second
	documents = 200_000
)

func syntheticStore(b *testing.B) string {
	dir := filepath.Join(b.TempDir(), "store")
	profile, err := synth.Lookup("colberter")
	dt.Check(b, err)
	dt.Check(b, profile.Store(b.Context(), dir, 1, documents, index.WriteOptions{}, func(_, _ int64) {}))
	return dir
}

var (
	queryCLS   = slices.Repeat([]float32{0.1}, 128)
	queryToken = slices.Repeat([]float32{0.2}, 32)
	wireQuery  = &pb.Vectors{
		Cls: &pb.Matrix{Values: view.Bytes(queryCLS), Width: 128},
		Bow: &pb.Matrix{Values: view.Bytes(slices.Repeat(queryToken, 32)), Width: 32},
	}
)

func candidates() []int64 {
	ids := make([]int64, 1000)
	for i := range ids {
		ids[i] = rand.Int64N(documents)
	}
	return ids
}

func (p *process) rerank() error {
	_, err := p.client.Rerank(context.Background(), &pb.RerankRequest{Queries: wireQuery, Candidates: &pb.Ids{Numbers: candidates()}, TopK: 10})
	return err
}

// closedLoop returns the calls a second of clients that each make one after another.
func closedLoop(b *testing.B, clients int, call func() error) float64 {
	var calls atomic.Int64
	var running sync.WaitGroup
	start := time.Now()
	for range clients {
		running.Go(func() {
			for time.Since(start) < roundTime {
				if err := call(); err != nil {
					b.Error(err)
					return
				}
				calls.Add(1)
			}
		})
	}
	running.Wait()
	return float64(calls.Load()) / time.Since(start).Seconds()
}

// openLoop starts calls at a rate whatever becomes of them, and returns how many a second were served.
func openLoop(b *testing.B, rate float64, call func() error) (served float64, refusals []float64) {
	var resultsMu sync.Mutex
	var running sync.WaitGroup
	start := time.Now()
	for sent := range int(rate * roundTime.Seconds()) {
		time.Sleep(time.Duration(float64(sent)/rate*float64(time.Second)) - time.Since(start))
		running.Go(func() {
			began := time.Now()
			err := call()
			resultsMu.Lock()
			defer resultsMu.Unlock()
			switch {
			case err == nil:
				served++
			case connect.CodeOf(err) == connect.CodeResourceExhausted:
				refusals = append(refusals, 1000*time.Since(began).Seconds())
			default:
				b.Error(err)
			}
		})
	}
	running.Wait()
	return served / time.Since(start).Seconds(), refusals
}

func median(values []float64) float64 {
	if len(values) == 0 {
		return 0
	}
	return slices.Sorted(slices.Values(values))[len(values)/2]
}

func compare(b *testing.B, base, other func() float64) {
	var bases, ratios []float64
	for range rounds {
		bases = append(bases, base())
		ratios = append(ratios, other()/bases[len(bases)-1])
	}
	b.ReportMetric(median(bases), "base/s")
	b.ReportMetric(median(ratios), "ratio")
	b.ReportMetric(slices.Min(ratios), "least")
	b.ReportMetric(slices.Max(ratios), "most")
}

// mebibytes reads a size from the process's status, such as its peak resident memory.
func (p *process) mebibytes(b *testing.B, key string) (size float64) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.Process.Pid))
	dt.Check(b, err)
	_, rest, _ := strings.Cut(string(status), key+":")
	_, err = fmt.Sscan(rest, &size)
	dt.Check(b, err)
	return size / 1024
}

func BenchmarkThirtyTwoClientsAgainstTheLibrary(b *testing.B) {
	dir := syntheticStore(b)
	p := start(b, dir)
	engine, err := gds.Open(dir, gds.Options{})
	dt.Check(b, err)
	defer engine.Close()
	b.Log(engine.Info().Model, engine.Info().IO)
	local := func() error {
		_, err := engine.Rerank(b.Context(), gds.Query{CLS: queryCLS, BOW: slices.Repeat([][]float32{queryToken}, 32)}, candidates(), gds.RerankOptions{TopK: 10})
		return err
	}
	compare(b, func() float64 { return closedLoop(b, 32, local) }, func() float64 { return closedLoop(b, 32, p.rerank) })
}

func BenchmarkFiveTimesTheLoadAgainstThePeak(b *testing.B) {
	p := start(b, syntheticStore(b))
	idle := p.mebibytes(b, "VmRSS")
	var peak float64
	var refusals []float64
	compare(b, func() float64 {
		peak = closedLoop(b, 32, p.rerank)
		return peak
	}, func() (served float64) {
		served, refusals = openLoop(b, 5*peak, p.rerank)
		return served
	})
	b.ReportMetric(median(refusals), "ms/refusal")
	b.ReportMetric(p.mebibytes(b, "VmHWM")-idle, "MiB-over-idle")
}

// BenchmarkLargeBodies sends JSON that takes as much memory to decode as any can.
func BenchmarkLargeBodies(b *testing.B) {
	p := start(b, syntheticStore(b))
	idle := p.mebibytes(b, "VmRSS")
	for route, size := range map[string]int{"/search": 4 << 20, "/put": 16 << 20} {
		body := `{"cls": [` + strings.Repeat("0,", size/2-32) + "0]}"
		if route == "/put" {
			body = `{"documents": [{"id": 1, ` + body[1:] + "]}"
		}
		closedLoop(b, 64, func() error {
			response, err := http.Post(p.url+route, "application/json", strings.NewReader(body))
			if err != nil {
				return err
			}
			return response.Body.Close()
		})
	}
	b.ReportMetric(p.mebibytes(b, "VmHWM")-idle, "MiB-over-idle")
}

func BenchmarkPutsOfSixtyFourClientsAgainstOne(b *testing.B) {
	p := start(b, syntheticStore(b))
	var lastID atomic.Int64
	put := func() error {
		_, err := p.client.Put(b.Context(), &pb.PutRequest{Ids: &pb.Ids{Numbers: []int64{documents + lastID.Add(1)}}, Documents: wireQuery})
		return err
	}
	compare(b, func() float64 { return closedLoop(b, 1, put) }, func() float64 { return closedLoop(b, 64, put) })
}
