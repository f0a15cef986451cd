package store_test

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/store"
	"github.com/gdsembed/gdsembed/internal/store/manifest"
	"github.com/gdsembed/gdsembed/internal/store/rewrite"
	"github.com/gdsembed/gdsembed/internal/store/segment"
	st "github.com/gdsembed/gdsembed/internal/store/storetest"
)

func TestDuplicates(t *testing.T) {
	st.SpillEarly(t)
	for _, named := range []bool{false, true} {
		docs := st.MakeDocs(40, 1, 0)
		if named {
			docs = st.WithNames(docs)
		}
		twice := append(slices.Clone(docs), docs[17])
		check := func(w *store.Writer, err error) {
			st.Must(t, err)
			err = st.Commit(t, w, twice)
			got, ok := errors.AsType[*segment.DuplicateError](err)
			if !ok || *got != (segment.DuplicateError{ID: 17, Name: docs[17].Name, First: 17, Second: 40}) || !errors.Is(err, base.ErrInvalid) {
				t.Fatalf("named %v: %v", named, err)
			}
		}
		parent := t.TempDir()
		check(store.Create(st.Unsynced, filepath.Join(parent, "store"), st.Shape, store.WriteOptions{Named: named}))
		if left := st.List(t, parent); left != nil {
			t.Fatalf("left %v", left)
		}
		dir := st.NewStore(t, st.Shape, store.WriteOptions{Named: named}, docs)
		check(store.Begin(t.Context(), st.Unsynced, dir, store.BeginOptions{}, nil))

		w, err := store.Begin(t.Context(), st.Unsynced, dir, store.BeginOptions{}, nil)
		st.Must(t, err)
		st.WantError(t, st.Commit(t, w, docs[3:4], 3), base.ErrInvalid, "both put and deleted")
		st.Update(t, dir, nil, 5, 6, 5)
		st.Must(t, st.Contents{}.With(docs, 5, 6).In(t, dir))
		st.WantTidy(t, dir)
	}
}

func TestCancel(t *testing.T) {
	docs := st.MakeDocs(20, 1, 0)
	dir := st.NewStore(t, st.Shape, store.WriteOptions{}, docs)
	ctx, cancel := context.WithCancel(t.Context())
	// At this rate the compaction would take many minutes.
	opts := rewrite.CompactOptions{Order: rewrite.OrderCluster, BytesPerSecond: 1, Progress: func(_, _ int64) { cancel() }}
	st.WantError(t, rewrite.Compact(ctx, st.Unsynced, dir, opts), context.Canceled)
	w, err := store.Begin(t.Context(), st.Unsynced, dir, store.BeginOptions{}, nil)
	st.Must(t, err)
	st.Must(t, w.Delete(1))
	st.WantError(t, w.Commit(ctx), context.Canceled)
	_, err = st.Open(t, dir).Verify(ctx, nil)
	st.WantError(t, err, context.Canceled)
	st.Must(t, st.Contents{}.With(docs).In(t, dir))
	st.WantTidy(t, dir)
}

func TestBadOptions(t *testing.T) {
	dir := t.TempDir()
	_, err := store.Create(st.Unsynced, dir, st.Shape, store.WriteOptions{Order: 9})
	st.WantError(t, err, base.ErrInvalid, "order")
	_, err = store.Create(st.Unsynced, "", st.Shape, store.WriteOptions{})
	st.WantError(t, err, base.ErrInvalid, "path")
	st.WantError(t, rewrite.Compact(t.Context(), st.Unsynced, dir, rewrite.CompactOptions{BytesPerSecond: -1}), base.ErrInvalid, "rate")
}

func TestAReplicaTakesWritesOnlyFromItsLog(t *testing.T) {
	docs := st.MakeDocs(3, 1, 0)
	dir := st.NewStore(t, st.Shape, store.WriteOptions{}, docs)
	write := func(position *manifest.Position, deleted ...int64) error {
		w, err := store.Begin(t.Context(), st.Unsynced, dir, store.BeginOptions{}, nil)
		st.Must(t, err)
		if position != nil {
			st.Must(t, w.SetPosition(*position))
		}
		return st.Commit(t, w, nil, deleted...)
	}
	st.Must(t, write(&manifest.Position{Log: "log", Sequence: 1, Time: 5, Replica: true}))
	st.WantError(t, write(nil, 0), base.ErrInvalid, dir, "gdsbench detach")
	st.WantError(t, rewrite.Compact(t.Context(), st.Unsynced, dir, rewrite.CompactOptions{Encoding: manifest.EncodingInt8}), base.ErrInvalid, "replica")
	st.Must(t, write(&manifest.Position{Log: "log", Sequence: 2, Replica: true}, 1))
	st.Must(t, rewrite.Compact(t.Context(), st.Unsynced, dir, rewrite.CompactOptions{}))
	st.Must(t, write(&manifest.Position{}))
	st.Must(t, write(nil, 2))
	st.Must(t, st.Contents{}.With(docs, 1, 2).In(t, dir))
}

func TestAnotherModelIsRefused(t *testing.T) {
	labelled, unlabelled := st.CopyFixture(t, "int8"), st.CopyFixture(t, "numeric")
	st.Must(t, errors.Join(st.Open(t, labelled).CheckModel("example/model"), st.Open(t, labelled).CheckModel("")))
	for _, dir := range []string{labelled, unlabelled} {
		_, err := store.Begin(t.Context(), st.Unsynced, dir, store.BeginOptions{Model: "other"}, nil)
		st.WantError(t, err, base.ErrWrongModel, "other")
		st.WantError(t, err, base.ErrInvalid)
		st.WantTidy(t, dir)
	}
}

func TestPutRefusesAndGoesOn(t *testing.T) {
	dir := t.TempDir()
	w, err := store.Create(st.Unsynced, dir, st.Shape, store.WriteOptions{})
	st.Must(t, err)
	for word, doc := range map[string]base.Document{
		"negative":         st.MakeDoc(st.Shape, -1, 0, 1),
		"CLS has 7 values": st.MakeDoc(base.Shape{CLS: 7, BOW: 4}, 5, 0, 1),
		"whole rows":       st.MakeDoc(base.Shape{CLS: 8, BOW: 3}, 5, 0, 1),
		"65536 tokens":     st.MakeDoc(st.Shape, 5, 0, base.MaxTokens+1),
		"string id":        st.WithNames(st.MakeDocs(1, 1, 0))[0],
	} {
		st.WantError(t, w.Put(doc), base.ErrInvalid, word)
	}
	st.WantError(t, w.Delete(3), base.ErrNotFound, "3")
	docs := st.MakeDocs(3, 1, 0)
	st.Must(t, st.Commit(t, w, docs))
	st.Must(t, st.Contents{}.With(docs).In(t, dir))
}

func TestBadNames(t *testing.T) {
	w, err := store.Create(st.Unsynced, t.TempDir(), st.Shape, store.WriteOptions{Named: true})
	st.Must(t, err)
	doc := st.MakeDoc(st.Shape, 0, 0, 1)
	for _, doc.Name = range []string{"", " a", "a\tb", "a\u2028b", "a\r", "a\x00", "a\u00a0", "\xff", strings.Repeat("x", base.MaxNameBytes+1)} {
		st.WantError(t, w.Put(doc), base.ErrInvalid)
	}
	st.Must(t, w.Abort())
}
