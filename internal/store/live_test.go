package store

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/gdsembed/gdsembed/internal/store/lock"
	"github.com/gdsembed/gdsembed/internal/store/vfs"
)

// atCall runs f just before the nth call that changes the disk, and reports whether it has.
func atCall(n int, f func()) (fs vfs.FS, reached func() bool) {
	calls := 0
	return vfs.FS{Intercept: func(op vfs.Op, do func() error) error {
		if calls++; calls == n {
			f()
		}
		return skipSyncs(op, do)
	}}, func() bool { return calls >= n }
}

func TestAWriterTouchesOnlyTheFolderThatItLocked(t *testing.T) {
	t.Parallel()
	swaps := map[string]func(t *testing.T, path, other string){
		"rename": func(t *testing.T, path, other string) {
			must(t, errors.Join(os.Rename(path, path+".old"), os.Rename(other, path)))
		},
		"remove": func(t *testing.T, path, other string) {
			must(t, errors.Join(os.RemoveAll(path), os.Rename(other, path)))
		},
		"link": func(t *testing.T, path, other string) {
			must(t, errors.Join(os.Symlink(other, path+".new"), os.Rename(path+".new", path)))
		},
	}
	otherDocs := makeDocs(7, 1, 5)
	for _, c := range append(changesIn(EncodingFP16), shortOr(nil, changesIn(Encoding2Bit))...) {
		for how, swap := range swaps {
			for n := 1; c.before != nil; n++ {
				path := filepath.Join(t.TempDir(), "store")
				if how == "link" {
					c.prepare(t, path+".old")
					must(t, os.Symlink(path+".old", path))
				} else {
					c.prepare(t, path)
				}
				other := newStore(t, testShape, WriteOptions{}, otherDocs)
				fs, reached := atCall(n, func() { swap(t, path, other) })
				err := c.apply(t, fs, path)
				if !reached() {
					break
				}
				if err != nil && !errors.Is(err, ErrReplaced) {
					t.Fatalf("%s, %s at call %d: %v", c.name, how, n, err)
				}
				must(t, contents{}.with(otherDocs).in(t, path))
				wantTidy(t, path)
				if how != "remove" {
					must(t, map[bool]contents{true: c.after, false: c.before}[err == nil].in(t, path+".old"))
				}
			}
		}
	}
}

func copyOf(t *testing.T, dir string) string {
	backup := filepath.Join(t.TempDir(), "backup")
	must(t, copyStore(t.Context(), unsynced, open(t, dir).Stack, backup, nil))
	return backup
}

func restore(t *testing.T, backup, dir string) {
	must(t, errors.Join(os.RemoveAll(dir), os.Rename(backup, dir)))
}

func TestLatestDetectsAnotherHistory(t *testing.T) {
	for commits := range 4 {
		for _, compacted := range []bool{false, true} {
			dir := newStore(t, testShape, WriteOptions{}, makeDocs(5, 1, 0))
			backup := copyOf(t, dir)
			update(t, dir, makeDocs(2, 1, 1))
			s := open(t, dir)
			for range commits {
				update(t, backup, makeDocs(2, 1, 2))
			}
			if compacted {
				must(t, compact(t.Context(), unsynced, backup, CompactOptions{Order: OrderCluster}))
			}
			restore(t, backup, dir)
			_, err := s.Latest()
			wantError(t, err, ErrReplaced, dir)
		}
	}
}

// changed returns the latest commit, and the ids that it reports as changed since s.
func changed(t *testing.T, s *Store) (*Store, []int64) {
	t.Helper()
	latest, err := s.Latest()
	must(t, err)
	t.Cleanup(func() { latest.Close() })
	var all []int64
	must(t, latest.ChangedSince(s, func(ids []int64) bool {
		all = append(all, ids...)
		return true
	}))
	return latest, slices.Compact(slices.Sorted(slices.Values(all)))
}

func TestLatestSharesSegmentsAndListsChanges(t *testing.T) {
	docs := makeDocs(6, 1, 0)
	dir := newStore(t, testShape, WriteOptions{}, docs)
	first := open(t, dir)
	update(t, dir, makeDocs(2, 1, 1), 4)
	second, ids := changed(t, first)
	if !second.segments[0].sameFiles(first.segments[0]) || !slices.Equal(ids, []int64{0, 1, 4}) {
		t.Fatalf("changed %v, in %v", ids, second.Segments())
	}
	must(t, first.Close())
	want := contents{}.with(docs).with(makeDocs(2, 1, 1), 4)
	must(t, want.compare(t, second))

	must(t, compact(t.Context(), unsynced, dir, CompactOptions{}))
	restore(t, copyOf(t, dir), dir)
	third, ids := changed(t, second)
	if must(t, want.compare(t, third)); len(ids) > 0 {
		t.Fatalf("a compaction and a faithful copy changed %v", ids)
	}
}

