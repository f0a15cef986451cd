package store

import (
	"bytes"
	"context"
	"errors"
	"path/filepath"
	"reflect"
	"runtime"
	"testing"

	"github.com/gdsembed/gdsembed/internal/sketch"
	"github.com/gdsembed/gdsembed/internal/store/lock"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

// sketchWith builds a sketch. meanwhile runs in place of the measuring, when the sketch is nearly done.
func sketchWith(ctx context.Context, fs vfs.FS, dir string, meanwhile func()) error {
	quiet := func(int64, int64) {}
	return buildSketchIn(ctx, fs, dir, BuildOptions{
		Training: quiet, Assigning: quiet,
		Measure: func(*Store, []int64) (Measurement, error) {
			meanwhile()
			return Measurement{Shortlist: 32, CLSShortlist: 64, Recall: 1, Queries: 1}, nil
		},
	})
}

func addSketch(t testing.TB, dir string) {
	t.Helper()
	must(t, sketchWith(t.Context(), unsynced, dir, func() {}))
}

// wantSketched checks that the sketch has, for every document, what its vectors give now.
func wantSketched(t *testing.T, dir string) {
	t.Helper()
	s := open(t, dir)
	book, err := codebookOf(s.Stack)
	must(t, err)
	for id, err := range s.IDs() {
		doc, getErr := s.Get(id)
		must(t, errors.Join(err, getErr))
		var file bytes.Buffer
		_, err = book.WriteFile(t.Context(), &file, 1, sketch.Batches{All: func(yield func(sketch.Batch, error) bool) {
			yield(func() ([]sketch.Document, error) { return []sketch.Document{{CLS: doc.CLS, BOW: doc.BOW}}, nil }, nil)
		}}, func(int64) {})
		must(t, err)
		parsed, err := sketch.ParseFile(file.Bytes(), 1, 1, nil)
		must(t, err)
		want, err := parsed.Entry(book, 0)
		must(t, err)
		if got := sketchEntry(s.Stack, id); !reflect.DeepEqual(got, want) {
			t.Fatalf("the sketch has %v for document %d, want %v", got, id, want)
		}
	}
	wantTidy(t, dir)
}

func TestTheSketchFollowsEveryChange(t *testing.T) {
	for _, encoding := range []Encoding{EncodingFP16, Encoding2Bit} {
		dir := newStore(t, testShape, WriteOptions{Encoding: encoding}, makeDocs(300, 2, 0))
		update(t, dir, makeDocs(5, 4, 1), 2)
		addSketch(t, dir)
		wantSketched(t, dir)
		for round := range uint64(9) { // enough for merges
			update(t, dir, makeDocs(7, 3, 2+round), int64(100+2*round))
			wantSketched(t, dir)
		}
		w, err := begin(t.Context(), unsynced, dir, BeginOptions{}, nil)
		must(t, err)
		must(t, errors.Join(w.PutInCluster(makeDoc(testShape, 9000, 0, 4), 2), w.PutInCluster(makeDoc(testShape, 1, 0, 9), 1), w.Commit(t.Context())))
		wantSketched(t, dir)
		must(t, compact(t.Context(), unsynced, dir, CompactOptions{Order: OrderCluster, Started: func() { update(t, dir, makeDocs(2, 5, 77)) }}))
		wantSketched(t, dir)
		copied := filepath.Join(t.TempDir(), "copy")
		must(t, open(t, dir).CopyTo(t.Context(), copied, nil))
		wantSketched(t, copied)
	}
}

func TestSketchingRewritesNoRecord(t *testing.T) {
	dir := copyFixture(t, "adopted")
	before := open(t, dir).Segments()
	addSketch(t, dir)
	if after := open(t, dir).Segments(); !reflect.DeepEqual(before, after) {
		t.Errorf("the segments were %v, and are %v", before, after)
	}
	wantSketched(t, dir)
	must(t, fixtureContents("adopted").in(t, dir))
}

func TestWritesDuringABuildAreInTheSketch(t *testing.T) {
	dir := newStore(t, testShape, WriteOptions{}, makeDocs(50, 1, 0))
	addSketch(t, dir)
	// The last write comes as the build waits for the lock, after it has caught up.
	var last *Writer
	committed := make(chan error)
	must(t, sketchWith(t.Context(), unsynced, dir, func() {
		for round := range uint64(6) {
			update(t, dir, makeDocs(4, 20, 1+round), int64(1+round))
		}
		wantError(t, compact(t.Context(), unsynced, dir, CompactOptions{Wait: lock.NoWait}), ErrLocked)
		var err error
		last, err = begin(t.Context(), unsynced, dir, BeginOptions{}, nil)
		must(t, err)
		go func() {
			for !someoneWaits(t, dir) {
				runtime.Gosched()
			}
			committed <- commit(t, last, makeDocs(2, 500, 9))
		}()
	}))
	must(t, <-committed)
	wantSketched(t, dir)
	if added := open(t, dir).manifest.Sketch.Added; added.Documents < 2 || added.Tokens == 0 {
		t.Errorf("added since the build: %+v", added)
	}
}

func TestAnInterruptedBuildLeavesTheOldSketch(t *testing.T) {
	dir := newStore(t, testShape, WriteOptions{}, makeDocs(50, 1, 0))
	addSketch(t, dir)
	before := open(t, dir).Info()
	ctx, cancel := context.WithCancel(t.Context())
	wantError(t, sketchWith(ctx, unsynced, dir, cancel), context.Canceled)
	wantSketched(t, dir)
	if after := open(t, dir).Info(); after != before {
		t.Errorf("%+v became %+v", before, after)
	}
}

func TestADamagedSketchStopsNoWrite(t *testing.T) {
	docs := makeDocs(50, 1, 0)
	dir := newStore(t, testShape, WriteOptions{}, docs)
	addSketch(t, dir)
	flip(t, filepath.Join(dir, "000001.000002.sketch"), 100, 3)
	update(t, dir, docs[:1])
	must(t, compact(t.Context(), unsynced, dir, CompactOptions{})) // which assigns anew what it cannot copy
	wantSketched(t, dir)

	flip(t, filepath.Join(dir, "000002.centroids"), 100, 3)
	w, err := begin(t.Context(), unsynced, dir, BeginOptions{}, nil)
	must(t, err)
	must(t, commit(t, w, docs[:2]))
	wantError(t, errors.Join(w.Warnings()...), ErrCorrupt, "000002.centroids", "build the sketch again")
	must(t, compact(t.Context(), unsynced, dir, CompactOptions{}))
	addSketch(t, dir)
	wantSketched(t, dir)
	must(t, contents{}.with(docs).in(t, dir))
}

func TestFormat2Sketch(t *testing.T) {
	dir := copyFixture(t, "sketched")
	wantSketched(t, dir)
	must(t, fixtureContents("sketched").in(t, dir))
	if info := open(t, dir).Info().Sketch; info.Centroids < 2 || info.Shortlist != 32 {
		t.Errorf("%+v", info)
	}
}
