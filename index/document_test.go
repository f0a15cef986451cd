package index_test

import (
	"math"
	"testing"

	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/store"
	st "github.com/gdsembed/gdsembed/internal/store/storetest"
	"github.com/x448/float16"
)

// Around the midpoint of every two neighbouring halves, rounding twice would go wrong.
func TestHalvesRoundsCorrectly(t *testing.T) {
	for low := float16.Float16(0); low < 0x7bff; low++ {
		high := low + 1
		tie := (float64(low.Float32()) + float64(high.Float32())) / 2
		doubles, err := index.Halves(nil, []float64{math.Nextafter(tie, 0), tie, math.Nextafter(tie, 1e9), -math.Nextafter(tie, 1e9)})
		st.Must(t, err)
		single := float32(tie)
		singles, err := index.Halves(nil, []float32{math.Nextafter32(single, 0), single, math.Nextafter32(single, 1e9), -math.Nextafter32(single, 1e9)})
		st.Must(t, err)
		want := [4]float16.Float16{low, high &^ 1, high, high | 0x8000}
		if [4]float16.Float16(doubles) != want || [4]float16.Float16(singles) != want {
			t.Fatalf("around %v: got %v and %v, want %v", tie, doubles, singles, want)
		}
	}
	edges, err := index.Halves(nil, []float64{65519.999999, 1e-300, -1e-300})
	if err != nil || [3]float16.Float16(edges) != [3]float16.Float16{0x7bff, 0, 0x8000} {
		t.Fatal(edges, err)
	}
}

func TestHalvesRefuses(t *testing.T) {
	for _, bad := range []float64{math.NaN(), math.Inf(1), math.Inf(-1), 65520, -1e300} {
		got, err := index.Halves(nil, []float64{1, bad})
		st.WantError(t, err, base.ErrInvalid, "value 1")
		if len(got) != 1 {
			t.Fatal(got)
		}
		_, err = index.Halves(nil, []float32{1, float32(bad)})
		st.WantError(t, err, base.ErrInvalid, "value 1")
	}
}

func TestShapeValidate(t *testing.T) {
	for _, shape := range []base.Shape{{}, {CLS: -1, BOW: 4}, {CLS: 4, BOW: base.MaxWidth + 1}} {
		st.WantError(t, shape.Validate(), base.ErrInvalid, "width")
	}
}

func TestCheckFindsEveryNonFiniteValue(t *testing.T) {
	shape := base.Shape{CLS: 5, BOW: 3}
	for i := range 5 + 3*3 {
		for _, bad := range []float16.Float16{0x7c00, 0xfc00, 0x7e00, 0xffff} {
			doc := st.MakeDoc(shape, 42, 0, 3)
			doc.CLS[:cap(doc.CLS)][i] = bad
			st.WantError(t, shape.Check(doc), base.ErrInvalid, "document 42", "finite")
		}
	}
	wide := base.Shape{BOW: base.MaxWidth}
	st.WantError(t, wide.Check(base.Document{BOW: make([]float16.Float16, 1025*base.MaxWidth)}), base.ErrInvalid, "16 MiB")
	st.WantError(t, base.Shape{CLS: 5}.Check(st.MakeDoc(shape, 1, 0, 1)), base.ErrInvalid, "BOW")
}

func TestNewDocumentKeepsTheWidthForPut(t *testing.T) {
	w, err := store.Create(st.Unsynced, t.TempDir(), base.Shape{BOW: 4}, store.WriteOptions{})
	st.Must(t, err)
	narrow, err := index.NewDocument(1, nil, [][]float32{{1, 2}, {3, 4}})
	st.Must(t, err)
	st.WantError(t, w.Put(narrow), base.ErrInvalid, "document 1", "width 2, expected 4")
	for word, tokens := range map[string][][]float64{"token 1 has 3": {{1, 2, 3, 4, 5}, {6, 7, 8}}, "above 0": {{}}, "token 1: ": {{1}, {1e9}}} {
		_, err = index.NewDocument(2, nil, tokens)
		st.WantError(t, err, base.ErrInvalid, "document 2", word)
	}
	right, err := index.NewDocument(3, nil, [][]float32{{1, 2, 3, 4}})
	st.Must(t, err)
	st.Must(t, st.Commit(t, w, []base.Document{right}))
}