func TestAHistoryTooLongToCheckIsNotTrusted(t *testing.T) {
	t.Parallel()
	dir := newStore(t, testShape, WriteOptions{}, makeDocs(5, 1, 0))
	backup := copyOf(t, dir)
	update(t, dir, makeDocs(1, 1, 1))
	s := open(t, dir)
	extra := []Document{makeDoc(testShape, 9, 0, 1)}
	for range maxStamps + 1 {
		update(t, backup, extra)
	}
	restore(t, backup, dir)
	latest, ids := changed(t, s)
	must(t, contents{}.with(makeDocs(5, 1, 0)).with(extra).compare(t, latest))
	if !slices.Contains(ids, 0) {
		t.Fatalf("document 0 is as it was in the backup, and the changes are %v", ids)
	}
}

func TestMergingGoesOnPastDamage(t *testing.T) {
	t.Parallel()
	for suffix, offset := range map[string]int64{".data": 3, ".table": headerBytes + 1, ".names": headerBytes + 1} {
		docs := withNames(makeDocs(100, 1, 0))
		dir := newStore(t, testShape, WriteOptions{Named: true}, docs[:1])
		flip(t, filepath.Join(dir, "000001"+suffix), offset, 0)
		var warnings []error
		for i := 1; i < len(docs); i++ {
			w, err := begin(t.Context(), unsynced, dir, BeginOptions{}, nil)
			must(t, err)
			if suffix == ".names" { // any new name might be the damaged one
				wantError(t, errors.Join(w.Put(docs[0]), w.Abort()), ErrCorrupt, suffix)
				break
			}
			must(t, commit(t, w, docs[i:i+1]))
			warnings = append(warnings, w.Warnings()...)
		}
		if suffix == ".names" {
			docs = docs[:1]
			update(t, dir, nil, 0)
		} else {
			if segments := open(t, dir).Segments(); len(segments) > 12 || !segments[0].Damaged || len(warnings) != 1 {
				t.Fatalf("%s: %v, with warnings %v", suffix, segments, warnings)
			}
			wantError(t, warnings[0], ErrCorrupt, "000001"+suffix)
			w, err := begin(t.Context(), unsynced, dir, BeginOptions{}, nil)
			must(t, err)
			must(t, errors.Join(w.DeleteName(docs[0].Name), w.Commit(t.Context())))
		}
		must(t, compact(t.Context(), unsynced, dir, CompactOptions{}))
		must(t, contents{}.with(docs, 0).in(t, dir))
	}
}

func TestACommitSucceedsWithoutRoomToMerge(t *testing.T) {
	t.Parallel()
	const largestFile = 8 * blockBytes
	cramped := vfs.FS{Intercept: func(op vfs.Op, do func() error) error {
		err := skipSyncs(op, do)
		if info, statErr := os.Stat(op.Path); op.Kind == vfs.Write && statErr == nil && info.Size() > largestFile {
			return syscall.ENOSPC
		}
		return err
	}}
	dir, want, warned := newStore(t, testShape, WriteOptions{}, nil), contents{}, false
	for id := range int64(120) {
		want[id] = makeDoc(testShape, id, 0, 400)
		w, err := begin(t.Context(), cramped, dir, BeginOptions{}, nil)
		must(t, err)
		must(t, commit(t, w, []Document{want[id]}))
		warned = warned || errors.Is(errors.Join(w.Warnings()...), syscall.ENOSPC)
		wantTidy(t, dir)
	}
	must(t, want.in(t, dir))
	if segments := open(t, dir).Segments(); !warned || len(segments) > 60 {
		t.Fatalf("%d segments, and warned is %v", len(segments), warned)
	}
}

func TestCommitsDuringACompactionSurviveIt(t *testing.T) {
	t.Parallel()
	docs := withNames(makeDocs(30, 1, 0))
	dir := newStore(t, testShape, WriteOptions{Named: true}, docs)
	update(t, dir, nil, 29)
	want := contents{}.with(docs, 29)
	var once sync.Once
	write := func() { // enough for merges, which must keep their tombstones
		for id := range int64(12) {
			newer := withNames([]Document{makeDoc(testShape, id, 1, 3)})
			update(t, dir, newer, id+12)
			want = want.with(newer, id+12)
		}
		wantError(t, compact(t.Context(), unsynced, dir, CompactOptions{Wait: lock.NoWait}), ErrLocked)
	}
	must(t, compact(t.Context(), unsynced, dir, CompactOptions{Progress: func(_, _ int64) { once.Do(write) }}))
	must(t, want.in(t, dir))
	wantTidy(t, dir)
	if segments := open(t, dir).Segments(); segments[0].Entries != 29 || len(segments) > 7 {
		t.Fatalf("%+v", segments)
	}
}

