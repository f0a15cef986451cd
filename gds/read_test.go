package gds

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/gdsembed/gdsembed/cufile"
	"github.com/gdsembed/gdsembed/device"
	"github.com/gdsembed/gdsembed/index"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/gdsembed/gdsembed/internal/view"
	"golang.org/x/sync/errgroup"
)

func TestRequestsOfEverySize(t *testing.T) {
	c := newCorpus(t, index.Shape{CLS: 16, BOW: 8}, sized(3000, 20_000), 24)
	eachSetup(t, func(t *testing.T, options Options) {
		e, r := c.open(t, options), seeded(1)
		for _, n := range []int{0, 1, 128, 129, 257, sized(3000, 100_000)} { // package fetch tests several windows in the short run too
			ids := randomIDs(r, n, len(c.docs))
			c.mustRead(t, e, ids)
			dt.Check(t, c.checked(ids)(e.ReadPadded(t.Context(), ids)))
		}
	})
}

func TestEveryShape(t *testing.T) {
	for _, s := range []struct{ cls, bow, docs, longest int }{
		{128, 32, 600, 180}, {0, 128, 40, 1030}, {96, 0, 300, 0}, {3, 7, 500, 400}, {0, 1, 200, 9}, {8192, 8192, 8, 200},
	} {
		s.docs /= sized(4, 1)
		c := newCorpus(t, index.Shape{CLS: s.cls, BOW: s.bow}, s.docs, s.longest)
		t.Run(fmt.Sprint(s), func(t *testing.T) {
			eachSetup(t, func(t *testing.T, options Options) {
				for _, options.Buffered = range []bool{false, true} {
					e, ids := c.open(t, options), append(randomIDs(seeded(2), s.docs/2, s.docs), 0, 0)
					c.mustRead(t, e, ids)
					c.mustRead(t, e, []int64{0})
					dt.Check(t, c.checked(ids)(e.ReadPadded(t.Context(), ids)))
				}
			})
		})
	}
}

func TestLargestDocument(t *testing.T) {
	shape := index.Shape{CLS: 128, BOW: 128}
	c := storeDocs(t, shape, []index.Document{randomDoc(seeded(3), shape, 0, 3), randomDoc(seeded(3), shape, 1, index.MaxTokens)}, index.WriteOptions{})
	eachSetup(t, func(t *testing.T, options Options) {
		small := c.open(t, options)
		if _, err := small.Read(t.Context(), []int64{0, 1}); !errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), "document 1") || !strings.Contains(err.Error(), "ArenaBytes") {
			t.Errorf("with a small arena: %v", err)
		}
		c.mustRead(t, small, []int64{0})
		options.ArenaBytes = index.MaxRecordBytes + 8<<10
		c.mustRead(t, c.open(t, options), []int64{1, 0, 1})
	})
}

func TestAdoptedFileBeyond4GiB(t *testing.T) {
	dir, r := t.TempDir(), seeded(4)
	c := &corpus{dir: filepath.Join(dir, "store"), shape: usual, docs: map[int64]index.Document{}}
	data, err := os.Create(filepath.Join(dir, "espn.bin"))
	dt.Check(t, err)
	var entries []map[string]int64
	for id, offset := range []int64{0, 1<<32 - 4096, 1<<32 + 4096, 5 << 30} {
		doc := randomDoc(r, usual, int64(id), 70+id)
		record := make([]byte, 8192)
		copy(record, view.Bytes(slices.Concat(doc.CLS, doc.BOW)))
		_, err := data.WriteAt(record, offset)
		dt.Check(t, err)
		c.docs[doc.ID], entries = doc, append(entries, map[string]int64{"doc_id": doc.ID, "offset_size": offset, "io_size": 8192})
	}
	offsets, err := json.Marshal(entries)
	dt.Check(t, errors.Join(err, data.Close(), os.WriteFile(filepath.Join(dir, "espn.json"), offsets, 0o600)))
	dt.Check(t, index.Adopt(t.Context(), c.dir, index.AdoptOptions{Data: data.Name(), Offsets: filepath.Join(dir, "espn.json"), Shape: usual}))
	eachSetup(t, func(t *testing.T, options Options) { c.mustRead(t, c.open(t, options), []int64{3, 1, 2, 0}) })
}

