package component_test

import (
	"context"
	"errors"
	"path/filepath"
	"reflect"
	"runtime"
	"testing"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/store"
	"github.com/gdsembed/gdsembed/internal/store/lock"
	"github.com/gdsembed/gdsembed/internal/store/manifest"
	"github.com/gdsembed/gdsembed/internal/store/rewrite"
	st "github.com/gdsembed/gdsembed/internal/store/storetest"
)

func TestTheSketchFollowsEveryChange(t *testing.T) {
	for _, encoding := range []manifest.Encoding{manifest.EncodingFP16, manifest.Encoding2Bit} {
		dir := st.NewStore(t, st.Shape, store.WriteOptions{Encoding: encoding}, st.MakeDocs(300, 2, 0))
		st.Update(t, dir, st.MakeDocs(5, 4, 1), 2)
		st.AddSketch(t, dir)
		st.WantSketched(t, dir)
		for round := range uint64(9) { // enough for merges
			st.Update(t, dir, st.MakeDocs(7, 3, 2+round), int64(100+2*round))
			st.WantSketched(t, dir)
		}
		w, err := store.Begin(t.Context(), st.Unsynced, dir, store.BeginOptions{}, nil)
		st.Must(t, err)
		st.Must(t, errors.Join(w.PutInCluster(st.MakeDoc(st.Shape, 9000, 0, 4), 2), w.PutInCluster(st.MakeDoc(st.Shape, 1, 0, 9), 1), w.Commit(t.Context())))
		st.WantSketched(t, dir)
		st.Must(t, rewrite.Compact(t.Context(), st.Unsynced, dir, rewrite.CompactOptions{Order: rewrite.OrderCluster, Started: func() { st.Update(t, dir, st.MakeDocs(2, 5, 77)) }}))
		st.WantSketched(t, dir)
		copied := filepath.Join(t.TempDir(), "copy")
		st.Must(t, st.Open(t, dir).CopyTo(t.Context(), copied, nil))
		st.WantSketched(t, copied)
	}
}

func TestSketchingRewritesNoRecord(t *testing.T) {
	dir := st.CopyFixture(t, "adopted")
	before := st.Open(t, dir).Segments()
	st.AddSketch(t, dir)
	if after := st.Open(t, dir).Segments(); !reflect.DeepEqual(before, after) {
		t.Errorf("the segments were %v, and are %v", before, after)
	}
	st.WantSketched(t, dir)
	st.Must(t, st.FixtureContents("adopted").In(t, dir))
}

func TestWritesDuringABuildAreInTheSketch(t *testing.T) {
	dir := st.NewStore(t, st.Shape, store.WriteOptions{}, st.MakeDocs(50, 1, 0))
	st.AddSketch(t, dir)
	// The last write comes as the build waits for the lock, after it has caught up.
	var last *store.Writer
	committed := make(chan error)
	st.Must(t, st.SketchWith(t.Context(), st.Unsynced, dir, func() {
		for round := range uint64(6) {
			st.Update(t, dir, st.MakeDocs(4, 20, 1+round), int64(1+round))
		}
		st.WantError(t, rewrite.Compact(t.Context(), st.Unsynced, dir, rewrite.CompactOptions{Wait: lock.NoWait}), base.ErrLocked)
		var err error
		last, err = store.Begin(t.Context(), st.Unsynced, dir, store.BeginOptions{}, nil)
		st.Must(t, err)
		go func() {
			for !st.SomeoneWaits(t, dir) {
				runtime.Gosched()
			}
			committed <- st.Commit(t, last, st.MakeDocs(2, 500, 9))
		}()
	}))
	st.Must(t, <-committed)
	st.WantSketched(t, dir)
	if added := st.Open(t, dir).Manifest.Sketch.Added; added.Documents < 2 || added.Tokens == 0 {
		t.Errorf("added since the build: %+v", added)
	}
}

func TestAnInterruptedBuildLeavesTheOldSketch(t *testing.T) {
	dir := st.NewStore(t, st.Shape, store.WriteOptions{}, st.MakeDocs(50, 1, 0))
	st.AddSketch(t, dir)
	before := st.Open(t, dir).Info()
	ctx, cancel := context.WithCancel(t.Context())
	st.WantError(t, st.SketchWith(ctx, st.Unsynced, dir, cancel), context.Canceled)
	st.WantSketched(t, dir)
	if after := st.Open(t, dir).Info(); after != before {
		t.Errorf("%+v became %+v", before, after)
	}
}

func TestADamagedSketchStopsNoWrite(t *testing.T) {
	docs := st.MakeDocs(50, 1, 0)
	dir := st.NewStore(t, st.Shape, store.WriteOptions{}, docs)
	st.AddSketch(t, dir)
	st.Flip(t, filepath.Join(dir, "000001.000002.sketch"), 100, 3)
	st.Update(t, dir, docs[:1])
	st.Must(t, rewrite.Compact(t.Context(), st.Unsynced, dir, rewrite.CompactOptions{})) // which assigns anew what it cannot copy
	st.WantSketched(t, dir)

	st.Flip(t, filepath.Join(dir, "000002.centroids"), 100, 3)
	w, err := store.Begin(t.Context(), st.Unsynced, dir, store.BeginOptions{}, nil)
	st.Must(t, err)
	st.Must(t, st.Commit(t, w, docs[:2]))
	st.WantError(t, errors.Join(w.Warnings()...), base.ErrCorrupt, "000002.centroids", "build the sketch again")
	st.Must(t, rewrite.Compact(t.Context(), st.Unsynced, dir, rewrite.CompactOptions{}))
	st.AddSketch(t, dir)
	st.WantSketched(t, dir)
	st.Must(t, st.Contents{}.With(docs).In(t, dir))
}
