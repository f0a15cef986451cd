package gds

import (
	"errors"
	"testing"

	"github.com/gdsembed/gdsembed/index"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	"golang.org/x/sync/errgroup"
)

func sharedRuntime(t *testing.T, options Options) *Runtime {
	rt, err := newRuntime(ready(t, options), seams{closeDevice: closeWithoutLeaks})
	dt.Check(t, err)
	t.Cleanup(func() { dt.Check(t, rt.Close()) })
	return rt
}

func TestStoresOfEveryLayoutShareARuntime(t *testing.T) {
	eachDevice(t, func(t *testing.T, options Options) {
		options.CacheBytes, options.Workers = 64<<10, 2
		rt := sharedRuntime(t, options)
		var running errgroup.Group
		for i := range 24 { // twelve layouts, and two stores with the same ids in each
			c := newEncodedCorpus(t, encodings[i%3], index.Shape{CLS: 8 * (i % 4), BOW: 16}, 60+i, 9)
			e, r := c.open(t, Options{Runtime: rt}), seeded(uint64(i))
			running.Go(func() (err error) {
				for range 5 {
					ids := randomIDs(r, 20, 60)
					err = errors.Join(err, c.checked(ids)(e.Read(t.Context(), ids)), c.rerank(t, e, randomQuery(r, c.shape, 2), ids))
				}
				return err
			})
		}
		dt.Check(t, running.Wait())
	})
}

func TestAnEngineLeavesItsNeighboursCacheAlone(t *testing.T) {
	rt := sharedRuntime(t, Options{CacheBytes: 1 << 20})
	mine, theirs := newCorpus(t, tiny, 10, 3), newCorpus(t, tiny, 11, 3)
	e, neighbour := mine.open(t, Options{Runtime: rt}), theirs.open(t, Options{Runtime: rt})
	mine.mustRead(t, e, span(0, 10))
	theirs.mustRead(t, neighbour, span(0, 4))
	dt.Check(t, errors.Join(e.Delete(t.Context(), []int64{1}), second(e.Cache().Invalidate([]int64{2}))))
	if own, other := e.Stats().Cache.Documents, neighbour.Stats().Cache.Documents; own != 8 || other != 4 {
		t.Errorf("the engines have %d and %d cached documents", own, other)
	}
	if err := rt.Close(); !errors.Is(err, ErrInvalid) {
		t.Errorf("closing a runtime that is in use: %v", err)
	}
	dt.Check(t, e.Close())
	if left := e.Stats().Cache.Bytes; left != 0 {
		t.Errorf("a closed engine keeps %d bytes of the cache", left)
	}
	dt.Check(t, theirs.checked(span(0, 4))(neighbour.Cache().Lookup(t.Context(), span(0, 4))))
	theirs.mustRead(t, neighbour, span(0, 11))

	dt.Check(t, errors.Join(neighbour.Close(), rt.Close()))
	if _, err := Open(mine.dir, Options{Runtime: rt}); !errors.Is(err, ErrClosed) {
		t.Errorf("opening an engine on a closed runtime: %v", err)
	}
}

func TestWritesMakeWayForTheReadsOfANeighbour(t *testing.T) {
	rt, c := sharedRuntime(t, Options{}), newCorpus(t, tiny, 10, 3)
	writer, reader := newCorpus(t, tiny, 10, 3).open(t, Options{Runtime: rt}), c.open(t, Options{Runtime: rt})
	if writer.files().HasReaders() {
		t.Error("writes make way before anything has been read")
	}
	c.mustRead(t, reader, span(0, 4))
	if !writer.files().HasReaders() {
		t.Error("writes do not make way after a read")
	}
}

func TestAnEnginesOwnCacheIsApartFromTheRuntimes(t *testing.T) {
	rt, c := sharedRuntime(t, Options{CacheBytes: 1 << 20}), newCorpus(t, tiny, 10, 3)
	own, sharing := c.open(t, Options{Runtime: rt, OwnCache: true, CacheBytes: 64 << 10}), c.open(t, Options{Runtime: rt})
	c.mustRead(t, sharing, span(0, 4))
	before := own.Stats().Cache.Capacity
	dt.Check(t, own.Cache().Resize(128<<10))
	if theirs := sharing.Stats().Cache; before != 64<<10 || theirs.Capacity != 1<<20 || theirs.Documents != 4 {
		t.Errorf("the engine's own cache had %d bytes, and the shared one is %+v", before, theirs)
	}
}

func TestEnginesShareTheMemoryForResiduals(t *testing.T) {
	c := storeDocs(t, textual, wordy(textual, 1, 0, 2000), index.WriteOptions{})
	rt := sharedRuntime(t, Options{Device: "cpu"})
	rt.seams.memoryLimit = 2 * sketched(t, c, Options{}).Info().Store.Sketch.Bytes // room for one
	first, later := c.open(t, Options{Runtime: rt}), c.open(t, Options{Runtime: rt})
	usesResiduals := func(e *Engine) bool {
		mustSearch(t, e, unseen(textual, 1, 1)[0], SearchOptions{})
		return e.Info().Search.Residuals
	}
	if !usesResiduals(first) || usesResiduals(later) || !usesResiduals(first) {
		t.Errorf("the first engine alone should use its residuals: %+v, %+v", first.Info().Search, later.Info().Search)
	}
	if dt.Check(t, first.Close()); !usesResiduals(later) {
		t.Errorf("after the first engine has closed: %+v", later.Info().Search)
	}
}
