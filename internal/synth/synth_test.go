package synth

import (
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/x448/float16"
)

func dot(a, b []float16.Float16) (sum float64) {
	for i := range a {
		sum += float64(a[i].Float32() * b[i].Float32())
	}
	return sum
}

func TestDocumentsAreValidAndRepeatable(t *testing.T) {
	odd := Profile{Shape: base.Shape{CLS: 3, BOW: 13}, MedianTokens: 5, Sigma: 1, MaxTokens: 9, Topics: 2}
	for _, p := range append(slices.Clone(profiles), odd) {
		var reused base.Document
		for id := range int64(20) {
			doc := p.Document(1, id, nil)
			if err := p.Shape.Check(doc); err != nil {
				t.Fatal(err)
			}
			if p.Document(1, id, &reused); !reflect.DeepEqual(doc, reused) || reflect.DeepEqual(doc, p.Document(2, id, nil)) {
				t.Fatalf("%+v: document %d does not follow from its seed", p, id)
			}
		}
	}
}

func TestTokenCounts(t *testing.T) {
	for _, p := range profiles {
		counts := make([]int, 10_000)
		for id := range counts {
			counts[id] = p.Tokens(1, int64(id))
		}
		slices.Sort(counts)
		median, sigma := counts[5000], math.Log(float64(counts[8413])/float64(counts[5000]))
		if math.Abs(float64(median-p.MedianTokens)) > 1 || math.Abs(sigma-p.Sigma) > 0.03 || counts[9999] > p.MaxTokens {
			t.Errorf("%s: median %d, sigma %.2f, most %d", p.Name, median, sigma, counts[9999])
		}
	}
}

func TestGeometry(t *testing.T) {
	for _, topics := range []int{0, 3} {
		p := Profile{Shape: base.Shape{CLS: 4096}, Topics: topics}
		first := p.Document(1, 0, nil)
		for id := range int64(20) {
			var want float64
			if id == 0 {
				want = 1
			} else if topics > 0 && p.Topic(1, id) == p.Topic(1, 0) {
				want = 0.5
			}
			if got := dot(first.CLS, p.Document(1, id, nil).CLS); math.Abs(got-want) > 0.08 {
				t.Errorf("%d topics, document %d: dot product %.2f, want %.1f", topics, id, got, want)
			}
		}
	}
}

func TestLookupListsTheChoices(t *testing.T) {
	if _, err := Lookup("bert"); err == nil || !strings.Contains(err.Error(), "colpali") {
		t.Fatal(err)
	}
}

func BenchmarkDocument(b *testing.B) {
	var doc base.Document
	var id, bytes int64
	for ; b.Loop(); id++ {
		profiles[0].Document(1, id, &doc)
		bytes += int64(2 * (len(doc.CLS) + len(doc.BOW)))
	}
	b.SetBytes(bytes / id)
}
