package rewrite_test

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/store"
	"github.com/gdsembed/gdsembed/internal/store/lock"
	"github.com/gdsembed/gdsembed/internal/store/rewrite"
	"github.com/gdsembed/gdsembed/internal/store/segment"
	st "github.com/gdsembed/gdsembed/internal/store/storetest"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

func TestMergingGoesOnPastDamage(t *testing.T) {
	t.Parallel()
	for suffix, offset := range map[string]int64{".data": 3, ".table": segment.HeaderBytes + 1, ".names": segment.HeaderBytes + 1} {
		docs := st.WithNames(st.MakeDocs(100, 1, 0))
		dir := st.NewStore(t, st.Shape, store.WriteOptions{Named: true}, docs[:1])
		st.Flip(t, filepath.Join(dir, "000001"+suffix), offset, 0)
		var warnings []error
		for i := 1; i < len(docs); i++ {
			w, err := store.Begin(t.Context(), st.Unsynced, dir, store.BeginOptions{}, nil)
			st.Must(t, err)
			if suffix == ".names" { // any new name might be the damaged one
				st.WantError(t, errors.Join(w.Put(docs[0]), w.Abort()), base.ErrCorrupt, suffix)
				break
			}
			st.Must(t, st.Commit(t, w, docs[i:i+1]))
			warnings = append(warnings, w.Warnings()...)
		}
		if suffix == ".names" {
			docs = docs[:1]
			st.Update(t, dir, nil, 0)
		} else {
			if segments := st.Open(t, dir).Segments(); len(segments) > 12 || !segments[0].Damaged || len(warnings) != 1 {
				t.Fatalf("%s: %v, with warnings %v", suffix, segments, warnings)
			}
			st.WantError(t, warnings[0], base.ErrCorrupt, "000001"+suffix)
			w, err := store.Begin(t.Context(), st.Unsynced, dir, store.BeginOptions{}, nil)
			st.Must(t, err)
			st.Must(t, errors.Join(w.DeleteName(docs[0].Name), w.Commit(t.Context())))
		}
		st.Must(t, rewrite.Compact(t.Context(), st.Unsynced, dir, rewrite.CompactOptions{}))
		st.Must(t, st.Contents{}.With(docs, 0).In(t, dir))
	}
}

func TestACommitSucceedsWithoutRoomToMerge(t *testing.T) {
	t.Parallel()
	const largestFile = 8 * segment.BlockBytes
	cramped := vfs.FS{Intercept: func(op vfs.Op, do func() error) error {
		err := st.SkipSyncs(op, do)
		if info, statErr := os.Stat(op.Path); op.Kind == vfs.Write && statErr == nil && info.Size() > largestFile {
			return syscall.ENOSPC
		}
		return err
	}}
	dir, want, warned := st.NewStore(t, st.Shape, store.WriteOptions{}, nil), st.Contents{}, false
	for id := range int64(120) {
		want[id] = st.MakeDoc(st.Shape, id, 0, 400)
		w, err := store.Begin(t.Context(), cramped, dir, store.BeginOptions{}, nil)
		st.Must(t, err)
		st.Must(t, st.Commit(t, w, []base.Document{want[id]}))
		warned = warned || errors.Is(errors.Join(w.Warnings()...), syscall.ENOSPC)
		st.WantTidy(t, dir)
	}
	st.Must(t, want.In(t, dir))
	if segments := st.Open(t, dir).Segments(); !warned || len(segments) > 60 {
		t.Fatalf("%d segments, and warned is %v", len(segments), warned)
	}
}

