package store

import (
	"math"
	"strings"
	"testing"

	"github.com/x448/float16"
)

// Around the midpoint of every two neighbouring halves, rounding twice would go wrong.
func TestHalvesRoundsCorrectly(t *testing.T) {
	for low := float16.Float16(0); low < 0x7bff; low++ {
		high := low + 1
		tie := (float64(low.Float32()) + float64(high.Float32())) / 2
		doubles, err := Halves(nil, []float64{math.Nextafter(tie, 0), tie, math.Nextafter(tie, 1e9), -math.Nextafter(tie, 1e9)})
		must(t, err)
		single := float32(tie)
		singles, err := Halves(nil, []float32{math.Nextafter32(single, 0), single, math.Nextafter32(single, 1e9), -math.Nextafter32(single, 1e9)})
		must(t, err)
		want := [4]float16.Float16{low, high &^ 1, high, high | 0x8000}
		if [4]float16.Float16(doubles) != want || [4]float16.Float16(singles) != want {
			t.Fatalf("around %v: got %v and %v, want %v", tie, doubles, singles, want)
		}
	}
	edges, err := Halves(nil, []float64{65519.999999, 1e-300, -1e-300})
	if err != nil || [3]float16.Float16(edges) != [3]float16.Float16{0x7bff, 0, 0x8000} {
		t.Fatal(edges, err)
	}
}

func TestHalvesRefuses(t *testing.T) {
	for _, bad := range []float64{math.NaN(), math.Inf(1), math.Inf(-1), 65520, -1e300} {
		got, err := Halves(nil, []float64{1, bad})
		wantError(t, err, ErrInvalid, "value 1")
		if len(got) != 1 {
			t.Fatal(got)
		}
		_, err = Halves(nil, []float32{1, float32(bad)})
		wantError(t, err, ErrInvalid, "value 1")
	}
}

func TestShapeValidate(t *testing.T) {
	for _, shape := range []Shape{{}, {CLS: -1, BOW: 4}, {CLS: 4, BOW: MaxWidth + 1}} {
		wantError(t, shape.Validate(), ErrInvalid, "width")
	}
}

func TestPutRefusesAndGoesOn(t *testing.T) {
	dir := t.TempDir()
	w, err := create(unsynced, dir, testShape, WriteOptions{})
	must(t, err)
	for word, doc := range map[string]Document{
		"negative":         makeDoc(testShape, -1, 0, 1),
		"CLS has 7 values": makeDoc(Shape{CLS: 7, BOW: 4}, 5, 0, 1),
		"whole rows":       makeDoc(Shape{CLS: 8, BOW: 3}, 5, 0, 1),
		"65536 tokens":     makeDoc(testShape, 5, 0, MaxTokens+1),
		"string id":        withNames(makeDocs(1, 1, 0))[0],
	} {
		wantError(t, w.Put(doc), ErrInvalid, word)
	}
	wantError(t, w.Delete(3), ErrNotFound, "3")
	docs := makeDocs(3, 1, 0)
	must(t, commit(t, w, docs))
	must(t, contents{}.with(docs).in(t, dir))
}

func TestCheckFindsEveryNonFiniteValue(t *testing.T) {
	shape := Shape{CLS: 5, BOW: 3}
	for i := range 5 + 3*3 {
		for _, bad := range []float16.Float16{0x7c00, 0xfc00, 0x7e00, 0xffff} {
			doc := makeDoc(shape, 42, 0, 3)
			doc.CLS[:cap(doc.CLS)][i] = bad
			wantError(t, shape.Check(doc), ErrInvalid, "document 42", "finite")
		}
	}
	wide := Shape{BOW: MaxWidth}
	wantError(t, wide.Check(Document{BOW: make([]float16.Float16, 1025*MaxWidth)}), ErrInvalid, "16 MiB")
	wantError(t, Shape{CLS: 5}.Check(makeDoc(shape, 1, 0, 1)), ErrInvalid, "BOW")
}

func TestBadNames(t *testing.T) {
	w, err := create(unsynced, t.TempDir(), testShape, WriteOptions{Named: true})
	must(t, err)
	doc := makeDoc(testShape, 0, 0, 1)
	for _, doc.Name = range []string{"", " a", "a\tb", "a\u2028b", "a\r", "a\x00", "a\u00a0", "\xff", strings.Repeat("x", MaxNameBytes+1)} {
		wantError(t, w.Put(doc), ErrInvalid)
	}
	must(t, w.Abort())
}

func TestNewDocumentKeepsTheWidthForPut(t *testing.T) {
	w, err := create(unsynced, t.TempDir(), Shape{BOW: 4}, WriteOptions{})
	must(t, err)
	narrow, err := NewDocument(1, nil, [][]float32{{1, 2}, {3, 4}})
	must(t, err)
	wantError(t, w.Put(narrow), ErrInvalid, "document 1", "width 2, expected 4")
	for word, tokens := range map[string][][]float64{"token 1 has 3": {{1, 2, 3, 4, 5}, {6, 7, 8}}, "above 0": {{}}, "token 1: ": {{1}, {1e9}}} {
		_, err = NewDocument(2, nil, tokens)
		wantError(t, err, ErrInvalid, "document 2", word)
	}
	right, err := NewDocument(3, nil, [][]float32{{1, 2, 3, 4}})
	must(t, err)
	must(t, commit(t, w, []Document{right}))
}
