package store

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/gdsembed/gdsembed/internal/store/lock"
)

func TestDuplicates(t *testing.T) {
	spillEarly(t)
	for _, named := range []bool{false, true} {
		docs := makeDocs(40, 1, 0)
		if named {
			docs = withNames(docs)
		}
		twice := append(slices.Clone(docs), docs[17])
		check := func(w *Writer, err error) {
			must(t, err)
			err = commit(t, w, twice)
			got, ok := errors.AsType[*DuplicateError](err)
			if !ok || *got != (DuplicateError{ID: 17, Name: docs[17].Name, First: 17, Second: 40}) || !errors.Is(err, ErrInvalid) {
				t.Fatalf("named %v: %v", named, err)
			}
		}
		parent := t.TempDir()
		check(create(unsynced, filepath.Join(parent, "store"), testShape, WriteOptions{Named: named}))
		if left := list(t, parent); left != nil {
			t.Fatalf("left %v", left)
		}
		dir := newStore(t, testShape, WriteOptions{Named: named}, docs)
		check(begin(t.Context(), unsynced, dir, BeginOptions{}, nil))

		w, err := begin(t.Context(), unsynced, dir, BeginOptions{}, nil)
		must(t, err)
		wantError(t, commit(t, w, docs[3:4], 3), ErrInvalid, "both put and deleted")
		update(t, dir, nil, 5, 6, 5)
		must(t, contents{}.with(docs, 5, 6).in(t, dir))
		wantTidy(t, dir)
	}
}

func TestOneWriter(t *testing.T) {
	for _, dir := range []string{t.TempDir(), filepath.Join(t.TempDir(), "new", "store")} {
		w, err := create(unsynced, dir, testShape, WriteOptions{})
		must(t, err)
		_, err = create(unsynced, dir, testShape, WriteOptions{})
		wantError(t, err, ErrLocked, dir)
		must(t, commit(t, w, makeDocs(2, 1, 0)))
		wantTidy(t, dir)

		w, err = begin(t.Context(), unsynced, dir, BeginOptions{}, nil)
		must(t, err)
		_, err = begin(t.Context(), unsynced, dir, BeginOptions{Wait: lock.NoWait}, nil)
		wantError(t, err, ErrLocked, dir)
		wantError(t, compact(t.Context(), unsynced, dir, CompactOptions{Wait: lock.NoWait}), ErrLocked)
		must(t, w.Delete(1))
		must(t, w.Abort())
		must(t, w.Abort())
		for _, err := range []error{w.Put(Document{}), w.Delete(0), w.Commit(t.Context())} {
			wantError(t, err, ErrClosed)
		}
		update(t, dir, nil, 0)
		must(t, contents{}.with(makeDocs(2, 1, 0), 0).in(t, dir))
	}
}

func TestCreateNeverOverwrites(t *testing.T) {
	store := newStore(t, testShape, WriteOptions{}, makeDocs(2, 1, 0))
	headless := newStore(t, testShape, WriteOptions{}, makeDocs(2, 1, 0))
	must(t, os.Remove(filepath.Join(headless, manifestFile)))
	for _, dir := range []string{store, headless, filepath.Dir(store), filepath.Join(store, manifestFile)} {
		_, err := create(unsynced, dir, testShape, WriteOptions{})
		wantError(t, err, ErrExists, dir)
	}
	if left := list(t, headless); len(left) != 2 {
		t.Fatalf("left %v", left)
	}

	late := filepath.Join(t.TempDir(), "store")
	w, err := create(unsynced, late, testShape, WriteOptions{})
	must(t, err)
	must(t, os.Rename(store, late))
	wantError(t, commit(t, w, makeDocs(5, 1, 1)), ErrExists)
	must(t, contents{}.with(makeDocs(2, 1, 0)).in(t, late))
	if left := list(t, filepath.Dir(late)); len(left) != 1 {
		t.Fatalf("left %v", left)
	}
}

func TestWritersKeepOtherFiles(t *testing.T) {
	dir := newStore(t, testShape, WriteOptions{}, makeDocs(2, 1, 0))
	for _, name := range []string{"notes.txt", "espn.data", "000099.data", "20240131.data", "0000002.table", "scratch-1", nextManifestFile} {
		must(t, os.WriteFile(filepath.Join(dir, name), nil, 0o666))
	}
	update(t, dir, nil)
	if left := list(t, dir); !slices.Equal(left, []string{"0000002.table", "000001.data", "000001.table", "20240131.data", manifestFile, "espn.data", "notes.txt", "scratch-1"}) {
		t.Fatalf("left %v", left)
	}
}

func TestCancel(t *testing.T) {
	docs := makeDocs(20, 1, 0)
	dir := newStore(t, testShape, WriteOptions{}, docs)
	ctx, cancel := context.WithCancel(t.Context())
	// At this rate the compaction would take many minutes.
	opts := CompactOptions{Order: OrderCluster, BytesPerSecond: 1, Progress: func(_, _ int64) { cancel() }}
	wantError(t, compact(ctx, unsynced, dir, opts), context.Canceled)
	w, err := begin(t.Context(), unsynced, dir, BeginOptions{}, nil)
	must(t, err)
	must(t, w.Delete(1))
	wantError(t, w.Commit(ctx), context.Canceled)
	_, err = open(t, dir).Verify(ctx, nil)
	wantError(t, err, context.Canceled)
	must(t, contents{}.with(docs).in(t, dir))
	wantTidy(t, dir)
}

func TestBadOptions(t *testing.T) {
	dir := t.TempDir()
	_, err := create(unsynced, dir, testShape, WriteOptions{Order: 9})
	wantError(t, err, ErrInvalid, "order")
	_, err = create(unsynced, "", testShape, WriteOptions{})
	wantError(t, err, ErrInvalid, "path")
	wantError(t, compact(t.Context(), unsynced, dir, CompactOptions{BytesPerSecond: -1}), ErrInvalid, "rate")
}

func TestAReplicaTakesWritesOnlyFromItsLog(t *testing.T) {
	docs := makeDocs(3, 1, 0)
	dir := newStore(t, testShape, WriteOptions{}, docs)
	write := func(position *Position, deleted ...int64) error {
		w, err := begin(t.Context(), unsynced, dir, BeginOptions{}, nil)
		must(t, err)
		if position != nil {
			must(t, w.SetPosition(*position))
		}
		return commit(t, w, nil, deleted...)
	}
	must(t, write(&Position{Log: "log", Sequence: 1, Time: 5, Replica: true}))
	wantError(t, write(nil, 0), ErrInvalid, dir, "gdsbench detach")
	wantError(t, compact(t.Context(), unsynced, dir, CompactOptions{Encoding: EncodingInt8}), ErrInvalid, "replica")
	must(t, write(&Position{Log: "log", Sequence: 2, Replica: true}, 1))
	must(t, compact(t.Context(), unsynced, dir, CompactOptions{}))
	must(t, write(&Position{}))
	must(t, write(nil, 2))
	must(t, contents{}.with(docs, 1, 2).in(t, dir))
}
