package gds

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/gdsembed/gdsembed/index"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
)

func TestEveryEncodingOnEveryPath(t *testing.T) {
	for _, encoding := range encodings[1:] {
		for _, shape := range []index.Shape{{BOW: 128}, usual, {BOW: 1}, {CLS: 3, BOW: 48}, {BOW: 96}, {BOW: 130}} {
			c := newEncodedCorpus(t, encoding, shape, 120, sized(40, 150))
			t.Run(fmt.Sprint(encoding, shape), func(t *testing.T) {
				sized(eachDevice, eachSetup)(t, func(t *testing.T, options Options) {
					options.CacheBytes = sized[int64](1<<16, 1<<18) // some of the documents
					e, r := c.open(t, options), seeded(1)
					q, ids := randomQuery(r, shape, 3), append(randomIDs(r, 40, 120), 50)
					first, err := e.Rerank(t.Context(), q, ids, RerankOptions{})
					dt.Check(t, errors.Join(err, c.compareHits(first, q, ids, 0.5)))
					c.mustRead(t, e, span(0, 120))
					dt.Check(t, c.checked(ids)(e.ReadPadded(t.Context(), ids)))

					prefetch := startPrefetch(t, e, q, ids[:20])
					dt.Check(t, prefetch.Wait(t.Context()))
					if again, _, err := prefetch.Finish(t.Context(), ids); err != nil || !slices.Equal(again, first) {
						t.Errorf("prefetched and cached scores differ (%v)", err)
					}
					batch, err := e.Read(t.Context(), ids)
					dt.Check(t, err)
					hits, err := e.Score(t.Context(), q, batch, RerankOptions{})
					dt.Check(t, errors.Join(err, c.compareHits(hits, q, ids, 0.5), batch.Release()))
				})
			})
		}
	}
}

func TestTheCacheHoldsEncodedRecordsAndDoesNotTuneThem(t *testing.T) {
	c := newEncodedCorpus(t, index.Encoding1Bit, index.Shape{BOW: 128}, 10, 50)
	e := c.open(t, Options{CacheBytes: 1 << 20})
	c.mustRead(t, e, []int64{3})
	if bytes, want := e.Stats().Cache.Bytes, int64(18*c.tokens(3)); bytes < want || bytes >= want+16 {
		t.Errorf("the cache holds %d bytes for a record of %d", bytes, want)
	}
	h, docs := e.Cache(), []index.Document{c.docs[3]}
	for _, err := range []error{
		h.Replace(docs), second(h.PrefillValues(docs, PrefillOptions{})), h.ApplyGradient(nil, Gradient{}, 1), second(h.TryGradient(nil, Gradient{}, 1)),
	} {
		if !errors.Is(err, ErrInvalid) {
			t.Errorf("tuning: %v", err)
		}
	}
}

func TestEnginesFollowAConversionAndAFirstDocument(t *testing.T) {
	eachDevice(t, func(t *testing.T, options Options) {
		options.CacheBytes = 1 << 20
		for _, documents := range []int{0, 200} {
			c, q := newCorpus(t, usual, documents, 40), randomQuery(seeded(1), usual, 4)
			options.ManualRefresh = true
			writer, reader := c.open(t, options), c.open(t, options)
			c.mustRead(t, writer, span(0, int64(documents)))
			c.mustRead(t, reader, span(0, int64(documents)))
			prefetch := startPrefetch(t, reader, q, span(0, 200))
			dt.Check(t, errors.Join(prefetch.Wait(t.Context()), writer.Compact(t.Context(), index.CompactOptions{Encoding: index.Encoding2Bit, Force: true})))
			c.mustRead(t, reader, span(0, int64(documents)))

			late := randomDoc(seeded(2), usual, int64(documents), 9)
			position := index.Position{Log: "writes", Sequence: 4}
			dt.Check(t, writer.Update(t.Context(), func(w *index.Writer) error { return errors.Join(w.Put(late), w.SetPosition(position)) }))
			dt.Check(t, reader.Refresh())
			c.record(t, append(slices.Collect(maps.Values(c.docs)), late))
			ids := span(0, int64(documents)+1)
			finishLikeRerank(t, reader, prefetch, q, ids)
			for _, e := range []*Engine{writer, reader} {
				c.mustRead(t, e, ids)
				if dt.Check(t, c.rerank(t, e, q, ids)); e.Info().Store.Position != position {
					t.Errorf("%+v", e.Info().Store)
				}
			}
		}
	})
}

func TestOpenRefusesAnotherModel(t *testing.T) {
	c := storeDocs(t, tiny, nil, index.WriteOptions{Model: "colbert-ir/colbertv2.0"})
	c.open(t, Options{Model: "colbert-ir/colbertv2.0"})
	if _, err := Open(c.dir, Options{Model: "vidore/colpali"}); !errors.Is(err, index.ErrWrongModel) {
		t.Errorf("got %v", err)
	}
}
