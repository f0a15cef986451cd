package commit_test

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/gdsembed/gdsembed/internal/base"
	"github.com/gdsembed/gdsembed/internal/store"
	"github.com/gdsembed/gdsembed/internal/store/commit"
	"github.com/gdsembed/gdsembed/internal/store/manifest"
	st "github.com/gdsembed/gdsembed/internal/store/storetest"
)

func TestRemoveTakesOnlyTheStoresFiles(t *testing.T) {
	for _, name := range []string{"sketched", "adopted"} {
		dir := st.CopyFixture(t, name)
		others := []string{"20240131.data", "notes.txt"}
		for _, other := range others {
			st.Must(t, os.WriteFile(filepath.Join(dir, other), nil, 0o666))
		}
		reader := st.Open(t, dir)
		st.Must(t, commit.Remove(t.Context(), st.Unsynced, dir))
		st.Must(t, st.FixtureContents(name).Compare(t, reader))
		st.WantError(t, commit.Remove(t.Context(), st.Unsynced, dir), base.ErrNotStore, dir)
		if left := st.List(t, dir); !slices.Equal(left, others) || !slices.Contains(st.List(t, filepath.Dir(dir)), "espn.bin") {
			t.Errorf("%s: left %v", name, left)
		}
	}
}

func TestAnInterruptedRemoveCanBeRepeated(t *testing.T) {
	for n := 1; ; n++ {
		dir := st.NewStore(t, st.Shape, store.WriteOptions{}, st.MakeDocs(3, 1, 0))
		calls := 0
		if commit.Remove(t.Context(), faultAt(n, true, syscall.EIO, &calls), dir) != nil {
			if st.Contents(nil).In(t, dir) != nil {
				st.Must(t, st.Contents{}.With(st.MakeDocs(3, 1, 0)).In(t, dir))
			}
			if err := commit.Remove(t.Context(), st.Unsynced, dir); err != nil {
				st.WantError(t, err, base.ErrNotStore)
			}
		}
		if left, _ := filepath.Glob(dir + "/*"); left != nil {
			t.Fatalf("call %d left %v", n, left)
		}
		if calls < n {
			_, err := os.Stat(dir)
			st.WantError(t, err, os.ErrNotExist)
			return
		}
	}
}

func TestCreateClearsOnlyWhatACreatorLeft(t *testing.T) {
	for _, files := range [][]string{
		{"store/LOCK"}, {"store/PARTIAL", "store/000001.data"},
		{".store.partial/notes.txt"}, {".store.partial/MANIFEST", ".store.partial/000001.data"},
	} {
		root := t.TempDir()
		for _, file := range files {
			st.Must(t, errors.Join(os.MkdirAll(filepath.Join(root, filepath.Dir(file)), 0o777), os.WriteFile(filepath.Join(root, file), []byte("mine"), 0o666)))
		}
		_, err := store.Create(st.Unsynced, filepath.Join(root, "store"), st.Shape, store.WriteOptions{})
		st.WantError(t, err, base.ErrExists, filepath.Dir(files[0]))
		if left, _ := filepath.Glob(root + "/*/*"); len(left) != len(files) {
			t.Errorf("of %v, %v are left", files, left)
		}
	}
}

func TestCreateNeverOverwrites(t *testing.T) {
	storeX := st.NewStore(t, st.Shape, store.WriteOptions{}, st.MakeDocs(2, 1, 0))
	headless := st.NewStore(t, st.Shape, store.WriteOptions{}, st.MakeDocs(2, 1, 0))
	st.Must(t, os.Remove(filepath.Join(headless, manifest.Name)))
	for _, dir := range []string{storeX, headless, filepath.Dir(storeX), filepath.Join(storeX, manifest.Name)} {
		_, err := store.Create(st.Unsynced, dir, st.Shape, store.WriteOptions{})
		st.WantError(t, err, base.ErrExists, dir)
	}
	if left := st.List(t, headless); len(left) != 2 {
		t.Fatalf("left %v", left)
	}

	late := filepath.Join(t.TempDir(), "store")
	w, err := store.Create(st.Unsynced, late, st.Shape, store.WriteOptions{})
	st.Must(t, err)
	st.Must(t, os.Rename(storeX, late))
	st.WantError(t, st.Commit(t, w, st.MakeDocs(5, 1, 1)), base.ErrExists)
	st.Must(t, st.Contents{}.With(st.MakeDocs(2, 1, 0)).In(t, late))
	if left := st.List(t, filepath.Dir(late)); len(left) != 1 {
		t.Fatalf("left %v", left)
	}
}

func TestWritersKeepOtherFiles(t *testing.T) {
	dir := st.NewStore(t, st.Shape, store.WriteOptions{}, st.MakeDocs(2, 1, 0))
	for _, name := range []string{"notes.txt", "espn.data", "000099.data", "20240131.data", "0000002.table", "scratch-1", commit.NextManifestFile} {
		st.Must(t, os.WriteFile(filepath.Join(dir, name), nil, 0o666))
	}
	st.Update(t, dir, nil)
	if left := st.List(t, dir); !slices.Equal(left, []string{"0000002.table", "000001.data", "000001.table", "20240131.data", manifest.Name, "espn.data", "notes.txt", "scratch-1"}) {
		t.Fatalf("left %v", left)
	}
}