func TestCommitsDuringACompactionSurviveIt(t *testing.T) {
	t.Parallel()
	docs := st.WithNames(st.MakeDocs(30, 1, 0))
	dir := st.NewStore(t, st.Shape, store.WriteOptions{Named: true}, docs)
	st.Update(t, dir, nil, 29)
	want := st.Contents{}.With(docs, 29)
	var once sync.Once
	write := func() { // enough for merges, which must keep their tombstones
		for id := range int64(12) {
			newer := st.WithNames([]base.Document{st.MakeDoc(st.Shape, id, 1, 3)})
			st.Update(t, dir, newer, id+12)
			want = want.With(newer, id+12)
		}
		st.WantError(t, rewrite.Compact(t.Context(), st.Unsynced, dir, rewrite.CompactOptions{Wait: lock.NoWait}), base.ErrLocked)
	}
	st.Must(t, rewrite.Compact(t.Context(), st.Unsynced, dir, rewrite.CompactOptions{Progress: func(_, _ int64) { once.Do(write) }}))
	st.Must(t, want.In(t, dir))
	st.WantTidy(t, dir)
	if segments := st.Open(t, dir).Segments(); segments[0].Entries != 29 || len(segments) > 7 {
		t.Fatalf("%+v", segments)
	}
}

func TestWritersAndCompactionsNeverFailEachOther(t *testing.T) {
	t.Parallel()
	dir := st.NewStore(t, st.Shape, store.WriteOptions{}, st.MakeDocs(20, 1, 0))
	compacted := make(chan error, 1)
	go func() {
		var err error
		for i := 0; i < 30 && err == nil; i++ {
			err = rewrite.Compact(t.Context(), st.Unsynced, dir, rewrite.CompactOptions{Order: rewrite.OrderCluster, Wait: time.Minute})
		}
		compacted <- err
	}()
	want := st.Contents{}.With(st.MakeDocs(20, 1, 0))
	for version := uint64(1); len(compacted) == 0; version++ {
		doc := st.MakeDoc(st.Shape, int64(version%40), version, 2)
		st.Update(t, dir, []base.Document{doc})
		want[doc.ID] = doc
		time.Sleep(100 * time.Microsecond) // a compaction starts between two transactions
	}
	st.Must(t, <-compacted)
	st.Must(t, want.In(t, dir))
	st.WantTidy(t, dir)
}

func TestACompactionOfARestoredFolderChangesNothing(t *testing.T) {
	dir := st.NewStore(t, st.Shape, store.WriteOptions{}, st.MakeDocs(5, 1, 0))
	backup := st.CopyOf(t, dir)
	st.Update(t, dir, st.MakeDocs(2, 1, 1))
	restoreInPlace := func() {
		for _, name := range st.List(t, backup) {
			st.Must(t, os.Rename(filepath.Join(backup, name), filepath.Join(dir, name)))
		}
	}
	st.WantError(t, rewrite.Compact(t.Context(), st.Unsynced, dir, rewrite.CompactOptions{Started: restoreInPlace}), base.ErrReplaced)
	st.Must(t, st.Contents{}.With(st.MakeDocs(5, 1, 0)).In(t, dir))
	st.WantTidy(t, dir)
}

func TestACopyIsItsSnapshotWhateverFollows(t *testing.T) {
	for _, name := range []string{"numeric", "named", "adopted"} {
		dir, want := st.CopyFixture(t, name), st.FixtureContents(name)
		s := st.Open(t, dir)
		st.Update(t, dir, nil, slices.Collect(maps.Keys(want))...)
		st.Must(t, rewrite.Compact(t.Context(), st.Unsynced, dir, rewrite.CompactOptions{Order: rewrite.OrderCluster}))
		st.Must(t, os.Remove(filepath.Join(dir, "../espn.bin")))
		backup := filepath.Join(t.TempDir(), "backup")
		var done, total int64
		st.Must(t, s.CopyTo(t.Context(), backup, func(d, all int64) { done, total = d, all }))
		st.Must(t, want.In(t, backup))
		info := st.Open(t, backup).Info()
		if info.Format = s.Info().Format; info != s.Info() || done != total {
			t.Fatalf("%+v after %d of %d bytes, want %+v", info, done, total, s.Info())
		}
		st.WantError(t, s.CopyTo(t.Context(), dir, nil), base.ErrExists)
	}
}
