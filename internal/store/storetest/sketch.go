package storetest

import (
	"bytes"
	"context"
	"errors"
	"reflect"
	"testing"

	"github.com/gdsembed/gdsembed/internal/sketch"
	"github.com/gdsembed/gdsembed/internal/store"
	"github.com/gdsembed/gdsembed/internal/store/component"
	"github.com/gdsembed/gdsembed/internal/store/manifest"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

// SketchWith builds a sketch. meanwhile runs in place of the measuring, when the sketch is nearly done.
func SketchWith(ctx context.Context, fs vfs.FS, dir string, meanwhile func()) error {
	quiet := func(int64, int64) {}
	return store.BuildSketchIn(ctx, fs, dir, store.BuildOptions{
		Training: quiet, Assigning: quiet,
		Measure: func(*store.Store, []int64) (manifest.Measurement, error) {
			meanwhile()
			return manifest.Measurement{Shortlist: 32, CLSShortlist: 64, Recall: 1, Queries: 1}, nil
		},
	})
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
	for id, err := range s.IDs() {
		doc, getErr := s.Get(id)
		Must(t, errors.Join(err, getErr))
		var file bytes.Buffer
		_, err = book.WriteFile(t.Context(), &file, 1, sketch.Batches{All: func(yield func(sketch.Batch, error) bool) {
			yield(func() ([]sketch.Document, error) { return []sketch.Document{{CLS: doc.CLS, BOW: doc.BOW}}, nil }, nil)
		}}, func(int64) {})
		Must(t, err)
		parsed, err := sketch.ParseFile(file.Bytes(), 1, 1, nil)
		Must(t, err)
		want, err := parsed.Entry(book, 0)
		Must(t, err)
		if got := component.SketchEntry(s.Stack, id); !reflect.DeepEqual(got, want) {
			t.Fatalf("the sketch has %v for document %d, want %v", got, id, want)
		}
	}
	WantTidy(t, dir)
}
