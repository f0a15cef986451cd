package gds

import (
	"path/filepath"
	"testing"

	"github.com/gdsembed/gdsembed/index"
	dt "github.com/gdsembed/gdsembed/internal/devicetest"
	st "github.com/gdsembed/gdsembed/internal/store/storetest"
	"github.com/gdsembed/gdsembed/internal/synth"
)

// BenchmarkSyntheticFilteredSearch compares searches that use metadata with a plain search, on 628,000
// synthetic documents, or 30,000 with -short. The time of a filtered search includes parsing its filter.
func BenchmarkSyntheticFilteredSearch(b *testing.B) {
	count, dir := sized(30_000, 628_000), filepath.Join(b.TempDir(), "store")
	profile := synth.Profile{Shape: index.Shape{BOW: 128}, MedianTokens: 24, Sigma: 0.4, MaxTokens: 64, Words: 20_000, Topics: 1000}
	w, err := index.Create(dir, profile.Shape, index.WriteOptions{})
	dt.Check(b, err)
	var doc index.Document
	for id, object := range st.SyntheticMetadata(count) {
		profile.Document(1, int64(id), &doc)
		doc.Metadata = object
		dt.Check(b, w.Put(doc))
	}
	dt.Check(b, w.Commit(b.Context()))
	e, err := Open(dir, Options{Device: dt.Last()})
	dt.Check(b, closeLater(b, e, err).BuildSketch(b.Context(), SketchOptions{}))
	queries := make([]Query, 200)
	for i := range queries {
		queries[i] = queryOf(profile.Document(1, int64(count+i), nil), profile.Shape)
	}
	var plain float64
	run := func(name, where string, options SearchOptions) {
		b.Run(name, func(b *testing.B) {
			for i := 0; b.Loop(); i++ {
				if where != "" {
					options.Where = filter(b, where)
				}
				_, err := e.Search(b.Context(), queries[i%len(queries)], options)
				dt.Check(b, err)
			}
			each := b.Elapsed().Seconds() / float64(b.N)
			if name == "plain" {
				plain = each
			} else if plain > 0 {
				b.ReportMetric(each/plain, "×plain")
			}
		})
	}
	run("plain", "", SearchOptions{})
	for _, f := range st.SyntheticFilters {
		run(f.Name, f.Text, SearchOptions{})
	}
	run("with metadata", "", SearchOptions{Metadata: &Fields{All: true}})
	run("10 groups", "", SearchOptions{GroupBy: "source"})
	run("10 groups of 2", "", SearchOptions{GroupBy: "source", GroupSize: 2})
}
