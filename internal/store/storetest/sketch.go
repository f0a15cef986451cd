package storetest

import (
	"bytes"
	"context"
	"errors"
	"reflect"
	"sync"
	"testing"

	"github.com/gdsembed/gdsembed/internal/sketch"
	"github.com/gdsembed/gdsembed/internal/store"
	"github.com/gdsembed/gdsembed/internal/store/component"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

// SketchWith builds a sketch. meanwhile runs once, while the sketch's files are being written.
func SketchWith(ctx context.Context, fs vfs.FS, dir string, meanwhile func()) error {
	once := sync.OnceFunc(meanwhile)
	return store.BuildSketch(ctx, fs, dir, store.BuildOptions{Training: func(int64, int64) {}, Assigning: func(int64, int64) { once() }})
}

// AddSketch gives a store a new sketch.
func AddSketch(t testing.TB, dir string) {
	t.Helper()
	Must(t, SketchWith(t.Context(), Unsynced, dir, func() {}))
}

// WantSketched checks that the sketch has, for every document, what its vectors give now.
func WantSketched(t *testing.T, dir string) {
	t.Helper()
	s := Open(t, dir)
	book, err := component.Codebook(s.Stack)
	Must(t, err)
	withResiduals := s.Manifest.Sketch.Residuals && component.GainsFromResiduals(s.Codec())
	for id, err := range s.IDs() {
		doc, getErr := s.Get(id)
		Must(t, errors.Join(err, getErr))
		var file, residualFile bytes.Buffer
		_, err = book.WriteFiles(t.Context(), sketch.Output{Sketch: &file, Residuals: &residualFile, Salt: 1}, sketch.Batches{All: func(yield func(sketch.Batch, error) bool) {
			yield(func() ([]sketch.Document, error) { return []sketch.Document{{CLS: doc.CLS, BOW: doc.BOW}}, nil }, nil)
		}}, func(int64) {})
		Must(t, err)
		parsed, err := sketch.ParseFile(file.Bytes(), 1, 1, nil)
		Must(t, err)
		var residuals *sketch.Residuals
		if withResiduals {
			residuals, err = sketch.ParseResiduals(residualFile.Bytes(), 1, parsed, nil)
			Must(t, err)
		}
		want, err := parsed.Entry(book, residuals, 0)
		Must(t, err)
		if got := component.SketchEntry(s.Stack, id, withResiduals); !reflect.DeepEqual(got, want) {
			t.Fatalf("the sketch has %v for document %d, want %v", got, id, want)
		}
	}
	WantTidy(t, dir)
}