func TestReadIntoTouchesOnlyWhatItNeeds(t *testing.T) {
	c := newCorpus(t, usual, 300, 40)
	eachDevice(t, func(t *testing.T, options Options) {
		e, ids := c.open(t, options), randomIDs(seeded(5), 200, 300)
		own := dt.Open(t, options.Device) // another handle on the same device
		for _, padTo := range []int{0, 47} {
			cls, bow, lengths := c.matrices(ids, padTo)
			spare := bytes.Repeat([]byte{dt.Poison}, 100)
			m := &Matrices{CLS: dt.Poisoned(t, own, int64(len(cls))+100), BOW: dt.Poisoned(t, own, int64(len(bow))+100), PadTo: padTo}
			dt.Check(t, e.ReadInto(t.Context(), ids, m))
			dt.Equal(t, "CLS", m.CLS, append(cls, spare...))
			dt.Equal(t, "BOW", m.BOW, append(bow, spare...))
			if got, err := e.Lengths(ids); err != nil || !slices.Equal(got, lengths) || !slices.Equal(m.Lengths, lengths) {
				t.Errorf("lengths %v and %v (%v), want %v", m.Lengths, got, err, lengths)
			}
		}
	})
}

func TestReadIntoRefusesBeforeWriting(t *testing.T) {
	c := newCorpus(t, usual, 20, 40)
	eachDevice(t, func(t *testing.T, options Options) {
		e, ids := c.open(t, options), span(0, 20)
		big, other, small, freed := dt.Poisoned(t, e.dev, 1<<16), dt.Poisoned(t, e.dev, 1<<16), dt.Poisoned(t, e.dev, 64), dt.Alloc(t, e.dev, 1<<16)
		dt.Check(t, freed.Free())
		cases := map[string]*Matrices{
			"nil": nil, "small CLS": {CLS: small, BOW: big}, "no BOW": {CLS: big}, "overlap": {CLS: big, BOW: big},
			"short padding": {CLS: other, BOW: big, PadTo: 2}, "negative padding": {CLS: other, BOW: big, PadTo: -1}, "freed": {CLS: freed, BOW: big},
		}
		if e.dev.IsGPU() {
			cases["host memory"] = &Matrices{CLS: device.HostBuffer(make([]byte, 1<<16)), BOW: big}
		}
		for name, m := range cases {
			if err := e.ReadInto(t.Context(), ids, m); !errors.Is(err, ErrInvalid) {
				t.Errorf("%s: %v", name, err)
			}
		}
		for _, id := range []int64{20, -1} {
			wantDocumentError(t, e.ReadInto(t.Context(), []int64{1, id}, &Matrices{CLS: other, BOW: big}), id, ErrNotFound)
		}
		dt.Equal(t, "BOW", big, bytes.Repeat([]byte{dt.Poison}, 1<<16))
		if _, err := e.Read(t.Context(), make([]int64, MaxIDs+1)); !errors.Is(err, ErrInvalid) {
			t.Errorf("too many ids: %v", err)
		}
	})
}

func TestDamageNamesTheDocumentAndSparesTheRest(t *testing.T) {
	eachEncoding(t, func(t *testing.T, encoding index.Encoding, options Options) {
		c := newEncodedCorpus(t, encoding, usual, 400, 60)
		options.CacheBytes = 1 << 20
		e := c.open(t, options)
		path, offset := c.locate(t, 77)
		flipBit(t, path, offset+int64(c.codec.RecordBytes(c.tokens(77)))-1)
		for range 2 { // the second time, it must not have been cached
			_, err := e.Read(t.Context(), span(0, 400))
			wantDocumentError(t, err, 77, ErrCorrupt)
			wantDocumentError(t, c.rerank(t, e, randomQuery(seeded(6), usual, 3), span(70, 80)), 77, ErrCorrupt)
		}
		c.mustRead(t, e, span(78, 300))

		_, offset = c.locate(t, 399)
		dt.Check(t, errors.Join(os.Truncate(path, offset+100), e.Cache().Clear()))
		_, err := e.Read(t.Context(), []int64{1, 399})
		wantDocumentError(t, err, 399, ErrCorrupt)
		c.mustRead(t, c.open(t, options), span(0, 77))

		dt.Check(t, e.Put(t.Context(), []index.Document{c.expect(c.docs[77])}))
		dt.Check(t, os.Remove(path))
		e = c.open(t, options)
		_, err = e.Read(t.Context(), []int64{5})
		wantDocumentError(t, err, 5, ErrCorrupt)
		c.mustRead(t, e, []int64{77})
	})
}

