package catalog_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/store"
	"github.com/gdsembed/gdsembed/internal/store/catalog"
	st "github.com/gdsembed/gdsembed/internal/store/storetest"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
	"golang.org/x/sys/unix"
)

// The data of these benchmarks is synthetic: see storetest.SyntheticMetadata.

func pack(b *testing.B, fs vfs.FS, dir string, doc base.Document, count int, objects []base.Metadata) {
	w, err := store.Create(fs, dir, base.Shape{CLS: len(doc.CLS), BOW: doc.TokenWidth}, store.WriteOptions{})
	st.Must(b, err)
	for id := range count {
		if doc.ID = int64(id); objects != nil {
			doc.Metadata = objects[id]
		}
		st.Must(b, w.Put(doc))
	}
	st.Must(b, w.Commit(b.Context()))
}

// BenchmarkSyntheticPack writes 8 GB of tokens of width 128, or a tenth of that with -short.
func BenchmarkSyntheticPack(b *testing.B) {
	for _, tokens := range []int{32, 128} {
		b.Run(fmt.Sprint("tokens=", tokens), func(b *testing.B) { benchmarkPack(b, st.ShortOr(3_200_000, 32_000_000)/tokens, tokens) })
	}
}

func benchmarkPack(b *testing.B, count, tokens int) {
	doc := st.MakeDoc(base.Shape{BOW: 128}, 0, 0, tokens)
	doc.TokenWidth = 128
	for _, objects := range [][]base.Metadata{nil, st.SyntheticMetadata(count)} {
		b.Run(fmt.Sprint("metadata=", objects != nil), func(b *testing.B) {
			dir := filepath.Join(b.TempDir(), "store")
			for b.Loop() {
				pack(b, vfs.FS{}, dir, doc, count, objects)
				b.StopTimer()
				st.Must(b, os.RemoveAll(dir))
				b.StartTimer()
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*count), "ns/document")
		})
	}
}

// BenchmarkSyntheticStore measures each use of the metadata of 628,000 documents.
func BenchmarkSyntheticStore(b *testing.B) {
	const count = 628_000
	dir, doc := filepath.Join(b.TempDir(), "store"), st.MakeDoc(base.Shape{CLS: 8}, 0, 0, 0)
	pack(b, st.Unsynced, dir, doc, count, st.SyntheticMetadata(count))
	s, random := st.Open(b, dir), rand.New(rand.NewPCG(1, 1))
	runtime.GC()
	for _, filter := range st.SyntheticFilters {
		b.Run("filter "+filter.Name, func(b *testing.B) {
			var kept uint
			for b.Loop() {
				set, err := s.Matching(b.Context(), st.Filter(b, filter.Text))
				if st.Must(b, err); kept == 0 {
					kept = set.Count()
				}
			}
			b.ReportMetric(100*float64(kept)/count, "%kept")
			b.ReportMetric(float64(residentBytes(b, s))/count, "resident-B/document")
		})
	}
	b.Run("filter of 100000 values", func(b *testing.B) {
		values := make([]int, 100_000)
		for i := range values {
			values[i] = random.IntN(1e9)
		}
		filter := st.Filter(b, text(b, object{"time": object{"$in": values}}))
		for b.Loop() {
			_, err := s.Matching(b.Context(), filter)
			st.Must(b, err)
		}
	})
	b.Run("metadata of 10 hits", func(b *testing.B) {
		for b.Loop() {
			catalog := s.Catalog()
			for range 10 {
				_, err := catalog.Object(random.Int64N(count))
				st.Must(b, err)
			}
		}
		b.ReportMetric(float64(s.Info().MetadataBytes)/count, "disk-B/document")
	})
	b.Run("groups of 100 candidates", func(b *testing.B) {
		for b.Loop() {
			groups := s.Catalog().Groups("source")
			for range 100 {
				_, err := groups.Of(random.IntN(count))
				st.Must(b, err)
			}
		}
	})
	commit := func(b *testing.B, change func(*store.Writer) error) {
		for b.Loop() {
			w, err := store.BeginAfter(b.Context(), s, store.BeginOptions{})
			st.Must(b, err)
			st.Must(b, cmp.Or(change(w), w.Commit(b.Context())))
		}
	}
	b.Run("update one", func(b *testing.B) {
		commit(b, func(w *store.Writer) error { return w.UpdateMetadata(random.Int64N(count), `{"year":1999}`) })
	})
	b.Run("put one", func(b *testing.B) {
		commit(b, func(w *store.Writer) error { doc.ID = random.Int64N(count); return w.Put(doc) })
	})
}

// residentBytes returns the size of the metadata file's pages that the process has mapped in since the last
// call. The kernel maps in the cached neighbours of each page too, so this is more than was read.
func residentBytes(b *testing.B, s *store.Store) (bytes int) {
	file := s.Stack.Segments[0].Files.Of(catalog.MetadataComponent)
	mappings, err := os.ReadFile("/proc/self/smaps")
	st.Must(b, err)
	_, own, _ := strings.Cut(string(mappings), file.Path)
	_, size, _ := strings.Cut(own, "Rss:")
	_, err = fmt.Sscan(size, &bytes)
	st.Must(b, cmp.Or(err, unix.Madvise(file.Mapped, unix.MADV_DONTNEED)))
	return bytes << 10
}
