//go:build cuda

package gds

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/index"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/gdsembed/gdsembed/parse"
	"golang.org/x/sync/errgroup"
	"gorgonia.org/cu"
)

// provideCuFile has nothing to do: this build tests the real library.
func provideCuFile(testing.TB) {}

// enforceDMARules has nothing to do either: where there is an nvidia-fs, it enforces them.
func enforceDMARules(testing.TB) {}

// spinPTX waits until the word that it is given is not zero.
const spinPTX = `.version 6.3
.target sm_75
.address_size 64
.visible .entry spin(.param .u64 flag) {
	.reg .u64 %address; .reg .u32 %value; .reg .pred %zero;
	ld.param.u64 %address, [flag];
again:
	ld.volatile.global.u32 %value, [%address];
	setp.eq.u32 %zero, %value, 0;
	@%zero bra again;
	ret;
}`

// PyTorch queues its work on the legacy stream. Here that work ends only after the calls have.
func TestCallsDoNotWaitForTheLegacyStream(t *testing.T) {
	c, q := newCorpus(t, usual, 300, 40), randomQuery(seeded(1), usual, 8)
	e := c.open(t, Options{CacheBytes: 1 << 20})
	use := func() error {
		return errors.Join(c.rerank(t, e, q, span(0, 300)), c.checked(span(0, 300))(e.Read(t.Context(), span(0, 300))))
	}
	dt.Check(t, errors.Join(use(), e.Cache().Clear())) // fills the pool
	flag, err := e.dev.AllocPinned(4)
	dt.Check(t, err)

	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	primary, err := cu.Device(0).RetainPrimaryCtx()
	dt.Check(t, errors.Join(err, cu.PushCurrentCtx(primary)))
	defer func() { dt.Check(t, errors.Join(second(cu.PopCurrentCtx()), cu.Device(0).ReleasePrimaryCtx())) }()
	module, err := cu.LoadData(spinPTX)
	dt.Check(t, err)
	spin, err := module.Function("spin")
	address := uint64(flag.Ptr())
	dt.Check(t, errors.Join(err, spin.Launch(1, 1, 1, 1, 1, 1, 0, cu.Stream{}, []unsafe.Pointer{unsafe.Pointer(&address)})))
	release := func() { flag.Bytes()[0] = 1 }
	rescue := time.AfterFunc(20*time.Second, release)
	err = use()
	if !rescue.Stop() {
		t.Error("the calls waited for the legacy stream")
	}
	release()
	dt.Check(t, errors.Join(err, cu.Synchronize(), module.Unload()))
}

func TestCUDAStartsAtTheFirstOpen(t *testing.T) {
	const variable = "GDSEMBED_TEST_HIDE_GPUS"
	if os.Getenv(variable) != "" {
		t.Setenv("CUDA_VISIBLE_DEVICES", "") // which a CUDA that had started would ignore
		if _, err := device.Open("cuda:0"); !errors.Is(err, device.ErrNoGPU) {
			t.Fatalf("with no visible GPU: %v", err)
		}
		return
	}
	child := exec.Command("/proc/self/exe", "-test.run", t.Name())
	child.Env = append(os.Environ(), variable+"=1")
	if out, err := child.CombinedOutput(); err != nil {
		t.Errorf("%v: %s", err, out)
	}
}

// Run this with GDSEMBED_CUFILE_POOLS=default too.
func TestCuFileNeverHangs(t *testing.T) {
	const documents = 16_384
	shape := index.Shape{BOW: 128}
	docs, values := make([]index.Document, documents), dt.RandomHalves(seeded(1), documents+128*128)
	for id := range docs {
		docs[id] = index.Document{ID: int64(id), BOW: values[id:][:128*128]} // 32 KiB
	}
	c := storeDocs(t, shape, docs, index.WriteOptions{})
	options := Options{IO: "cufile", ArenaBytes: 64 << 20}
	engines := []*Engine{c.open(t, options), c.open(t, options)}
	var callers errgroup.Group
	for caller := range 16 {
		callers.Go(func() error {
			ids := randomIDs(seeded(uint64(caller)), 4096, documents)
			return c.checked(ids)(engines[caller%2].Read(t.Context(), ids))
		})
	}
	dt.Check(t, callers.Wait())
}

