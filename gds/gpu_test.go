//go:build cuda

package gds

import (
	"bytes"
	"errors"
	"testing"

	"github.com/gdsembed/gdsembed/index"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"github.com/gdsembed/gdsembed/parse"
	"golang.org/x/sync/errgroup"
)

// provideCuFile has nothing to do: this build tests the real library.
func provideCuFile(testing.TB) {}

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
