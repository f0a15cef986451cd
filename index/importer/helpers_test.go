package importer_test

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/x448/float16"

	"github.com/gdsembed/gdsembed/index"
	"github.com/gdsembed/gdsembed/index/importer"
	"github.com/gdsembed/gdsembed/internal/npy"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func halves(values ...float32) []float16.Float16 {
	out := make([]float16.Float16, len(values))
	for i, v := range values {
		out[i] = float16.Fromfloat32(v)
	}
	return out
}

type idStyle int

const (
	counted idStyle = iota
	numbered
	named
)

// reference returns the seven documents of testdata, with the parts that shape has.
func reference(t testing.TB, shape index.Shape, ids idStyle) []index.Document {
	var want []struct {
		ID       int64
		Name     string
		CLS, BOW []float32
	}
	check(t, json.Unmarshal(must(os.ReadFile("testdata/want.json")), &want))
	docs := make([]index.Document, len(want))
	for i, w := range want {
		docs[i].Name = []string{strconv.Itoa(i), strconv.FormatInt(w.ID, 10), w.Name}[ids]
		if shape.CLS > 0 {
			docs[i].CLS = halves(w.CLS...)
		}
		if shape.BOW > 0 {
			docs[i].BOW = halves(w.BOW...)
		}
	}
	return docs
}

var (
	both    = index.Shape{CLS: 4, BOW: 3}
	onlyCLS = index.Shape{CLS: 4}
	onlyBOW = index.Shape{BOW: 3}
)

// drain reads what was just opened, and returns the first error of either step.
func drain(src *importer.Source, err error) ([]index.Document, error) {
	if err != nil {
		return nil, err
	}
	var docs []index.Document
	for doc, err := range src.Documents() {
		if err != nil {
			return nil, err
		}
		doc.CLS, doc.BOW = slices.Clone(doc.CLS), slices.Clone(doc.BOW)
		docs = append(docs, doc)
	}
	return docs, nil
}

func same(a, b index.Document) bool {
	return a.Name == b.Name && slices.Equal(a.CLS, b.CLS) && slices.Equal(a.BOW, b.BOW)
}

func wantReference(t *testing.T, src *importer.Source, shape index.Shape, ids idStyle) {
	t.Helper()
	if src.Shape() != shape || src.Len() != 7 || src.Named() != (ids == named) || src.HasIDs() != (ids != counted) {
		t.Errorf("got shape %v, %d documents, named %v, ids %v", src.Shape(), src.Len(), src.Named(), src.HasIDs())
	}
	got, err := drain(src, nil)
	check(t, err)
	if want := reference(t, shape, ids); !slices.EqualFunc(got, want, same) {
		t.Errorf("got %v\nwant %v", got, want)
	}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error; want one with %q", parts)
	}
	if _, bySystem := errors.AsType[syscall.Errno](err); !bySystem && !errors.Is(err, index.ErrInvalid) {
		t.Errorf("%q has no class", err)
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) || strings.Contains(err.Error(), "\n") {
			t.Errorf("got %q; want one line with %q", err, part)
		}
	}
}

// scratch moves to an empty folder in which testdata can still be reached.
func scratch(t *testing.T) {
	testdata := must(filepath.Abs("testdata"))
	t.Chdir(t.TempDir())
	check(t, os.Symlink(testdata, "testdata"))
}

func writeFile(t testing.TB, path, content string) string {
	check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	check(t, os.WriteFile(path, []byte(content), 0o644))
	return path
}

func writeArray[T npy.Element](t testing.TB, path string, values []T, rows int, inner ...int) string {
	check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	w := must(npy.Create[T](path, inner...))
	check(t, w.Append(rows, values))
	check(t, w.Close())
	return path
}