func TestAFaultAtEveryCallOfASearchInTurn(t *testing.T) {
	shape := index.Shape{CLS: 16, BOW: 16}
	c, q := storeDocs(t, shape, wordy(shape, 1, 0, 200), index.WriteOptions{}), unseen(shape, 1, 1)[0]
	how := SearchOptions{TopK: 3, Shortlist: 50}
	want := mustSearch(t, sketched(t, c, Options{}), q, how)
	for _, injected := range []error{device.ErrFailed, device.ErrOutOfMemory} {
		for turn := int64(1); ; turn++ {
			var callsLeft atomic.Int64
			e, err := open(c.dir, ready(t, Options{Workers: 1}), withFaults(func(string) error {
				if callsLeft.Add(-1) == 0 {
					return injected
				}
				return nil
			}))
			dt.Check(t, err)
			callsLeft.Store(turn)
			hits, err := e.Search(t.Context(), q, how)
			reached := callsLeft.Swap(0) <= 0
			if again := mustSearch(t, e, q, how); !errors.Is(err, injected) && !slices.Equal(hits, want) || !slices.Equal(again, want) {
				t.Fatalf("%v at call %d gave %v and %v, and then %v", injected, turn, hits, err, again)
			}
			dt.Check(t, e.Close())
			if !reached {
				break
			}
		}
	}
}

func TestAFaultInABuildLeavesNothingBehind(t *testing.T) {
	shape := index.Shape{BOW: 16}
	c := storeDocs(t, shape, wordy(shape, 1, 0, 200), index.WriteOptions{})
	var callsLeft atomic.Int64
	e, err := open(c.dir, ready(t, Options{}), withFaults(func(string) error {
		if callsLeft.Add(-1) == 0 {
			return device.ErrFailed
		}
		return nil
	}))
	closeLater(t, e, err)
	for turn := range int64(20) { // every call of the first pass, and some of the second
		callsLeft.Store(turn + 1)
		if err := e.BuildSketch(t.Context(), SketchOptions{}); !errors.Is(err, device.ErrFailed) || e.Info().Store.Sketch.Centroids > 0 {
			t.Fatalf("a fault at call %d gave %v", turn, err)
		}
	}
	dt.Check(t, e.BuildSketch(t.Context(), SketchOptions{}))
}

func TestMatrixOfMoreThan2To31Elements(t *testing.T) {
	shape, r := index.Shape{BOW: 128}, seeded(2)
	c := storeDocs(t, shape, []index.Document{randomDoc(r, shape, 0, 60_000), randomDoc(r, shape, 1, 59_999), randomDoc(r, shape, 2, 5)}, index.WriteOptions{})
	e, ids := c.open(t, Options{ArenaBytes: 64 << 20, CacheBytes: 64 << 20}), make([]int64, 300)
	ids[298], ids[299] = 2, 1
	c.mustRead(t, e, span(0, 3))
	padded, err := e.ReadPadded(t.Context(), ids)
	dt.Check(t, err)
	if padded.BOW.Size()/2 <= 1<<31 {
		t.Fatalf("only %d bytes", padded.BOW.Size())
	}
	q := randomQuery(r, shape, 2)
	hits, err := e.Score(t.Context(), q, padded, RerankOptions{})
	dt.Check(t, errors.Join(err, c.compareHits(hits, q, ids, 0)))

	reshaper, err := parse.NewReshaper(e.dev)
	dt.Check(t, err)
	const rows = 298*60_000 + 5 + 59_999
	packed := parse.Tensor{Data: dt.Alloc(t, e.dev, rows*256), ElemSize: 2, Shape: []int64{rows, 128}}
	dt.Check(t, reshaper.Pack(packed, parse.Tensor{Data: padded.BOW, ElemSize: 2, Shape: []int64{300, 60_000, 128}}, padded.Lengths))
	for padTo, matrix := range map[int]parse.Tensor{0: packed, 60_000: {Data: padded.BOW}} {
		_, want, _ := c.matrices(ids[297:], padTo)
		tail, err := matrix.Data.Slice(matrix.Data.Size()-int64(len(want)), int64(len(want)))
		if err != nil || !bytes.Equal(dt.Download(t, tail), want) {
			t.Errorf("the end of the matrix padded to %d is wrong (%v)", padTo, err)
		}
	}
}