func TestManyCallersHoldFixedResources(t *testing.T) {
	shape := index.Shape{BOW: 128}
	docs := make([]index.Document, sized(128, 512))
	for id := range docs {
		docs[id] = randomDoc(seeded(uint64(id)), shape, int64(id), 128) // 32 KiB
	}
	c := storeDocs(t, shape, docs, index.WriteOptions{})
	eachSetup(t, func(t *testing.T, options Options) {
		e := c.open(t, options)
		c.mustRead(t, e, span(0, int64(len(docs))))
		descriptors := openDescriptors(t)
		var callers errgroup.Group
		for caller := range uint64(16) {
			callers.Go(func() error {
				ids := randomIDs(seeded(caller), len(docs)/4, len(docs))
				return c.checked(ids)(e.Read(t.Context(), ids))
			})
		}
		dt.Check(t, callers.Wait())
		if now := openDescriptors(t); now > descriptors {
			t.Errorf("%d descriptors became %d", descriptors, now)
		}
	})
}

func TestNeighboursShareReads(t *testing.T) {
	docs := make([]index.Document, 64)
	for id := range docs {
		docs[id] = randomDoc(seeded(7), usual, int64(id), 60) // one block each
	}
	c := storeDocs(t, usual, docs, index.WriteOptions{})
	for _, test := range []struct {
		gap, reads, blocks int64
		ids                []int64
	}{
		{0, 1, 3, []int64{2, 0, 1, 1}}, {0, 2, 2, []int64{0, 2}}, {12 << 10, 1, 5, []int64{4, 0}}, {12 << 10, 2, 2, []int64{0, 5}},
	} {
		e := c.open(t, Options{MergeGap: &test.gap})
		if !e.Info().Direct {
			t.Skip("the temporary folder's filesystem has no direct IO")
		}
		c.mustRead(t, e, test.ids)
		if s := e.Stats(); s.Reads != test.reads || s.Bytes != 4096*test.blocks {
			t.Errorf("%+v: %d reads of %d bytes", test, s.Reads, s.Bytes)
		}
	}
}

func TestReadIntoDoesNotAllocateForEachDocument(t *testing.T) {
	c := newCorpus(t, usual, 4000, 60)
	e, ids := c.open(t, Options{}), randomIDs(seeded(8), 4000, 4000)
	m := &Matrices{CLS: dt.Alloc(t, e.dev, 1<<20), BOW: dt.Alloc(t, e.dev, 16<<20)}
	if n := testing.AllocsPerRun(20, func() { dt.Check(t, e.ReadInto(context.Background(), ids, m)) }); n > 4000/20 {
		t.Errorf("%v allocations for 4,000 documents", n)
	}
}

func TestReadsKeepTheRulesOfNvidiaFS(t *testing.T) {
	documents := sized(80, 300)
	c := newCorpus(t, index.Shape{BOW: 128}, documents, 1100)
	options := ready(t, Options{IO: "cufile"})
	enforceDMARules(t)
	for _, options.ArenaBytes = range []int64{400 << 10, 8 << 20} {
		e, err := open(c.dir, options, seams{assumeDMA: cufile.DMANvidiaFS, closeDevice: closeWithoutLeaks})
		closeLater(t, e, err)
		if info := e.Info(); info.Direct && !info.DMA {
			t.Errorf("%+v", info)
		}
		c.mustRead(t, e, span(0, int64(documents)))
		dt.Check(t, c.rerank(t, e, randomQuery(seeded(1), c.shape, 1), randomIDs(seeded(2), 20, documents)))
	}
}

func TestMemoryFollowsTheResult(t *testing.T) {
	c := newCorpus(t, index.Shape{CLS: 2}, 100, 0)
	e, ids := c.open(t, Options{CacheBytes: 1 << 10}), randomIDs(seeded(1), 1<<21, 100)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	batch, err := e.Read(t.Context(), ids)
	runtime.ReadMemStats(&after)
	dt.Check(t, c.checked(ids)(batch, err))
	const idAndLength = 12
	if each := (after.TotalAlloc - before.TotalAlloc) / uint64(len(ids)); each > 3*idAndLength {
		t.Errorf("%d bytes of heap for each id", each)
	}
}

