package stack_test

import (
	"errors"
	"os"
	"slices"
	"testing"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/store"
	"github.com/gdsembed/gdsembed/internal/store/manifest"
	"github.com/gdsembed/gdsembed/internal/store/rewrite"
	st "github.com/gdsembed/gdsembed/internal/store/storetest"
)

func restore(t *testing.T, backup, dir string) {
	st.Must(t, errors.Join(os.RemoveAll(dir), os.Rename(backup, dir)))
}

func TestLatestDetectsAnotherHistory(t *testing.T) {
	for commits := range 4 {
		for _, compacted := range []bool{false, true} {
			dir := st.NewStore(t, st.Shape, store.WriteOptions{}, st.MakeDocs(5, 1, 0))
			backup := st.CopyOf(t, dir)
			st.Update(t, dir, st.MakeDocs(2, 1, 1))
			s := st.Open(t, dir)
			for range commits {
				st.Update(t, backup, st.MakeDocs(2, 1, 2))
			}
			if compacted {
				st.Must(t, rewrite.Compact(t.Context(), st.Unsynced, backup, rewrite.CompactOptions{Order: rewrite.OrderCluster}))
			}
			restore(t, backup, dir)
			_, err := s.Latest()
			st.WantError(t, err, base.ErrReplaced, dir)
		}
	}
}

func TestLatestSharesSegmentsAndListsChanges(t *testing.T) {
	docs := st.MakeDocs(6, 1, 0)
	dir := st.NewStore(t, st.Shape, store.WriteOptions{}, docs)
	first := st.Open(t, dir)
	st.Update(t, dir, st.MakeDocs(2, 1, 1), 4)
	second, ids := st.Changed(t, first)
	if !second.Stack.Segments[0].SameFiles(first.Stack.Segments[0]) || !slices.Equal(ids, []int64{0, 1, 4}) {
		t.Fatalf("changed %v, in %v", ids, second.Segments())
	}
	st.Must(t, first.Close())
	want := st.Contents{}.With(docs).With(st.MakeDocs(2, 1, 1), 4)
	st.Must(t, want.Compare(t, second))

	st.Must(t, rewrite.Compact(t.Context(), st.Unsynced, dir, rewrite.CompactOptions{}))
	restore(t, st.CopyOf(t, dir), dir)
	third, ids := st.Changed(t, second)
	if st.Must(t, want.Compare(t, third)); len(ids) > 0 {
		t.Fatalf("a compaction and a faithful copy changed %v", ids)
	}
}

func TestAHistoryTooLongToCheckIsNotTrusted(t *testing.T) {
	t.Parallel()
	dir := st.NewStore(t, st.Shape, store.WriteOptions{}, st.MakeDocs(5, 1, 0))
	backup := st.CopyOf(t, dir)
	st.Update(t, dir, st.MakeDocs(1, 1, 1))
	s := st.Open(t, dir)
	extra := []base.Document{st.MakeDoc(st.Shape, 9, 0, 1)}
	for range manifest.MaxStamps + 1 {
		st.Update(t, backup, extra)
	}
	restore(t, backup, dir)
	latest, ids := st.Changed(t, s)
	st.Must(t, st.Contents{}.With(st.MakeDocs(5, 1, 0)).With(extra).Compare(t, latest))
	if !slices.Contains(ids, 0) {
		t.Fatalf("document 0 is as it was in the backup, and the changes are %v", ids)
	}
}
