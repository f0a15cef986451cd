package vfs

import (
	"errors"
	"slices"
	"syscall"
	"testing"
)

func TestAFileIsSyncedAsItGrowsOnlyWhileTheDiskHasReaders(t *testing.T) {
	var hasReaders bool
	var syncError error
	var syncedAfter []int // numbers of writes
	writes := 0
	fs := FS{HasReaders: func() bool { return hasReaders }, Intercept: func(op Op, do func() error) error {
		if op.Kind != Sync {
			return do()
		}
		syncedAfter = append(syncedAfter, writes)
		return syncError
	}}
	dir, err := fs.OpenDir(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer dir.Close()
	file, err := dir.Create("file")
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	half := make([]byte, syncBytes/2)
	for writes = 1; writes <= 8; writes++ {
		hasReaders = writes > 3
		if _, err := file.Write(half); err != nil {
			t.Fatal(err)
		}
	}
	if want := []int{4, 6, 8}; !slices.Equal(syncedAfter, want) {
		t.Errorf("synced after writes %v, want %v", syncedAfter, want)
	}

	syncError = syscall.EIO // the kernel reports it only once, so the last sync would miss it
	if _, err := file.Write(make([]byte, syncBytes)); !errors.Is(err, syncError) {
		t.Errorf("a failed sync gave %v", err)
	}
}
