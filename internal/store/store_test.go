package store_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/store"
	"github.com/gdsembed/gdsembed/internal/store/rewrite"
	"github.com/gdsembed/gdsembed/internal/store/segment"
	st "github.com/gdsembed/gdsembed/internal/store/storetest"
)

func TestRoundTrip(t *testing.T) {
	st.SpillEarly(t)
	for _, shape := range []base.Shape{{CLS: 128, BOW: 32}, {CLS: 1, BOW: 0}, {CLS: 0, BOW: 1}, {CLS: 3, BOW: 7}, {CLS: 0, BOW: 128}, {CLS: base.MaxWidth, BOW: 300}} {
		for _, order := range []rewrite.Order{rewrite.OrderGiven, rewrite.OrderCluster} {
			t.Run(fmt.Sprint(shape, order), func(t *testing.T) {
				random := rand.New(rand.NewPCG(1, 2))
				var docs []base.Document
				for _, id := range random.Perm(200) {
					docs = append(docs, st.MakeDoc(shape, int64(id), 0, id%90))
				}
				s := st.Open(t, st.NewStore(t, shape, store.WriteOptions{Order: order}, docs))
				st.Must(t, st.Contents{}.With(docs).Compare(t, s))
				for _, doc := range docs {
					at := st.Locate(t, s, doc.ID)
					size := shape.RecordBytes(int(at.Tokens))
					if at.Offset%segment.RecordAlign != 0 || segment.RoundUp(int(at.Offset%segment.BlockBytes)+size, segment.BlockBytes) != segment.RoundUp(size, segment.BlockBytes) {
						t.Fatalf("%d bytes at %d touch too many blocks", size, at.Offset)
					}
				}
				if s.Segments()[0].Bytes%segment.BlockBytes != 0 {
					t.Fatal(s.Segments())
				}
			})
		}
	}
}

func TestLargestDocuments(t *testing.T) {
	t.Parallel()
	for shape, tokens := range map[base.Shape]int{{BOW: base.MaxWidth}: 1024, {CLS: 1, BOW: 1}: base.MaxTokens} {
		docs := []base.Document{st.MakeDoc(shape, 0, 0, 1), st.MakeDoc(shape, math.MaxInt64, 0, tokens), st.MakeDoc(shape, 2, 0, 0)}
		st.Must(t, st.Contents{}.With(docs).In(t, st.NewStore(t, shape, store.WriteOptions{}, docs)))
	}
}

func TestEmptyStore(t *testing.T) {
	dir := st.NewStore(t, st.Shape, store.WriteOptions{Order: rewrite.OrderCluster}, nil)
	st.Must(t, st.Contents{}.In(t, dir))
	st.Must(t, rewrite.Compact(t.Context(), st.Unsynced, dir, rewrite.CompactOptions{Order: rewrite.OrderCluster}))
	st.Update(t, dir, nil)
	st.WantTidy(t, dir)
	if info := st.Open(t, dir).Info(); info.Generation != 1 {
		t.Fatalf("doing nothing gave %+v", info)
	}
}

func TestReadOnlyFolder(t *testing.T) {
	docs := st.MakeDocs(5, 1, 0)
	dir := st.NewStore(t, st.Shape, store.WriteOptions{}, docs)
	for _, name := range st.List(t, dir) {
		st.Must(t, os.Chmod(filepath.Join(dir, name), 0o444))
	}
	st.Must(t, os.Chmod(dir, 0o555))
	defer func() { st.Must(t, os.Chmod(dir, 0o755)) }()
	st.Must(t, st.Contents{}.With(docs).In(t, dir))
	st.WantTidy(t, dir)
}

// A reader that opens while files come and go sees whole commits: every document of one version.
func TestOpenDuringCompaction(t *testing.T) {
	t.Parallel()
	dir := st.NewStore(t, st.Shape, store.WriteOptions{}, st.MakeDocs(10, 1, 0))
	done := make(chan struct{})
	var reader sync.WaitGroup
	defer reader.Wait()
	defer close(done)
	reader.Go(func() {
		for {
			s, err := store.Open(dir)
			if err == nil {
				err = st.Contents{}.With(st.MakeDocs(10, 1, s.Info().Generation/2)).Compare(t, s)
				s.Close()
			}
			if err != nil {
				t.Error(err)
				return
			}
			select {
			case <-done:
				return
			default:
			}
		}
	})
	for version := range uint64(80) {
		st.Update(t, dir, st.MakeDocs(10, 1, version+1))
		st.Must(t, rewrite.Compact(t.Context(), st.Unsynced, dir, rewrite.CompactOptions{}))
	}
}
