package store

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
)

func TestRemoveTakesOnlyTheStoresFiles(t *testing.T) {
	for _, name := range []string{"sketched", "adopted"} {
		dir := copyFixture(t, name)
		others := []string{"20240131.data", "notes.txt"}
		for _, other := range others {
			must(t, os.WriteFile(filepath.Join(dir, other), nil, 0o666))
		}
		reader := open(t, dir)
		must(t, remove(t.Context(), unsynced, dir))
		must(t, fixtureContents(name).compare(t, reader))
		wantError(t, remove(t.Context(), unsynced, dir), ErrNotStore, dir)
		if left := list(t, dir); !slices.Equal(left, others) || !slices.Contains(list(t, filepath.Dir(dir)), "espn.bin") {
			t.Errorf("%s: left %v", name, left)
		}
	}
}

func TestAnInterruptedRemoveCanBeRepeated(t *testing.T) {
	for n := 1; ; n++ {
		dir := newStore(t, testShape, WriteOptions{}, makeDocs(3, 1, 0))
		calls := 0
		if remove(t.Context(), faultAt(n, true, syscall.EIO, &calls), dir) != nil {
			if contents(nil).in(t, dir) != nil {
				must(t, contents{}.with(makeDocs(3, 1, 0)).in(t, dir))
			}
			if err := remove(t.Context(), unsynced, dir); err != nil {
				wantError(t, err, ErrNotStore)
			}
		}
		if left, _ := filepath.Glob(dir + "/*"); left != nil {
			t.Fatalf("call %d left %v", n, left)
		}
		if calls < n {
			_, err := os.Stat(dir)
			wantError(t, err, os.ErrNotExist)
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
			must(t, errors.Join(os.MkdirAll(filepath.Join(root, filepath.Dir(file)), 0o777), os.WriteFile(filepath.Join(root, file), []byte("mine"), 0o666)))
		}
		_, err := create(unsynced, filepath.Join(root, "store"), testShape, WriteOptions{})
		wantError(t, err, ErrExists, filepath.Dir(files[0]))
		if left, _ := filepath.Glob(root + "/*/*"); len(left) != len(files) {
			t.Errorf("of %v, %v are left", files, left)
		}
	}
}