func TestWritersAndCompactionsNeverFailEachOther(t *testing.T) {
	t.Parallel()
	dir := newStore(t, testShape, WriteOptions{}, makeDocs(20, 1, 0))
	compacted := make(chan error, 1)
	go func() {
		var err error
		for i := 0; i < 30 && err == nil; i++ {
			err = compact(t.Context(), unsynced, dir, CompactOptions{Order: OrderCluster, Wait: time.Minute})
		}
		compacted <- err
	}()
	want := contents{}.with(makeDocs(20, 1, 0))
	for version := uint64(1); len(compacted) == 0; version++ {
		doc := makeDoc(testShape, int64(version%40), version, 2)
		update(t, dir, []Document{doc})
		want[doc.ID] = doc
		time.Sleep(100 * time.Microsecond) // a compaction starts between two transactions
	}
	must(t, <-compacted)
	must(t, want.in(t, dir))
	wantTidy(t, dir)
}

func TestACompactionOfARestoredFolderChangesNothing(t *testing.T) {
	dir := newStore(t, testShape, WriteOptions{}, makeDocs(5, 1, 0))
	backup := copyOf(t, dir)
	update(t, dir, makeDocs(2, 1, 1))
	restoreInPlace := func() {
		for _, name := range list(t, backup) {
			must(t, os.Rename(filepath.Join(backup, name), filepath.Join(dir, name)))
		}
	}
	wantError(t, compact(t.Context(), unsynced, dir, CompactOptions{Started: restoreInPlace}), ErrReplaced)
	must(t, contents{}.with(makeDocs(5, 1, 0)).in(t, dir))
	wantTidy(t, dir)
}

func TestWaitingForTheLock(t *testing.T) {
	dir := newStore(t, testShape, WriteOptions{}, makeDocs(3, 1, 0))
	holder, err := begin(t.Context(), unsynced, dir, BeginOptions{}, nil)
	must(t, err)
	_, err = begin(t.Context(), unsynced, dir, BeginOptions{Wait: 5 * time.Millisecond}, nil)
	wantError(t, err, ErrLocked, dir)
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Millisecond)
	defer cancel()
	_, err = begin(ctx, unsynced, dir, BeginOptions{Wait: time.Hour}, nil)
	wantError(t, err, context.DeadlineExceeded)

	committed := make(chan error)
	time.AfterFunc(5*time.Millisecond, func() { committed <- commit(t, holder, nil, 0) })
	w, err := begin(t.Context(), unsynced, dir, BeginOptions{Wait: time.Hour}, nil)
	must(t, errors.Join(err, <-committed))
	must(t, commit(t, w, nil, 1))
	must(t, contents{}.with(makeDocs(3, 1, 0), 0, 1).in(t, dir))
}

func TestACopyIsItsSnapshotWhateverFollows(t *testing.T) {
	for _, name := range []string{"numeric", "named", "adopted"} {
		dir, want := copyFixture(t, name), fixtureContents(name)
		s := open(t, dir)
		update(t, dir, nil, slices.Collect(maps.Keys(want))...)
		must(t, compact(t.Context(), unsynced, dir, CompactOptions{Order: OrderCluster}))
		must(t, os.Remove(filepath.Join(dir, "../espn.bin")))
		backup := filepath.Join(t.TempDir(), "backup")
		var done, total int64
		must(t, s.CopyTo(t.Context(), backup, func(d, all int64) { done, total = d, all }))
		must(t, want.in(t, backup))
		info := open(t, backup).Info()
		if info.Format = s.Info().Format; info != s.Info() || done != total {
			t.Fatalf("%+v after %d of %d bytes, want %+v", info, done, total, s.Info())
		}
		wantError(t, s.CopyTo(t.Context(), dir, nil), ErrExists)
	}
}

func TestAStoreOfLinkedFilesOpensAndTakesWrites(t *testing.T) {
	original, dir := copyFixture(t, "numeric"), t.TempDir()
	for _, name := range list(t, original) {
		must(t, os.Symlink(filepath.Join(original, name), filepath.Join(dir, name)))
	}
	update(t, dir, nil, 0)
	must(t, compact(t.Context(), unsynced, dir, CompactOptions{}))
	must(t, fixtureContents("numeric").with(nil, 0).in(t, dir))
	must(t, fixtureContents("numeric").in(t, original))
}