func TestCallsByName(t *testing.T) {
	var docs []index.Document
	for id, name := range []string{"a", "b", "c"} {
		docs = append(docs, randomDoc(seeded(uint64(id)), tiny, int64(id), 2))
		docs[id].Name = name
	}
	c, q, ctx := storeDocs(t, tiny, docs, index.WriteOptions{Named: true}), randomQuery(seeded(1), tiny, 2), t.Context()
	e := c.open(t, Options{})
	dt.Check(t, c.checked([]int64{2, 0})(e.ReadNames(ctx, []string{"c", "a"})))
	want, err := e.Rerank(ctx, q, []int64{2, 0}, RerankOptions{})
	named, namedErr := e.RerankNames(ctx, q, []string{"c", "typo", "a", "c"}, RerankOptions{SkipMissing: true})
	dt.Check(t, errors.Join(err, namedErr))
	if !slices.Equal(named, []NamedHit{{docs[want[0].ID].Name, want[0]}, {docs[want[1].ID].Name, want[1]}}) {
		t.Errorf("%v, want %v", named, want)
	}
	for _, err := range []error{
		second(e.ReadNames(ctx, []string{"a", "typo"})), second(e.RerankNames(ctx, q, []string{"-1", "typo"}, RerankOptions{})),
		e.DeleteNames(ctx, []string{"a", "typo"}),
	} {
		if !errors.Is(err, ErrNotFound) || !strings.Contains(err.Error(), `"typo"`) {
			t.Errorf("a mistyped name: %v", err)
		}
	}
	wantMask(t, true, false)(e.DeleteNamesIfPresent(ctx, []string{"a", "typo"}))
	wantMask(t, false, true, false)(e.DeleteIfPresent(ctx, []int64{0, 1, 9}))
	if ids, err := e.Resolve([]string{"a", "b", "c"}); err != nil || !slices.Equal(ids, []int64{-1, -1, 2}) {
		t.Errorf("%v, %v", ids, err)
	}
}

func TestStringIDs(t *testing.T) {
	docs := []index.Document{randomDoc(seeded(9), tiny, 0, 2), randomDoc(seeded(10), tiny, 1, 3)}
	docs[0].Name, docs[1].Name = "MED-10", "007"
	c := storeDocs(t, tiny, docs, index.WriteOptions{Named: true})
	e := c.open(t, Options{CacheBytes: 1 << 16})
	ids, err := e.Resolve([]string{"007", "7", "MED-10"})
	names, namesErr := e.Names([]int64{1, 0})
	dt.Check(t, errors.Join(err, namesErr))
	if !slices.Equal(ids, []int64{1, -1, 0}) || !slices.Equal(names, []string{"007", "MED-10"}) {
		t.Fatalf("ids %v, names %v", ids, names)
	}
	c.mustRead(t, e, []int64{0, 1})
	c.docs[1] = randomDoc(seeded(11), tiny, 1, 3)
	dt.Check(t, e.Put(t.Context(), []index.Document{{Name: "007", CLS: c.docs[1].CLS, BOW: c.docs[1].BOW}}))
	c.mustRead(t, e, []int64{0, 1})
}

func TestABatchOutlivesAnEngineOnASharedDevice(t *testing.T) {
	c := newCorpus(t, tiny, 10, 5)
	eachDevice(t, func(t *testing.T, options Options) {
		dev, err := device.Open(options.Device)
		dt.Check(t, err)
		defer dev.Close()
		e := c.open(t, Options{SharedDevice: dev, CacheBytes: 1 << 20})
		batch, err := e.Read(t.Context(), []int64{3})
		dt.Check(t, errors.Join(err, e.Close(), dev.Wait()))
		got := make([]byte, batch.CLS.Size())
		dt.Check(t, errors.Join(batch.CLS.Download(got), batch.Release()))
		if !bytes.Equal(got, view.Bytes(c.docs[3].CLS)) || dev.Allocated() != 0 {
			t.Errorf("the CLS vector is %x, and %d bytes are still allocated", got, dev.Allocated())
		}
	})
}
