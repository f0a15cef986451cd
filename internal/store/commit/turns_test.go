package commit_test

import (
	"context"
	"errors"
	"path/filepath"
	"testing"
	"time"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/store"
	"github.com/gdsembed/gdsembed/internal/store/lock"
	"github.com/gdsembed/gdsembed/internal/store/rewrite"
	st "github.com/gdsembed/gdsembed/internal/store/storetest"
)

func TestASecondCompactionWaitsAndLetsWritersPass(t *testing.T) {
	docs := st.MakeDocs(9, 1, 0)
	dir := st.NewStore(t, st.Shape, store.WriteOptions{}, docs)
	second := make(chan error)
	st.Must(t, rewrite.Compact(t.Context(), st.Unsynced, dir, rewrite.CompactOptions{Order: rewrite.OrderCluster, Started: func() {
		go func() { second <- rewrite.Compact(t.Context(), st.Unsynced, dir, rewrite.CompactOptions{}) }()
		st.WantError(t, rewrite.Compact(t.Context(), st.Unsynced, dir, rewrite.CompactOptions{Wait: 5 * time.Millisecond}), base.ErrLocked, dir)
		st.Update(t, dir, nil, 0)
	}}))
	st.Must(t, <-second)
	st.Must(t, st.Contents{}.With(docs, 0).In(t, dir))
	if segments := st.Open(t, dir).Segments(); len(segments) != 1 {
		t.Errorf("%+v", segments)
	}
}

func TestOneWriter(t *testing.T) {
	for _, dir := range []string{t.TempDir(), filepath.Join(t.TempDir(), "new", "store")} {
		w, err := store.Create(st.Unsynced, dir, st.Shape, store.WriteOptions{})
		st.Must(t, err)
		_, err = store.Create(st.Unsynced, dir, st.Shape, store.WriteOptions{})
		st.WantError(t, err, base.ErrLocked, dir)
		st.Must(t, st.Commit(t, w, st.MakeDocs(2, 1, 0)))
		st.WantTidy(t, dir)

		w, err = store.Begin(t.Context(), st.Unsynced, dir, store.BeginOptions{}, nil)
		st.Must(t, err)
		_, err = store.Begin(t.Context(), st.Unsynced, dir, store.BeginOptions{Wait: lock.NoWait}, nil)
		st.WantError(t, err, base.ErrLocked, dir)
		st.WantError(t, rewrite.Compact(t.Context(), st.Unsynced, dir, rewrite.CompactOptions{Wait: lock.NoWait}), base.ErrLocked)
		st.Must(t, w.Delete(1))
		st.Must(t, w.Abort())
		st.Must(t, w.Abort())
		for _, err := range []error{w.Put(base.Document{}), w.Delete(0), w.Commit(t.Context())} {
			st.WantError(t, err, base.ErrClosed)
		}
		st.Update(t, dir, nil, 0)
		st.Must(t, st.Contents{}.With(st.MakeDocs(2, 1, 0), 0).In(t, dir))
	}
}

func TestWaitingForTheLock(t *testing.T) {
	dir := st.NewStore(t, st.Shape, store.WriteOptions{}, st.MakeDocs(3, 1, 0))
	holder, err := store.Begin(t.Context(), st.Unsynced, dir, store.BeginOptions{}, nil)
	st.Must(t, err)
	_, err = store.Begin(t.Context(), st.Unsynced, dir, store.BeginOptions{Wait: 5 * time.Millisecond}, nil)
	st.WantError(t, err, base.ErrLocked, dir)
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Millisecond)
	defer cancel()
	_, err = store.Begin(ctx, st.Unsynced, dir, store.BeginOptions{Wait: time.Hour}, nil)
	st.WantError(t, err, context.DeadlineExceeded)

	committed := make(chan error)
	time.AfterFunc(5*time.Millisecond, func() { committed <- st.Commit(t, holder, nil, 0) })
	w, err := store.Begin(t.Context(), st.Unsynced, dir, store.BeginOptions{Wait: time.Hour}, nil)
	st.Must(t, errors.Join(err, <-committed))
	st.Must(t, st.Commit(t, w, nil, 1))
	st.Must(t, st.Contents{}.With(st.MakeDocs(3, 1, 0), 0, 1).In(t, dir))
}
