package server

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/gds"
	"github.com/gdsembed/gdsembed/index"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/gdsembed/gdsembed/internal/fault"
	"github.com/gdsembed/gdsembed/server/internal/failure"
)

func TestItFollowsCommitsAndSwapsWithNoFailedRequest(t *testing.T) {
	r := newRig(t, Options{})
	other, err := gds.Open(r.dir, gds.Options{})
	dt.Check(t, err)
	dt.Check(t, errors.Join(other.DeleteNames(t.Context(), []string{"d9"}), other.Close()))
	r.await("POST /search", topQuery, 200, "d8")

	var clients sync.WaitGroup
	var finished atomic.Bool
	for route, body := range map[string]string{"POST /search": topQuery, "POST /put": putBody("w", 0), "GET /readyz": ""} {
		clients.Go(func() {
			for !finished.Load() && !t.Failed() {
				r.expect(route, body, 200, "")
			}
		})
	}
	for mark := 2; mark <= 4; mark++ {
		next := r.dir + ".next"
		makeStore(t, next, 10, float32(mark))
		dt.Check(t, os.Rename(r.dir, fmt.Sprint(r.dir, ".old", mark)))
		if mark == 3 { // the path stays empty for a while
			r.await("GET /metrics", "", 200, "gdsembed_refresh_failures_total 1\n")
		}
		dt.Check(t, os.Rename(next, r.dir))
		r.await("POST /search", `{"bow": [[0, 1]], "top_k": 1}`, 200, fmt.Sprintf(`"score":%d`, mark))
	}
	finished.Store(true)
	clients.Wait()
}

func TestAnUnreadableStoreIsNotReadyButLive(t *testing.T) {
	for name, damage := range map[string]func(whole []byte) []byte{
		"cut short": func([]byte) []byte { return nil },
		"zeroed":    func(whole []byte) []byte { return make([]byte, len(whole)) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, Options{Engine: gds.Options{CacheBytes: 1 << 20}})
			r.expect("POST /rerank", `{"bow": [[1, 0]], "candidates": ["d0"]}`, 200, "d0")
			data := filepath.Join(r.dir, "000001.data")
			whole, err := os.ReadFile(data)
			dt.Check(t, errors.Join(err, os.WriteFile(data, damage(whole), 0o666)))
			r.await("GET /healthz", "", 503, "000001.data")
			r.expect("GET /readyz", "", 503, "")
			r.expect("POST /grpc.health.v1.Health/Check", "{}", 200, "NOT_SERVING")
			r.expect("GET /livez", "", 200, "")
			r.expect("POST /search", topQuery, 500, "damaged")
			dt.Check(t, os.WriteFile(data, whole, 0o666))
			r.await("GET /healthz", "", 200, `{"documents":10}`)
		})
	}
}

func TestOneDamagedDocumentLeavesItReady(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "store")
	makeStore(t, dir, 20, 1)
	data := filepath.Join(dir, "000001.data")
	whole, err := os.ReadFile(data)
	dt.Check(t, err)
	whole[0] ^= 1
	dt.Check(t, os.WriteFile(data, whole, 0o666))
	r := serveStore(t, dir, Options{})
	r.expect("POST /rerank", `{"bow": [[1, 0]], "candidates": ["d0"]}`, 500, "checksum")
	r.expect("GET /readyz", "", 200, "")
}

func TestAFailedDeviceIsNotLive(t *testing.T) {
	dev, err := device.Open("auto")
	dt.Check(t, err)
	t.Cleanup(func() { dev.Close() })
	var broken atomic.Bool
	fault.Attach(dev, func(string) error {
		if broken.Load() {
			return errors.New("an illegal memory access was encountered")
		}
		return nil
	})
	r := newRig(t, Options{Engine: gds.Options{SharedDevice: dev}})
	r.expect("GET /livez", "", 200, "")
	broken.Store(true)
	defer broken.Store(false)
	r.await("GET /livez", "", 503, "illegal memory access")
	r.expect("GET /readyz", "", 503, "")
	r.expect("POST /grpc.health.v1.Health/Check", `{"service": "liveness"}`, 200, "NOT_SERVING")
}

func TestItCompactsByItself(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "store")
	makeStore(t, dir, 1000, 1)
	r := serveStore(t, dir, Options{})
	var names []string
	for i := range 200 {
		names = append(names, fmt.Sprintf(`"d%d"`, i))
	}
	r.expect("POST /delete", `{"ids": [`+strings.Join(names, ",")+`]}`, 200, "")
	r.await("GET /metrics", "", 200, `gdsembed_compactions_total{result="done"} 1`)
	store, err := index.Open(dir)
	dt.Check(t, err)
	defer store.Close()
	if segments := store.Segments(); len(segments) != 1 || segments[0].Entries != 800 {
		t.Errorf("the segments are %+v", segments)
	}
}

func TestOnAFullDiskDeletesWorkBesideRefusedPuts(t *testing.T) {
	r := newRig(t, Options{})
	adds := false
	r.store.commits.update = func(e *gds.Engine, ctx context.Context, changes func(*index.Writer) error) error {
		return e.Update(ctx, func(w *index.Writer) error {
			adds = false
			if err := changes(w); err != nil || !adds {
				return err
			}
			return index.ErrDiskFull // as when the commit writes what was put
		})
	}
	e := r.store.use()
	defer e.done()
	var group []*write
	for _, apply := range []change{
		func(*index.Writer) error { adds = true; return nil },
		func(w *index.Writer) error { return w.DeleteName("d9") },
		func(*index.Writer) error { return index.ErrDiskFull },
	} {
		group = append(group, &write{ctx: t.Context(), engine: e, apply: apply, result: make(chan error, 1)})
	}
	r.store.commits.commitGroup(t.Context(), slices.Clone(group))
	for i, want := range []int{507, 200, 507} {
		if err := <-group[i].result; failure.OutcomeOf(err).Status != want {
			t.Errorf("write %d: %v", i, err)
		}
	}
	r.expect("POST /search", topQuery, 200, "d8")
	r.expect("GET /info", "", 200, `"disk":{"free_bytes":`)
	r.expect("GET /metrics", "", 200, "gdsembed_disk_full 0")
}
